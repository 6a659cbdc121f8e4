// A node that leaves the control plane has had every key on its disk. It is remembered until it says that it has
// deleted them, an operator says so, or they have all been replaced.
import { isDeepStrictEqual } from "node:util";
import { derive, type LeaderContext, nextChange, type Scope, watch } from "cairn-os/plugin";
import { calling, PrivilegedNode } from "cairn-os/plugin/control-plane";
import { FormerMember, NodeReportsRpc, type StoredRotation } from "cairn-os/plugin/messages";
import { RpcError } from "cairn-os/plugin/rpc";
import { CONSENSUS_ROLE } from "../consensus/api.ts";
import { termOf } from "../curator/api.ts";
import type { RotationRecord } from "./record.ts";

const MAX_FORMER_MEMBERS = 64;
const ASK_MS = 5000;
const ASK_AGAIN_MS = { least: 250, most: 30_000 };

/** Brings the record up to date with the control plane's nodes, which are given as hostnames by their IDs. */
export function noteMembers(record: StoredRotation, members: Record<string, string>, keys: readonly string[]): void {
  const left = Object.entries(record.members)
    .filter(([nodeId]) => !Object.hasOwn(members, nodeId))
    .map(([nodeId, hostname]) => FormerMember.create({ nodeId, hostname, keys: [...keys] }));
  const stillOut = record.formerMembers.filter(({ nodeId }) => !Object.hasOwn(members, nodeId));
  record.formerMembers = [...stillOut, ...left].slice(-MAX_FORMER_MEMBERS);
  record.leftBefore = record.leftBefore.filter((nodeId) => !Object.hasOwn(members, nodeId));
  record.members = members;
}

export function forget(record: StoredRotation, nodeId: string): void {
  record.formerMembers = record.formerMembers.filter((former) => former.nodeId !== nodeId);
}

export async function followMembers(
  scope: Scope,
  context: LeaderContext<unknown>,
  record: RotationRecord,
  keys: readonly string[],
): Promise<void> {
  const { state } = termOf(context);
  scope.healthy();
  for await (const { nodes } of watch(scope.signal, state.directory)) {
    const members = nodes.map(({ id }) => [id, state.records.get(id)?.node.hostname ?? id]);
    await record.change((stored) => noteMembers(stored, Object.fromEntries(members), keys));
  }
}

async function hasWiped(signal: AbortSignal, context: LeaderContext<unknown>, id: string): Promise<boolean> {
  const address = termOf(context).state.records.get(id)?.node.status?.externalAddress;
  try {
    const report = await calling(context.use(PrivilegedNode), { id, address }, (channel) =>
      channel.unary(NodeReportsRpc.getReport, {}, { signal, timeoutMs: ASK_MS }),
    );
    return !report.presentRoles.includes(CONSENSUS_ROLE);
  } catch (error) {
    if (!(error instanceof RpcError)) throw error;
    return false;
  }
}

/** Asks the former members themselves, because a decommissioned node sends no heartbeats. */
export async function awaitWipes(
  scope: Scope,
  context: LeaderContext<unknown>,
  record: RotationRecord,
): Promise<never> {
  const read = (): string[] => record.current.get().formerMembers.map(({ nodeId }) => nodeId);
  const former = derive(scope.signal, [record.current], read, isDeepStrictEqual);
  let changedAt = performance.now();
  former.subscribe(scope.signal, () => (changedAt = performance.now()));
  for (scope.healthy(); ; ) {
    const asked = former.get();
    const ask = async (id: string) =>
      (await hasWiped(scope.signal, context, id)) && record.change((stored) => forget(stored, id));
    await Promise.all(asked.map(ask));
    const pauseMs = Math.min(ASK_AGAIN_MS.most, ASK_AGAIN_MS.least + (performance.now() - changedAt) / 10);
    if (former.get() === asked) await nextChange(scope.signal, [former], asked.length > 0 ? pauseMs : undefined);
  }
}
