import type { Init } from "../../../lib/formats/protobuf.ts";
import type { Credentials } from "../../../lib/pki/certificates.ts";
import { type CallOptions, Channel } from "../../../lib/rpc/channel.ts";
import type { Method } from "../../../lib/rpc/method.ts";
import { Code, failedWith, RpcError } from "../../../lib/rpc/status.ts";
import type { Leader } from "../../../proto/generated/index.ts";
import type { CuratorConnection } from "../../api/control-plane.ts";
import { abortable } from "../../runtime/clock.ts";
import { Value, type Watchable } from "../../runtime/value.ts";
import { contactOf } from "./contacts.ts";

/** Throws unless the node at the other end of the channel is the leader that it was named as. */
export type LeaderCheck = (channel: Channel, leader: Leader) => Promise<void>;

/**
 * The channel that every runnable shares. The resolver points it at the leader, and no call is made until that leader
 * has been checked.
 */
export class Connection implements CuratorConnection {
  /** Whether the leader is answering heartbeats. While it is, nobody needs to be asked who leads. */
  readonly confirmed = new Value(false);
  answeredHeartbeats = 0;
  /** The longest time to wait before searching for a lost leader. It comes from the latest answer to a heartbeat. */
  searchSpreadMs = 0;
  readonly #self: string;
  readonly #leader = new Value<Leader | undefined>(undefined);
  #channel: Channel | undefined;
  #credentials: Credentials | undefined;
  readonly #checkLeader: LeaderCheck;
  #isNamedLocally = false;
  /** The check of the present channel, while it is under way and once it has passed. */
  #check: Promise<void> | undefined;

  constructor(self: string, checkLeader: LeaderCheck) {
    this.#self = self;
    this.#checkLeader = checkLeader;
  }

  get leader(): Watchable<Leader | undefined> {
    return this.#leader;
  }

  /**
   * Points the connection at a leader. Calls under way to a former leader fail at once, even if it has lost power and
   * will never close them. A leader that this node's own etcd has named needs no check.
   */
  follow(leader: Leader | undefined, credentials: Credentials, isNamedLocally: boolean): void {
    this.#isNamedLocally = isNamedLocally;
    const target = leader && (leader.address || leader.nodeId === this.#self) ? leader : undefined;
    const current = this.#leader.get();
    if ((["nodeId", "address", "epoch"] as const).every((field) => target?.[field] === current?.[field])) return;
    this.#credentials = credentials;
    this.#dial(target);
    this.#leader.set(target);
    this.confirmed.set(false);
  }

  /** Replaces a connection that has fallen silent, or will because the node's own address has changed. */
  reconnect(): void {
    const leader = this.#leader.get();
    if (leader && leader.nodeId !== this.#self) this.#dial(leader);
  }

  /** Leaves the leader alone until the resolver names one again. `spreadMs` holds if no leader has given its own. */
  drop(spreadMs: number): void {
    this.searchSpreadMs ||= spreadMs;
    this.#dial(undefined);
    this.#leader.set(undefined);
  }

  /** Later calls carry a renewed certificate. Those under way go on. */
  present(credentials: Credentials): void {
    this.#credentials = credentials;
    this.#channel?.present(credentials);
  }

  async unary<Request, Response>(
    method: Method<Request, Response>,
    request: Init<Request>,
    options?: CallOptions,
  ): Promise<Response> {
    return (await this.#open(options?.signal)).unary(method, request, options);
  }

  async *stream<Request, Response>(
    method: Method<Request, Response>,
    request: Init<Request> | AsyncIterable<Init<Request>>,
    options?: CallOptions,
  ): AsyncGenerator<Response> {
    yield* (await this.#open(options?.signal)).stream(method, request, options);
  }

  #dial(leader: Leader | undefined): void {
    this.#channel?.close();
    this.#check = undefined;
    const contact = leader && contactOf(this.#self, leader.nodeId, leader.address);
    const credentials = this.#credentials;
    // Heartbeats show whether the leader is there. Pings as well would double what an idle node costs it.
    this.#channel =
      contact && credentials && new Channel(contact.endpoint, credentials, contact.nodeId, { pings: false });
  }

  async #open(signal: AbortSignal | undefined): Promise<Channel> {
    const [channel, leader] = [this.#channel, this.#leader.get()];
    if (!channel || !leader) throw new RpcError(Code.UNAVAILABLE, "no leader is known");
    if (this.#isNamedLocally) return channel;
    this.#check ??= this.#checkLeader(channel, leader).catch((error: unknown) => {
      const isSilent = failedWith(error, Code.DEADLINE_EXCEEDED);
      if (this.#channel === channel) {
        this.#check = undefined;
        if (isSilent) this.reconnect();
      }
      throw error instanceof RpcError ? new RpcError(Code.UNAVAILABLE, error.message) : error;
    });
    await (signal ? abortable(signal, this.#check) : this.#check);
    return channel;
  }
}
