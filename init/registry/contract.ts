import type { VersionRule } from "../../lib/bundle/version-skew.ts";
import type { Protos } from "../../lib/rpc/protos.ts";
import type { DeclaredSettings } from "../../lib/settings/schema.ts";
import type { ClusterConfiguration, Health, Node, RolePhase } from "../../proto/generated/index.ts";
import type { CallDescription } from "../api/call-events.ts";
import type { Runnable, Scope } from "../runtime/scope.ts";
import type { PluginDirectories } from "../storage/directories.ts";
import type { RotatableKey } from "./key-rotation.ts";
import type { LeaderWork } from "./leader-work.ts";
import type { ServiceRef } from "./service-ref.ts";

export { defineService, type ServiceRef } from "./service-ref.ts";

export type Needs = Readonly<Record<string, ServiceRef<unknown>>>;
export type Resolved<N extends Needs> = { readonly [Key in keyof N]: N[Key] extends ServiceRef<infer T> ? T : never };

/** What a node knows of itself: from the cluster, or from its disk while it cannot reach one. */
export interface NodeFacts {
  readonly id: string;
  readonly hostname: string;
  readonly labels: Readonly<Record<string, string>>;
  /** The roles that the node should be running, each with its data. */
  readonly roles: ReadonlyMap<string, Uint8Array>;
  /** True while the node is founding a cluster, which has yet to give it any role. */
  readonly founding: boolean;
}

/** Those of a plugin's settings that operators have set, and that its checks accept. */
export type Settings = Readonly<Record<string, string | undefined>>;

/** A port that a plugin's programs listen on, for other machines. */
export interface Port {
  readonly protocol: "tcp" | "udp";
  readonly port: number;
  /** The last port, if this is a range. */
  readonly lastPort?: number;
  /** A few words, such as "etcd's peers". */
  readonly purpose: string;
  /** Whom a firewall that denies by default lets in. By default that is anyone. */
  readonly from?: "anyone" | "control-plane";
}

/** A list that is fixed, or follows from what `select` returned. */
export type Declared<T, Config> = readonly T[] | ((config: Config) => readonly T[]);

export interface StartContext<Config> {
  /** What `select` returned. */
  readonly config: Config;
  readonly directories: PluginDirectories;
  /** Offers one of the services in `provides`, until `scope` stops. */
  provide<T>(scope: Scope, service: ServiceRef<T>, value: T): void;
  /** Adds to the `drain` hook, under the same deadline, work that needs what this start has made. */
  onDrain(work: Runnable): void;
}

/**
 * Work that runs on some nodes. Its hooks are called in this order: `select` at each change of the node or the
 * configuration; `start` once it is selected and its needs are there; `drain` before a planned stop; `retire` after
 * it has stopped because it is no longer selected.
 */
export interface Plugin<N extends Needs = Needs, Config = unknown, Values = Settings> {
  /** Lower-case letters, digits and "-". Its work runs and logs as `role.NAME`. */
  readonly name: string;
  /** Present if operators can give nodes a role of this name. */
  readonly role?: RoleDefinition;
  /** The plugin runs only while all of these are provided, and restarts when one is replaced. */
  readonly needs?: N;
  readonly provides?: readonly ServiceRef<unknown>[];
  /**
   * What operators may set: a section from `defineSettings`, whose values `select` is given, or a list of sections. A
   * record of functions declares text settings under `plugins.NAME`; each says what is wrong with a value, if anything.
   */
  readonly settings?: DeclaredSettings<Values>;
  /** The plugin's own gRPC services, from its generated.ts. `LocalNode` and `leader` serve them. */
  readonly protos?: Protos;
  /** How its calls show in `cluster events`. An unlisted call that changes something shows under its own name. */
  readonly events?: readonly CallDescription[];
  /** Loads the rule by which updates and rollbacks that its programs would not survive are refused. */
  versionRule?(): Promise<VersionRule>;
  readonly leader?: LeaderWork<NoInfer<Values>>;
  /** The plugin's keys that `cluster rotate` replaces. */
  readonly keys?: readonly RotatableKey[];
  /** The ports that the plugin listens on. It does not start while another plugin has one of them. */
  readonly ports?: Declared<Port, NoInfer<Config>>;
  /** Kernel modules, which are loaded before it starts. A sandbox has only those that its host has loaded. */
  readonly modules?: Declared<string, NoInfer<Config>>;
  /**
   * For work that the cluster needs in order to start. The node's disk then opens without the cluster, from before the
   * plugin starts until it has been retired.
   */
  readonly unlocksLocally?: boolean;
  /**
   * Decides whether the plugin runs, and must be pure. Undefined means off. A value that is not deeply equal to the
   * last one restarts the plugin.
   */
  select(node: NodeFacts, cluster: ClusterConfiguration, settings: Values): Config | undefined;
  /** Starts the plugin's work in `scope`. It may return: its children live on. If it throws it is started again. */
  start(scope: Scope, context: StartContext<Config> & Resolved<N>): Promise<void> | void;
  /** Hands work over while the plugin still runs. The stop goes on if it fails or takes over `drainDeadlineMs`. */
  drain?(scope: Scope, context: Resolved<N>): Promise<void> | void;
  /** How long the drain may take. The default is 30 s. */
  readonly drainDeadlineMs?: number;
  /** How long all of its work may take to stop, after the drain, before it is called stuck. 10 s by default. */
  readonly stopDeadlineMs?: number;
  /**
   * Normally, every process that the plugin's programs have left behind is killed when it stops. If this is set, those
   * processes survive its restarts, and are killed after `retire`.
   */
  readonly keepsProcesses?: boolean;
  /** Removes what the plugin left on the node. Repeated, across reboots too, until it has succeeded once. */
  retire?(scope: Scope, context: { readonly directories: PluginDirectories }): Promise<void> | void;
}

export function definePlugin<Config, N extends Needs = Record<never, never>, Values = Settings>(
  plugin: Plugin<N, Config, Values>,
): Plugin {
  return plugin as unknown as Plugin;
}

/** The cluster's side of a role. The hooks run on the leader, whichever node that is. */
export interface RoleDefinition {
  /** Roles that a node must also have. They are granted before this one and withdrawn after it. */
  readonly requires?: readonly string[];
  /** The names that nodes with this role give to `LocalNode.metrics.passThrough`, for service discovery. */
  readonly exporters?: readonly string[];
  /** Judges a change before anything is recorded. Returns the reason for refusing it, if any, within 15 s. */
  admit?(change: RoleChange): Promise<string | undefined> | string | undefined;
  /**
   * Does the cluster's part of giving a node the role, which is active when this returns. It is repeated after a
   * failure or a change of leader.
   */
  grant?(scope: Scope, assignment: Assignment): Promise<void>;
  /**
   * Does the cluster's part of taking the role away. The node runs it until this returns. It is repeated like `grant`.
   */
  revoke?(scope: Scope, assignment: Assignment): Promise<void>;
  readonly evacuation?: Evacuation;
}

/** How the leader moves a role's workloads off a node before it has the node reboot into an update. */
export interface Evacuation {
  /** Whether the node has workloads that could go elsewhere. `nodes` gives all of the cluster's. */
  isNeeded(node: Node, nodes: () => Node[]): boolean;
  /** Moves what can be moved now, and says what remains. Repeated until nothing does. */
  advance(signal: AbortSignal, nodeId: string, use: RoleContext["use"]): Promise<Obstacle | undefined>;
  /** Lets workloads onto a node that is not rebooted after all. Repeated after a failure. */
  cancel(signal: AbortSignal, nodeId: string, use: RoleContext["use"]): Promise<void>;
}

export interface Obstacle {
  /** What the evacuation waits for, in words that follow "waits for". */
  readonly awaited: string;
  /** How many workloads remain. Infinite if that is not known. */
  readonly remaining: number;
}

export interface RoleHolder {
  readonly nodeId: string;
  readonly phase: RolePhase;
  readonly health: Health;
}

/** What every role hook is told. */
export interface RoleContext {
  readonly node: Node;
  /** The nodes that have the role now. Those from which it is being withdrawn are not among them. */
  holders(): RoleHolder[];
  /** A service on the leader. Throws if it is not there. */
  use<T>(service: ServiceRef<T>): T;
}

export interface RoleChange extends RoleContext {
  /** Whether the role is being given or taken. */
  readonly granted: boolean;
  readonly signal: AbortSignal;
}

export interface Assignment extends RoleContext {
  /** Has the node start the role with this data, which anyone may read. Undefined has it stop again. */
  publish(data: Uint8Array | undefined): Promise<void>;
  /** Tells operators what the hook is waiting for. */
  waitFor(what: string): void;
  /** Throws unless this node still leads. Call it just before an effect outside the cluster's own state. */
  fence(): Promise<void>;
}
