// The part of the plugin contract that runs on the leader, whichever node that is.
import type { Attestation, ClusterConfiguration, Node } from "../../proto/generated/index.ts";
import type { Handlers } from "../api/call.ts";
import type { Rpc } from "../api/routes.ts";
import type { Scope } from "../runtime/scope.ts";
import type { Watchable } from "../runtime/value.ts";
import type { ServiceRef } from "./service-ref.ts";

/** One transaction. A value that is text is stored as UTF-8. */
export interface StoreChange {
  readonly put?: Readonly<Record<string, Uint8Array | string>>;
  readonly remove?: readonly string[];
}

/**
 * A plugin's own keys in etcd. They are part of every backup. Each call throws UNAVAILABLE once the term is over, so a
 * leader that was frozen or cut off can neither write nor read what is out of date.
 */
export interface LeaderStore {
  get(key: string): Promise<Buffer | undefined>;
  /** The keys that begin with the prefix, in order. */
  list(prefix: string): Promise<Map<string, Buffer>>;
  /** Makes one change at a time: `decide` sees all earlier ones, and returns undefined to change nothing. */
  change(decide: (present: ReadonlyMap<string, Buffer>) => StoreChange | undefined): Promise<void>;
}

export interface LeaderContext<Values> {
  readonly store: LeaderStore;
  /** The plugin's settings for the whole cluster, with its secrets. */
  readonly settings: Watchable<Values>;
  /** Every node of the cluster, with its health. */
  nodes(): Node[];
  /** One of them. In a large cluster, ask for this after a change, because the whole list takes milliseconds. */
  node(nodeId: string): Node | undefined;
  /** Calls `listener` after each change of a node's record, until `scope` stops. */
  onNodeChange(scope: Scope, listener: (nodeId: string) => void): void;
  /** Throws unless this node still leads. Call it just before an effect outside the store. */
  fence(): Promise<void>;
  /** A service on the leader. Throws if it is not there. */
  use<T>(service: ServiceRef<T>): T;
  /** Answers the RPCs of one of the tables in `serves`, until `scope` stops. */
  serve<R extends Rpc>(scope: Scope, rpc: R, handlers: Handlers<R>): void;
  /**
   * Adds up to 16 warnings to `cluster health`, until `scope` stops. Unlike a problem, a warning leaves every node
   * healthy, and holds no update up. `read` is called for each request.
   */
  addWarnings(scope: Scope, read: () => readonly string[]): void;
}

/** A role that is about to be taken from a node. */
export interface RoleRemoval {
  readonly node: Node;
  readonly role: string;
  /** Whether the operator gave `--delete-volumes`. That is never so in a dry run. */
  readonly deletesVolumes: boolean;
  readonly signal: AbortSignal;
}

/** A node that registers, or asks for the cluster's part of its disk's key. */
export interface Application {
  /** With the status that it gives now. `tpmFingerprint` is set only if it has proved that before. */
  readonly node: Node;
  /** The key that the caller has proved in the TLS handshake. */
  readonly provenKey: Uint8Array;
  readonly attestation: Attestation | null;
}

export interface Judgement {
  /** Refuses the call, with this reason. */
  readonly refusal?: string;
  /** For a node that waits for approval: why it is not approved. An operator may still approve it. */
  readonly waitingFor?: string;
  /** Approves a node that waits for approval, under this hostname. */
  readonly approvedAs?: string;
  /** The TPM that the node has proved to hold, which is recorded. */
  readonly tpmFingerprint?: string;
}

/** Work that runs on one node at a time. It runs whether or not the plugin is selected on that node, or on any. */
export interface LeaderWork<Values = unknown> {
  /**
   * The RPCs that the leader answers. Every control-plane node accepts them, and repeats them across a change of
   * leader.
   */
  readonly serves?: readonly Rpc[];
  /** Called at the start of each term; `scope` stops at its end. It may return. If it throws it is started again. */
  start?(scope: Scope, context: LeaderContext<Values>): Promise<void> | void;
  /**
   * Judges the removal of any role, also another plugin's, once the roles' own hooks have admitted the whole change.
   * Returns the reason for refusing it, if any, within 15 s.
   */
  admitRemoval?(removal: RoleRemoval, context: LeaderContext<Values>): Promise<string | undefined> | string | undefined;
  /** Judges each registration of a node that is not yet enrolled, after its ticket. The first plugin to answer decides. */
  admitNode?(application: Application, context: LeaderContext<Values>): Promise<Judgement | undefined>;
  /** Judges each request of an enrolled node for the cluster's part of its disk's key. */
  admitUnlock?(application: Application, context: LeaderContext<Values>): Promise<Judgement | undefined>;
  /**
   * Called for a deleted node while the store has keys that begin with "nodes/ID/". Those are removed once it has
   * returned, so it is repeated after a failure or a change of leader.
   */
  nodeDeleted?(scope: Scope, nodeId: string, context: LeaderContext<Values>): Promise<void> | void;
}

/** One plugin's leader work, as the control plane is given it. */
export interface LeaderTask {
  readonly name: string;
  readonly work: LeaderWork<unknown>;
  settingsIn(configuration: ClusterConfiguration): unknown;
}

/** The runnable of a plugin's leader work has this before the plugin's name. */
export const LEADER_WORK_PREFIX = "plugin-";
