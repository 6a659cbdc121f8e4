import type { Caller } from "../../lib/rpc/channel.ts";
import { type LogEntry, NodeServiceRpc } from "../../proto/generated/index.ts";

/** The messages that a node has logged under a dotted name, one to a line. */
export async function logText(caller: Caller, nodeId: string, name: string): Promise<string> {
  const entries: LogEntry[] = [];
  for await (const batch of caller.stream(NodeServiceRpc.getLogs, { nodeId, name })) entries.push(...batch.entries);
  return entries.map(({ message }) => message).join("\n");
}
