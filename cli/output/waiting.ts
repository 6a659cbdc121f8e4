import { setTimeout as sleep } from "node:timers/promises";
import { Option } from "commander";
import type { Caller } from "../../lib/rpc/channel.ts";
import { Code, failedWith } from "../../lib/rpc/status.ts";
import { messageOf } from "../../lib/text/errors.ts";
import { ManagementRpc } from "../../proto/generated/index.ts";
import { formatDuration, parseDuration } from "./duration.ts";

/** Polls grow rarer as a wait goes on, because each costs a slow node time that it needs for the awaited work. */
const pauseMs = (waitedMs: number): number => Math.min(4000, 50 + waitedMs / 12);
/** A cause that lasts is told again, so that a long wait does not look like a hang. */
const REMIND_MS = 30_000;
/** A wait that is shorter than this prints nothing. */
const QUIET_MS = 2000;
/** The deadline of one poll. It is short, so that progress keeps being reported. */
export const LOOK_MS = 5000;

export interface Patience {
  readonly ms: number;
  /** When the wait began, by `performance.now()`, if that was in an earlier step. */
  readonly since?: number | undefined;
  readonly signal?: AbortSignal | undefined;
  readonly onProgress?: ((message: string) => void) | undefined;
}

/** Thrown by a check to say what is still missing. `brief` is shown as progress, and `message` when the wait fails. */
export class NotYet extends Error {
  readonly brief: string;

  constructor(message = "", brief = message) {
    super(message);
    this.brief = brief;
  }
}
/** A wait's deadline has passed. */
export class GaveUp extends Error {}

/** `bare` is the duration when the option is given without one. */
export function waitOption(what: string, bare = "10m"): Option {
  return new Option("--wait [duration]", `wait this long until ${what}`)
    .argParser((text) => parseDuration(text))
    .preset(bare);
}

/** Repeats `check` while it throws NotYet or gets no answer. Past the deadline, throws GaveUp with the latest cause. */
export async function waitUntil<T>(
  what: string,
  { ms, since, signal, onProgress }: Patience,
  check: (call: { signal: AbortSignal | undefined; timeoutMs: number }) => Promise<T>,
): Promise<T> {
  const started = performance.now();
  let told = { cause: "", at: 0 };
  for (; ; await sleep(pauseMs(performance.now() - started), undefined, { signal })) {
    try {
      return await check({ signal, timeoutMs: Math.min(LOOK_MS, ms) });
    } catch (error) {
      if (!(error instanceof NotYet || failedWith(error, Code.UNAVAILABLE, Code.DEADLINE_EXCEEDED))) throw error;
      const [cause, at] = [error instanceof NotYet ? error.brief : messageOf(error), performance.now() - started];
      if (performance.now() - (since ?? started) >= ms)
        throw new GaveUp(`gave up after ${formatDuration(ms)} waiting for ${what}: ${messageOf(error)}`);
      if (at - told.at < (cause === told.cause ? REMIND_MS : Math.min(REMIND_MS, QUIET_MS + at / 8))) continue;
      onProgress?.(`Waiting for ${what} (${formatDuration(at)}): ${cause}`);
      told = { cause, at };
    }
  }
}

/** Resolves to the problems that remain, which are only those for which `isExpected` holds. */
export function waitForHealth(
  client: Caller,
  patience: Patience,
  isExpected = (_problem: string) => false,
): Promise<string[]> {
  return waitUntil("the cluster to be healthy", patience, async (call) => {
    const askedAt = performance.now();
    const { problems } = await client.unary(ManagementRpc.getClusterHealth, {}, call);
    const [first, ...others] = problems.filter((problem) => !isExpected(problem));
    if (first === undefined) return problems;
    // A leader that answers slowly is busy with the awaited work, so it is asked less often.
    await sleep(Math.min(LOOK_MS, (performance.now() - askedAt) * 4), undefined, { signal: call.signal });
    throw new NotYet(problems.join("; "), others.length > 0 ? `${first} (and ${others.length} more)` : first);
  });
}

/** For work that may take long, and that is given up after half an hour unless the user says otherwise. */
export const longWaitOption = (description: string): Option =>
  new Option("--wait <duration>", description)
    .argParser((text) => parseDuration(text))
    .default(parseDuration("30m"), "30m");
