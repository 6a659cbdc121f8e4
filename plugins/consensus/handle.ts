import { isDeepStrictEqual } from "node:util";
import { poll, type Scope, until, Value } from "cairn-os/plugin";
import { ConsensusRole, type StoredMember } from "cairn-os/plugin/messages";
import type { KeyPair } from "cairn-os/plugin/pki";
import { messageOf } from "cairn-os/plugin/text";
import type { IStatusResponse } from "etcd3/lib/rpc.js";
import type { Consensus, ConsensusStatus, Member, Namespace, Snapshot, Store } from "./api.ts";
import { Database, type Usage, usageOf } from "./etcd/database.ts";
import { EtcdClient } from "./etcd/etcd-client.ts";
import { Members } from "./etcd/members.ts";
import { SpaceAlarm } from "./etcd/space-alarm.ts";
import { NamespacedStore, prefixOf } from "./etcd/store.ts";
import { UpkeepTurn } from "./etcd/upkeep-turn.ts";
import { peerCas } from "./peer-authority.ts";

const STATUS_DEADLINE_MS = 5000;
const TURN_PAUSE_MS = 250;
/** An emulated API server takes minutes to restart. */
const TURN_MS = 180_000;
/** This is longer than the election that another member's restart may cause. */
const NO_QUORUM_MS = 10_000;
const STOPPED: ConsensusStatus = { state: "stopped", leading: false };

function statusOf({ header, leader, isLearner }: IStatusResponse): ConsensusStatus {
  const state = isLearner ? "learning" : leader === "0" ? "leaderless" : "running";
  return { state, leading: leader === header.member_id };
}

/** Implements the Consensus service, and adds the operations that only this plugin may use. */
export class Handle implements Consensus {
  readonly status = new Value(STOPPED, isDeepStrictEqual);
  /** Set anew by each `refresh`. */
  readonly usage = new Value<Usage | undefined>(undefined);
  readonly alarm: SpaceAlarm;
  readonly database: Database;
  readonly etcdMembers: Members;
  readonly turn: UpkeepTurn;
  readonly nodeId: string;
  readonly #url: string;
  readonly #client: EtcdClient;
  readonly #member: () => StoredMember;
  readonly #preparations = new Set<() => Promise<void>>();
  #asked = 0;
  #answered = 0;

  constructor(node: { id: string; keys: KeyPair }, url: string, member: () => StoredMember) {
    this.nodeId = node.id;
    this.#url = url;
    this.#member = member;
    this.#client = new EtcdClient(url);
    this.alarm = new SpaceAlarm(this.#client);
    this.database = new Database(url, this.store("upkeep"), this.alarm);
    this.turn = new UpkeepTurn(this.store("upkeep"), node.id, () => this.members());
    this.etcdMembers = new Members(this.#client, () => {
      const { peerCertificate, caCertificate } = this.#role();
      return { keys: node.keys, certificate: peerCertificate, caCertificate, otherCas: peerCas(this.#role()).slice(1) };
    });
  }

  async running(signal: AbortSignal): Promise<void> {
    await until(signal, this.status, ({ state }) => state === "running");
  }

  async refresh(): Promise<ConsensusStatus> {
    const question = ++this.#asked;
    const deadline = Date.now() + STATUS_DEADLINE_MS;
    const answer = await this.#client.maintenance.status({ deadline }).catch(() => undefined);
    const status = answer ? statusOf(answer) : STOPPED;
    if (question < this.#answered) return this.status.get();
    this.#answered = question;
    if (status === STOPPED) this.#client.disconnect();
    this.status.set(status);
    this.usage.set(answer && usageOf(answer));
    return status;
  }

  /** etcd has exited. */
  stopped(): void {
    this.#answered = ++this.#asked;
    this.#client.disconnect();
    this.status.set(STOPPED);
  }

  store(namespace: Namespace): Store {
    return new NamespacedStore(this.#client, this.alarm, namespace, this.status);
  }

  endpoint(namespace: Namespace): { url: string; prefix: string } {
    return { url: this.#url, prefix: prefixOf(namespace) };
  }

  members(): Promise<Member[]> {
    return this.etcdMembers.list();
  }

  reachable(nodeId: string): Promise<boolean> {
    return this.etcdMembers.reachable(nodeId);
  }

  /** The voters other than this member, and whether each is in the quorum now. */
  async otherVoters(): Promise<{ nodeId: string; reachable: boolean }[]> {
    const others = (await this.members()).filter(({ nodeId, learner }) => nodeId !== this.nodeId && !learner);
    return Promise.all(others.map(async ({ nodeId }) => ({ nodeId, reachable: await this.reachable(nodeId) })));
  }

  async handOver(): Promise<boolean> {
    const moved = (await this.refresh()).leading && (await this.etcdMembers.moveLeader(this.nodeId));
    if (moved) await this.refresh();
    return moved;
  }

  async inTurn(signal: AbortSignal, restart: () => Promise<void>): Promise<void> {
    let quorumAt = performance.now();
    const turn = await poll(signal, TURN_PAUSE_MS, async () => {
      if (this.status.get().state !== "running") return performance.now() - quorumAt > NO_QUORUM_MS && "none";
      quorumAt = performance.now();
      return (await this.turn.take("keys", TURN_MS).catch(messageOf)) === undefined && "taken";
    });
    try {
      await restart();
    } finally {
      if (turn === "taken") this.turn.release();
    }
  }

  beforeRestart({ signal }: Scope, prepare: () => Promise<void>): void {
    signal.throwIfAborted();
    this.#preparations.add(prepare);
    signal.addEventListener("abort", () => this.#preparations.delete(prepare), { once: true });
  }

  /** Moves etcd's clients away and then the leadership, because a leader drops writes while it hands over. */
  async prepareRestart(): Promise<void> {
    await Promise.allSettled([...this.#preparations].map((prepare) => prepare()));
    await this.handOver().catch(() => false);
  }

  roleData(): Uint8Array {
    return ConsensusRole.encode(this.#role());
  }

  begunEpoch(): number {
    return this.#member().epoch;
  }

  snapshot(signal: AbortSignal): Promise<Snapshot> {
    return this.database.snapshot(signal);
  }

  #role(): ConsensusRole {
    return this.#member().role ?? ConsensusRole.create();
  }
}
