import type { VersionRule } from "../../lib/bundle/version-skew.ts";
import type { Credentials } from "../../lib/pki/certificates.ts";
import type { KeyPair } from "../../lib/pki/identity.ts";
import type { SettingsSchema } from "../../lib/settings/schema.ts";
import type {
  ClusterConfiguration,
  ClusterView,
  Disk,
  Node,
  NodeParameters,
  NodeStatus,
} from "../../proto/generated/index.ts";
import type { Handlers } from "../api/call.ts";
import type { ControlPlane, CuratorConnection } from "../api/control-plane.ts";
import type { Rpc } from "../api/routes.ts";
import type { PowerAction } from "../machine/machine.ts";
import type { Founding } from "../membership/founding.ts";
import type { NetworkGuard } from "../network/guards.ts";
import type { NetworkOverrides, NetworkStatus } from "../network/network.ts";
import type { Metrics } from "../observability/metrics/metric.ts";
import {
  defineService,
  type NodeFacts,
  type Port,
  type RoleDefinition,
  type ServiceRef,
} from "../registry/contract.ts";
import type { RotatableKey } from "../registry/key-rotation.ts";
import type { LeaderTask } from "../registry/leader-work.ts";
import type { Reports } from "../registry/plugin-reports.ts";
import type { Level, LogBatch } from "../runtime/log-tree.ts";
import type { Scope } from "../runtime/scope.ts";
import type { Watchable } from "../runtime/value.ts";
import type { Workloads } from "../shutdown/workloads.ts";
import type { ClusterClock } from "../time/clock-sync.ts";
import type { KernelLoader } from "../update/kexec.ts";
import type { LeaderRequest } from "../update/updater.ts";

/** What outside plugins see of `LocalNode`. It is public: members may be added, and none removed. */
export interface NodeBasics {
  readonly id: string;
  /** Whether it runs in namespaces of another machine's kernel. */
  readonly sandbox: boolean;
  /** Its address, version and boot ID. */
  readonly status: Watchable<NodeStatus>;
  /** What `select` is given, for a plugin that follows changes without a restart. */
  readonly facts: Watchable<NodeFacts | undefined>;
  readonly metrics: Metrics;
  readonly reports: Reports;
  /** Set once the machine is on its way down. */
  readonly powerAction: Watchable<PowerAction | undefined>;
  /** Whether the operator asked for it to go down without moving its workloads away. */
  skipsDrain(): boolean;
  /** Serves RPCs on the node's API port until `scope` stops. */
  serve<R extends Rpc>(scope: Scope, rpc: R, handlers: Handlers<R>): void;
  /** Like `serve`, for requests with a `node_id`: one that names another node is passed on to it. */
  serveByTarget<R extends Rpc>(scope: Scope, rpc: R, handlers: Handlers<R>): void;
}

export interface BootControl {
  /** Runs `work` with the EFI system partition mounted at `top`. */
  useEsp<T>(access: "read" | "write", work: (top: string) => Promise<T>): Promise<T>;
  /** The path on the ESP of the running kernel. Undefined while that version is on trial. */
  runningKernel(): string | undefined;
  /** Drains the node and reboots it. */
  reboot(reason: string): Promise<void>;
  /** Until `scope` stops, a planned reboot starts the kernel that `loader` loads, and skips the firmware. */
  useKexec(scope: Scope, loader: KernelLoader): void;
}

/** The node that a plugin runs on. Always provided. */
export interface LocalNode extends NodeBasics {
  readonly keys: KeyPair;
  /** The last that the node heard from its cluster, with the settings that are in force. Null until it is enrolled. */
  readonly view: Watchable<ClusterView | null>;
  /** Whether settings are in force that the node may yet go back from. */
  readonly isTryingSettings: Watchable<boolean>;
  /** What the node was told on its first boot. */
  parameters(): NodeParameters | null;
  /** Yields the node's logs, and then each new entry. A slow reader loses entries, and is told how many. */
  followLogs(signal: AbortSignal, level: Level, onDropped: (count: number) => void): AsyncGenerator<LogBatch>;
  /** Adds names to /etc/hosts and replaces the time servers, from now on. */
  overrideNetwork(overrides: NetworkOverrides): void;
  /** Init's own ports, and those that the running plugins have declared. */
  readonly ports: Watchable<readonly Port[]>;
  /** The physical links, and the virtual ones of the node's network settings. */
  readonly network: Watchable<Pick<NetworkStatus, "links">>;
  /** Undefined in a sandbox. */
  readonly boot: BootControl | undefined;
  /** Undefined until the node is enrolled. */
  readonly credentials: Watchable<Credentials | undefined>;
  readonly curator: CuratorConnection;
  /**
   * Has the workloads drained and stopped at the start of a shutdown, until `scope` stops. Only one plugin may register
   * any.
   */
  registerWorkloads(scope: Scope, workloads: Workloads): void;
  /** Writes a bundle to the idle slot, as when the leader sends one. */
  stageUpdate(scope: Scope, request: LeaderRequest, pieces: AsyncIterable<Uint8Array>): Promise<void>;
  /** The machine's disks, as `node disks` shows them. A sandbox has none. */
  disks(scope: Scope): Promise<Disk[]>;
  /** Lets the guard check each change of the node's network settings, until `scope` stops. */
  guardNetwork(scope: Scope, guard: NetworkGuard): void;
}
export const LocalNode = defineService<LocalNode>("node");

/** What init offers the plugin that runs the control plane. Always provided. */
export interface ControlPlaneHost {
  /** The roles that this image's plugins declare. */
  readonly roles: ReadonlyMap<string, RoleDefinition>;
  /** The settings that this image's core and plugins declare. */
  readonly settings: SettingsSchema;
  /** Whether a node runs a plugin, and so may be told that plugin's secrets. */
  runsOn(plugin: string, node: Node, configuration: ClusterConfiguration): boolean;
  /** Why the plugin that a "PLUGIN.SETTING" key names would not take a value, if it would not. */
  settingFault(key: string, value: string): string | undefined;
  /** The work that this image's plugins declare for the leader. */
  readonly leaderTasks: readonly LeaderTask[];
  /** The keys that this image's plugins can replace. */
  readonly keys: readonly RotatableKey[];
  /** The rules of this image's plugins for changes of version. */
  versionRules(): Promise<VersionRule[]>;
  readonly clock: ClusterClock;
  /** Gives a service to a role hook. Throws if the service is not provided. */
  use<T>(service: ServiceRef<T>): T;
  /** Says that this node runs a control plane, until `scope` stops. */
  announce(scope: Scope, controlPlane: ControlPlane): void;
  /** Undefined unless the node has bootstrap parameters and is not yet enrolled. */
  founding(): Founding | undefined;
}
export const ControlPlaneHost = defineService<ControlPlaneHost>("control-plane-host");
