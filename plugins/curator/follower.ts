import { changes, type Handlers, type Scope, Value, type Watchable } from "../../init/plugin.ts";
import { isNodeId } from "../../lib/identity.ts";
import { Code, RpcError } from "../../lib/rpc/status.ts";
import { excerpt } from "../../lib/text.ts";
import { CuratorRpc, type Leader, NodeState } from "../../proto/generated/index.ts";
import type { Store } from "../consensus/api.ts";
import { notAMember } from "./gateway.ts";
import { decodeRecord, KEYS } from "./records.ts";

export const FollowerRpc = { watchLeader: CuratorRpc.watchLeader };

/** What every curator answers by itself, from its own etcd member: so also without a leader or a quorum. */
export class Follower {
  readonly #store: Store;
  readonly #leader: Watchable<Leader | undefined>;
  /** Changes when a node has been decommissioned or deleted. */
  readonly #departures = new Value(0);

  constructor(store: Store, leader: Watchable<Leader | undefined>) {
    this.#store = store;
    this.#leader = leader;
  }

  async watchDepartures(scope: Scope): Promise<void> {
    scope.healthy();
    for await (const { reset, put, removed } of this.#store.follow(scope.signal, KEYS.nodes)) {
      const departed = (): boolean =>
        put.some(({ key, value }) => decodeRecord(key, value).node.state === NodeState.NODE_STATE_DECOMMISSIONED);
      if (reset || removed.length > 0 || departed()) this.#departures.update((count) => count + 1);
    }
  }

  async addressOf(nodeId: string): Promise<string> {
    const entry = isNodeId(nodeId) ? await this.#store.get(KEYS.nodes + nodeId, { local: true }) : undefined;
    const record = entry && decodeRecord(entry.key, entry.value);
    if (!record || record.deleted) throw new RpcError(Code.NOT_FOUND, `there is no node ${excerpt(nodeId)}`);
    const { state, status } = record.node;
    const address = status?.externalAddress;
    if (!address) throw new RpcError(Code.UNAVAILABLE, `${nodeId} has not reported an address`);
    if (state === NodeState.NODE_STATE_UP || state === NodeState.NODE_STATE_DECOMMISSIONED) return address;
    throw new RpcError(Code.FAILED_PRECONDITION, `${nodeId} is not enrolled yet; ask it directly, at ${address}`);
  }

  handlers(): Handlers<typeof FollowerRpc> {
    return {
      watchLeader: (_, { caller, signal }) => this.#watchLeader(signal, caller.kind === "node" ? caller.name : ""),
    };
  }

  async *#watchLeader(signal: AbortSignal, callerId: string): AsyncGenerator<Partial<Leader>> {
    let sent: Leader | undefined | null = null;
    for await (const _ of changes(signal, this.#leader, this.#departures)) {
      if (callerId && !(await this.#isMember(callerId))) throw notAMember(callerId);
      if (this.#leader.get() === sent) continue;
      sent = this.#leader.get();
      yield sent ?? {};
    }
  }

  async #isMember(nodeId: string): Promise<boolean> {
    const entry = await this.#store.get(KEYS.nodes + nodeId, { local: true });
    return entry !== undefined && decodeRecord(entry.key, entry.value).node.state === NodeState.NODE_STATE_UP;
  }
}
