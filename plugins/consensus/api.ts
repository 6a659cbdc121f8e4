import { defineService, type Scope, type Watchable } from "cairn-os/plugin";

export const CONSENSUS_ROLE = "consensus";
/** Where etcd listens for its peers. */
export const PEER_PORT = 7834;
/** The name of their CA in `cluster rotate`. */
export const PEER_CA_KEY = "etcd-ca";

/** This node's etcd member. The service stays provided while etcd restarts, so its users should watch `status`. */
export interface Consensus {
  readonly status: Watchable<ConsensusStatus>;
  /** Resolves once the member votes and has a leader. */
  running(signal: AbortSignal): Promise<void>;
  /** Asks etcd now, rather than waiting for the next report. */
  refresh(): Promise<ConsensusStatus>;
  /** A client that sees only its namespace's keys. */
  store(namespace: Namespace): Store;
  /** The endpoint for a program that is etcd's client itself. Only root on this node can reach the URL. */
  endpoint(namespace: Namespace): { readonly url: string; readonly prefix: string };
  members(): Promise<Member[]>;
  /** Whether a voter's etcd answers this one right now, is in the quorum and has caught up with it. */
  reachable(nodeId: string): Promise<boolean>;
  /** If this member leads etcd and another can, makes that one the leader. Resolves to whether it did. */
  handOver(): Promise<boolean>;
  /**
   * Runs a restart for new keys while no other member restarts, defragments or changes its network. A member that has
   * been without a quorum for some time does not wait for that.
   */
  inTurn(signal: AbortSignal, restart: () => Promise<void>): Promise<void>;
  /** Has `prepare` run before each planned restart of this member's etcd, until `scope` stops. */
  beforeRestart(scope: Scope, prepare: () => Promise<void>): void;
  /** This node's data for the consensus role, for the first record of a new cluster. */
  roleData(): Uint8Array;
  /** The epoch that this member began with a restore or a rebuild, else 0. */
  begunEpoch(): number;
  /** This member's whole database at one moment, in etcd's own format. It needs no quorum. */
  snapshot(signal: AbortSignal): Promise<Snapshot>;
}
export const Consensus = defineService<Consensus>("consensus");

export type Namespace = "curator" | "kubernetes" | "pki" | "upkeep";

export interface Snapshot {
  readonly bytes: number;
  readonly chunks: AsyncIterable<Uint8Array>;
}

export interface ConsensusStatus {
  /** "running" is a voter that has a leader; only then does the store take writes. */
  readonly state: "stopped" | "learning" | "leaderless" | "running";
  /** Whether this member is etcd's own leader. */
  readonly leading: boolean;
}

export interface Member {
  /** In hex. */
  readonly id: string;
  /** Empty for a member that is not a Cairn node. */
  readonly nodeId: string;
  readonly learner: boolean;
}

export interface Entry {
  readonly key: string;
  readonly value: Buffer;
  /** The revision of its latest write. */
  readonly revision: bigint;
}

export type Operation =
  | { readonly put: string; readonly value: Uint8Array; readonly lease?: string }
  | { readonly remove: string }
  /** Reads the keys that begin with this. */
  | { readonly list: string };

/** Holds if the key's latest write was at this revision. Revision 0 says that the key does not exist. */
export interface Condition {
  readonly key: string;
  readonly revision: bigint;
}

export interface Outcome {
  readonly succeeded: boolean;
  readonly revision: bigint;
  /** What the `list` operations found, in their order. */
  readonly entries: readonly Entry[];
}

/**
 * A store never repeats a call, and each call has a deadline. A failure is an RpcError, after which a write may or may
 * not have been made. Writes are exempt from the cluster's quota, so callers must bound what they store.
 */
export interface Store {
  /** With `local`, this member answers alone: that works without quorum, and may be out of date. */
  get(key: string, options?: { readonly local?: boolean }): Promise<Entry | undefined>;
  /** Carries out the operations, all together, if every condition holds. */
  transact(conditions: readonly Condition[], operations: readonly Operation[]): Promise<Outcome>;
  /**
   * Yields the keys that begin with `prefix` as this member has them: first all of them, then each change, until the
   * signal aborts. After any interruption it yields all of them again.
   */
  follow(signal: AbortSignal, prefix: string): AsyncGenerator<Changes>;
  grantLease(seconds: number): Promise<string>;
  /** Resolves to false if the lease has already run out. */
  renewLease(lease: string): Promise<boolean>;
  revokeLease(lease: string): Promise<void>;
}

export interface Changes {
  /** If true, the reader must forget what it knows, because `put` holds every key. */
  readonly reset: boolean;
  readonly revision: bigint;
  readonly put: readonly Entry[];
  readonly removed: readonly string[];
}

/** What cairnctl says after a restore or a rebuild. */
export const ADVICE_AFTER_RECOVERY = `Surviving workers rejoin by themselves. "cairnctl node redirect NODE" fetches a former member, or a node that has moved.
Remove lost nodes with "node decommission" and "node delete", and give more nodes the consensus role.`;
