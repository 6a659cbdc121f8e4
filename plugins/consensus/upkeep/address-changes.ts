// What a member does so that a change of its own address, or of another member's, does not cost the quorum.
import { isDeepStrictEqual } from "node:util";
import { closeConnections, derive, nextChange, type Scope, sleep, until, watch, withDeadline } from "cairn-os/plugin";
import type { PrivilegedNode } from "cairn-os/plugin/control-plane";
import type { GuardedTrial, NetworkGuard } from "cairn-os/plugin/network";
import { Code, RpcError } from "cairn-os/plugin/rpc";
import { PEER_PORT } from "../api.ts";
import { describeHolder } from "../etcd/upkeep-turn.ts";
import type { Handle } from "../handle.ts";
import { moveFault } from "../membership-steps.ts";

/** A call waits this long before it is refused, which outlasts an election and another member's move. */
const PATIENCE_MS = 10_000;
const LOOK_AGAIN_MS = 250;
const SUCCESSION_MS = 5000;
/** The turn also covers the preparation for a trial, a revert, and the restart of programs. */
const TURN_MARGIN_MS = 120_000;
/** Go reads the hosts file again only after 5 s, and until then etcd may dial the former address. */
const HOSTS_CACHE_MS = 6000;

const ownListedAddress = ({ id, view }: PrivilegedNode): string | undefined =>
  view.get()?.directory?.nodes.find((entry) => entry.id === id)?.address;

/** Hands leadership to another member, so that this member's absence does not disturb the cluster. */
async function stepDown(signal: AbortSignal, handle: Handle, { id, curator }: PrivilegedNode): Promise<void> {
  await withDeadline(signal, SUCCESSION_MS, "another member to lead", async (limited) => {
    if (await handle.handOver()) await until(limited, curator.leader, (leader) => leader && leader.nodeId !== id);
  }).catch(() => signal.throwIfAborted());
}

/** Why the member is not fully back yet, if it is not. `peers` are the voters that it reached before the change. */
async function absence(handle: Handle, node: PrivilegedNode, peers: readonly string[]): Promise<string | undefined> {
  if (!(await handle.reachable(node.id))) return "its etcd is not back in the quorum";
  if (ownListedAddress(node) !== node.status.get().externalAddress) return "the cluster has not recorded its address";
  const lost = (await handle.otherVoters()).filter(({ nodeId, reachable }) => !reachable && peers.includes(nodeId));
  return lost.length > 0 ? `it does not reach ${lost.map(({ nodeId }) => nodeId).join(", ")}` : undefined;
}

/** Lets a member without a quorum change its network. It cannot take a turn, and the change may be the repair. */
function withoutQuorum(handle: Handle, node: PrivilegedNode, force: boolean): GuardedTrial | undefined {
  if (force) return undefined;
  const holder = handle.turn.holder.get();
  if (holder && holder.nodeId !== node.id && holder.untilMs > Date.now()) {
    throw new RpcError(Code.ABORTED, describeHolder(holder));
  }
  return {
    async obstacle() {
      if (ownListedAddress(node) === node.status.get().externalAddress) return undefined;
      const missing = await absence(handle, node, []);
      return missing && `${missing}, so the other members cannot learn its new address; --force keeps it all the same`;
    },
  };
}

/** Takes the turn, and resolves to the other voters that are in the quorum. */
async function takeTurn(handle: Handle, ms: number, force: boolean): Promise<string[]> {
  const busy = await handle.turn.take("network", ms + TURN_MARGIN_MS);
  if (busy) throw new RpcError(Code.ABORTED, busy);
  try {
    const others = await handle.otherVoters();
    const fault = force ? undefined : moveFault(others);
    if (fault) throw new RpcError(Code.FAILED_PRECONDITION, fault);
    return others.filter(({ reachable }) => reachable).map(({ nodeId }) => nodeId);
  } catch (error) {
    handle.turn.release();
    throw error;
  }
}

/** Members change their networks one at a time, and each keeps a change only if it is back in the quorum. */
export function memberGuard(scope: Scope, handle: Handle, node: PrivilegedNode): NetworkGuard {
  return async (signal, { ms, force }) => {
    const deadline = performance.now() + PATIENCE_MS;
    for (let hadQuorum = false; ; await nextChange(signal, [handle.turn.holder, handle.status], LOOK_AGAIN_MS)) {
      const isLastTry = performance.now() > deadline;
      const { state } = handle.status.get();
      if (state === "learning") return undefined;
      hadQuorum ||= state === "running";
      if (isLastTry && !hadQuorum) return withoutQuorum(handle, node, force);
      if (!isLastTry && state !== "running") continue;
      const peers = await takeTurn(handle, ms, force).catch((error: unknown) => {
        if (!(error instanceof RpcError)) throw error;
        if (isLastTry) throw error.code === Code.UNAVAILABLE ? new RpcError(Code.ABORTED, error.message) : error;
      });
      if (!peers) continue;
      return {
        prepare: (preparing) => stepDown(preparing, handle, node),
        // A node whose role was taken meanwhile has no quorum to return to.
        obstacle: async () => (scope.signal.aborted ? undefined : absence(handle, node, peers)),
        end: () => handle.turn.release(),
      };
    }
  };
}

/** The runnable that closes etcd's connections to an address that another member has left. */
export async function followMovedPeers(scope: Scope, { id, view }: PrivilegedNode): Promise<void> {
  const listed = (): string[] =>
    view.get()?.directory?.nodes.flatMap((entry) => (entry.id !== id && entry.address ? [entry.address] : [])) ?? [];
  const closeAll = async (addresses: readonly string[]): Promise<void> => {
    for (const address of addresses.filter((each) => !listed().includes(each))) {
      await closeConnections(scope, { end: "remote", address, port: PEER_PORT });
    }
  };
  scope.healthy();
  let before: string[] = [];
  for await (const addresses of watch(scope.signal, derive(scope.signal, [view], listed, isDeepStrictEqual))) {
    const former = before;
    before = addresses;
    await closeAll(former);
    void sleep(scope.signal, HOSTS_CACHE_MS)
      .then(() => closeAll(former))
      .catch(() => {});
  }
}
