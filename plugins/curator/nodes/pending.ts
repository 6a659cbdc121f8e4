import { NodeState } from "cairn-os/plugin/messages";
import { Code, RpcError } from "cairn-os/plugin/rpc";
import type { Change, StoredNodeRecord } from "../api.ts";

export const MAX_PENDING = 256;

/**
 * What must go for one more node to wait for approval. One address may fill the list, since many machines can share it,
 * but it gives way to any address that has fewer. Throws if the list is full and nothing gives way.
 */
export function roomFor(records: Iterable<StoredNodeRecord>, source: string): Pick<Change, "deleteNode"> {
  const pending = [...records].filter(({ node }) => node.state === NodeState.NODE_STATE_NEW);
  if (pending.length < MAX_PENDING) return {};
  const bySource = new Map<string, string[]>();
  for (const record of pending) bySource.set(record.source, [...(bySource.get(record.source) ?? []), record.node.id]);
  const [busiest = []] = [...bySource.values()].sort((a, b) => b.length - a.length);
  const deleteNode = busiest.length > (bySource.get(source)?.length ?? 0) + 1 && busiest.at(-1);
  if (deleteNode) return { deleteNode };
  throw new RpcError(Code.RESOURCE_EXHAUSTED, `${MAX_PENDING} nodes are waiting for approval; approve or delete some`);
}
