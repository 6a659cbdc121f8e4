import { defineService, type Scope, type ServiceRef, type Watchable } from "cairn-os/plugin";
import {
  AccessList,
  type ClusterConfiguration,
  ClusterRecord,
  type Directory,
  type Event,
  type Node,
  NodeRecord,
} from "cairn-os/plugin/messages";
import type { Authority } from "cairn-os/plugin/pki";
import { type Call, Code, type Handlers, type Init, type Rpc, RpcError } from "cairn-os/plugin/rpc";
import type { Operation, Outcome } from "../consensus/api.ts";

export { nodeWarnings } from "./node-warnings.ts";
export { oncePerTerm, whileLeading } from "./while-leading.ts";

/** This node's curator, for plugins that have work to do on the leader. */
export interface Curator {
  /** Set while this node leads. */
  readonly term: Watchable<Term | undefined>;
  /** The cluster's record as this node's own member has it: that needs no quorum, and may be out of date. */
  localCluster(): Promise<ClusterRecord | undefined>;
  /**
   * Serves RPCs until `scope` stops: with these handlers while this node leads, else by forwarding to the leader. A
   * stream for nodes is not forwarded: they open it at the leader.
   */
  serve<R extends Rpc>(scope: Scope, rpc: R, handlers: (term: Term) => Handlers<R>): void;
}
export const Curator = defineService<Curator>("curator");

/** The present term, for hooks that run only on the leader. */
export function termOf({ use }: { use<T>(service: ServiceRef<T>): T }): Term {
  const term = use(Curator).term.get();
  if (!term) throw new RpcError(Code.UNAVAILABLE, "this node does not lead");
  return term;
}

/** One unbroken time in which this node's curator leads. */
export interface Term {
  /** Aborts when the term ends. */
  readonly signal: AbortSignal;
  readonly state: ClusterState;
  readonly presence: Presence;
  readonly roles: RoleChanges;
  /** A node as operators see it: with its health, and what its roles wait for. It shares parts with `node`. */
  describe(node: Node): Node;
}

export interface RoleChanges {
  /**
   * Gives and takes roles in a copy of a record, for the caller to store, and returns what changed. Throws if any part
   * is refused. `planned` holds other nodes as they would be by then, for judging several changes together.
   */
  apply(
    signal: AbortSignal,
    record: StoredNodeRecord,
    wanted: Record<string, boolean>,
    planned?: ReadonlyMap<string, Node>,
  ): Promise<string[]>;
}

/** Compiles a CEL expression over `node`, as GetNodes takes one. Throws INVALID_ARGUMENT if it is not valid. */
export async function nodeFilter(text: string): Promise<(node: Node) => boolean> {
  return (await import("./filter/node-filter.ts")).compileNodeFilter(text);
}

/**
 * The cluster's whole state, in the leader's memory. Nobody else can write the state during the term, so this copy is
 * exact for as long as `confirm` succeeds. Its messages are shared: copy one before changing it.
 */
export interface ClusterState {
  readonly cluster: ClusterRecord;
  /** The CA that issues. A rotation replaces it. */
  readonly authority: Authority;
  /** The configuration without its secrets, which anyone may see. */
  readonly configuration: Watchable<ClusterConfiguration>;
  /** The configuration with every secret. It must not leave the leader. */
  readonly secretConfiguration: Watchable<ClusterConfiguration>;
  readonly directory: Watchable<Directory>;
  readonly access: Watchable<AccessList>;
  /** By ID, including deleted nodes whose roles are still being wound down. */
  readonly records: ReadonlyMap<string, StoredNodeRecord>;
  /** Tells of each change to `records`. */
  readonly feed: NodeFeed;
  /** Oldest first. */
  events(): Event[];
  /** Stores an event that a node has reported of itself. */
  addReportedEvent(event: Event): Promise<void>;
  /** Undefined if it is unknown or deleted. */
  node(id: string): Node | undefined;
  /** Throws UNAVAILABLE unless the term still holds. Success proves that earlier reads from memory were current. */
  confirm(): Promise<void>;
  /**
   * Makes one change at a time: `decide` sees all earlier ones, and returns undefined to change nothing. It is not
   * called again for a request that has already been applied.
   */
  change(author: Author, decide: () => Promise<Change | undefined> | Change | undefined): Promise<void>;
  /** Reads and writes further keys in the curator's namespace, if the term still holds. */
  transact(operations: readonly Operation[]): Promise<Outcome>;
}

export type StoredNodeRecord = NodeRecord & { node: Node };

/** A copy to change, with the fields that this version does not know. */
export function copyOf(record: StoredNodeRecord): StoredNodeRecord {
  return NodeRecord.create(record) as StoredNodeRecord;
}

/** A copy of the cluster's record with a changed access list. */
export function withAccess(cluster: ClusterRecord, edit: (access: AccessList) => void): ClusterRecord {
  const next = ClusterRecord.create(cluster);
  next.access ??= AccessList.create();
  next.access.revision++;
  edit(next.access);
  return ClusterRecord.create(next);
}

export interface Author {
  readonly actor: string;
  readonly requestId?: string;
}

/** The author of the changes that the cluster makes by itself. */
export const CURATOR: Author = { actor: "curator" };

export function authorOf({ caller, requestId }: Call): Author {
  return { actor: caller.kind === "stranger" ? "" : caller.name, requestId };
}

export interface Change {
  readonly node?: StoredNodeRecord;
  readonly deleteNode?: string;
  readonly cluster?: ClusterRecord;
  /** Further writes in the same transaction. */
  readonly also?: readonly Operation[];
  /** Its time, actor and request ID are filled in. */
  readonly event?: Pick<Init<Event>, "action" | "nodeId" | "detail">;
}

export interface NodeFeed {
  /** Calls `listener` after each change of that node, or of any node if the ID is empty, until the signal aborts. */
  subscribe(signal: AbortSignal, nodeId: string, listener: (nodeId: string) => void): void;
}

/** What the leader hears from nodes. None of it is stored. */
export interface Presence {
  /** Tells of each change of a node's health or report. */
  readonly feed: NodeFeed;
  healthOf(node: Node): Node["health"];
}
