import { fromMillis, type Init } from "../../lib/protobuf.ts";
import { Code, RpcError } from "../../lib/rpc/status.ts";
import { excerpt } from "../../lib/text.ts";
import {
  type GetLogsRequest,
  type LogBatch,
  LogLevel,
  type Runnable,
  RunnableState,
} from "../../proto/generated/index.ts";
import { isUnder, LEVELS, type LogEntry, type LogTree } from "../runtime/log-tree.ts";
import type { RunnableStatus } from "../runtime/scope.ts";

/** With the longest entries, a batch stays under the 4 MiB that gRPC clients accept by default. */
const BATCH_ENTRIES = 64;

export function describeRunnables(tree: readonly RunnableStatus[], now: number): Init<Runnable>[] {
  return tree.map(({ state, since, ...rest }) => ({
    ...rest,
    state: RunnableState[`RUNNABLE_STATE_${state.toUpperCase() as Uppercase<typeof state>}`],
    timeInState: fromMillis(now - since),
  }));
}

function* batchesOf(entries: readonly LogEntry[], dropped: number): Generator<Init<LogBatch>> {
  for (let start = 0; start < entries.length; start += BATCH_ENTRIES) {
    const batch = entries.slice(start, start + BATCH_ENTRIES).map(({ time, level, name, message, fields }) => ({
      time: fromMillis(time),
      level: LogLevel[`LOG_LEVEL_${level.toUpperCase() as Uppercase<typeof level>}`],
      name,
      message,
      fields,
    }));
    yield { entries: batch, dropped: start === 0 ? dropped : 0 };
  }
}

/** `running` are the names in the supervision tree, which are valid even if they have logged nothing. */
export async function* streamLogs(
  logs: LogTree,
  running: readonly string[],
  { name: prefix, level: least, tail, follow }: GetLogsRequest,
  signal: AbortSignal,
): AsyncGenerator<Init<LogBatch>> {
  const level = LEVELS[(least || LogLevel.LOG_LEVEL_INFO) - LogLevel.LOG_LEVEL_DEBUG];
  if (!level) throw new RpcError(Code.INVALID_ARGUMENT, `${least} is not a log level`);
  const query = { prefix, level, ...(tail === null ? {} : { tail }) };
  if (follow) {
    for await (const { entries, dropped } of logs.follow(signal, query)) yield* batchesOf(entries, dropped);
  }
  const names = [...logs.names(), ...running];
  if (!names.some((name) => isUnder(name, prefix))) {
    const tops = [...new Set(names.map((name) => name.split(".")[0]))].sort().join(", ");
    throw new RpcError(Code.NOT_FOUND, `nothing logs as "${excerpt(prefix)}"; names begin with one of: ${tops}`);
  }
  yield* batchesOf(logs.read(query), 0);
}
