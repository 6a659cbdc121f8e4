// cairn-os/plugin: what every plugin needs, Cairn's own included. No name that is exported here or in plugin/ is ever
// removed. Every boot loads this file and all that it exports, so what is slow to load belongs in a subpath.
import { type NodeBasics, LocalNode as WholeNode } from "../init/node/built-in-services.ts";
import type { ServiceRef } from "../init/registry/contract.ts";

export type { PowerAction } from "../init/machine/machine.ts";
export type { ExporterRequest, Metric, Metrics, Sample } from "../init/observability/metrics/metric.ts";
export {
  type Assignment,
  definePlugin,
  defineService,
  type Evacuation,
  type NodeFacts,
  type Obstacle,
  type Plugin,
  type Port,
  type RoleChange,
  type RoleContext,
  type RoleDefinition,
  type RoleHolder,
  type ServiceRef,
  type Settings,
  type StartContext,
} from "../init/registry/contract.ts";
export { abortable, linked, sleep, untilAborted, withDeadline } from "../init/runtime/clock.ts";
export { type Daemon, runDaemon } from "../init/runtime/daemon.ts";
export type { Level, LogEntry, LogLine } from "../init/runtime/log-tree.ts";
export { type ExecuteOptions, execute, type ProcessSpec, runProcess } from "../init/runtime/processes.ts";
export { restartOnChange } from "../init/runtime/restart-on-change.ts";
export { type Pause, poll, repeat, retry, waitingPause } from "../init/runtime/retry.ts";
export type { Child, Runnable, RunOptions, Scope } from "../init/runtime/scope.ts";
export { changes, derive, Notifier, nextChange, until, Value, type Watchable, watch } from "../init/runtime/value.ts";
export type { PluginDirectories } from "../init/storage/directories.ts";
export {
  type ClusterConfiguration,
  Health,
  type Node,
  NodeState,
  type NodeStatus,
  RolePhase,
} from "../proto/generated/index.ts";
export { KubernetesApi, type KubernetesClient, type KubernetesMetadata } from "./kubernetes.ts";

/** The node that a plugin runs on. Always provided. */
export type LocalNode = NodeBasics;
export const LocalNode: ServiceRef<LocalNode> = WholeNode;
export { describeCall, unrecordedCall } from "../init/api/call-events.ts";
export { closeConnections } from "../init/network/connections.ts";
export type {
  KeyRotation,
  RotatableKey,
  RotationContext,
  RotationStep,
  StepProof,
} from "../init/registry/key-rotation.ts";
export type {
  Application,
  Judgement,
  LeaderContext,
  LeaderStore,
  LeaderTask,
  LeaderWork,
  RoleRemoval,
  StoreChange,
} from "../init/registry/leader-work.ts";
export type { Reports } from "../init/registry/plugin-reports.ts";
export { Mutex } from "../init/runtime/mutex.ts";
export { httpProbe, tcpProbe } from "../init/runtime/probes.ts";
export type { DrainRequest, ShutdownReporter } from "../init/shutdown/workloads.ts";
export { protectData } from "../init/storage/protection.ts";
export { StateFile } from "../init/storage/state-file.ts";
export { DRAIN_TIMEOUT_SECONDS } from "../lib/cluster/shutdown-limits.ts";
export { writeAtomically } from "../lib/files/files.ts";
export { defineSettings, type Section } from "../lib/settings/section.ts";
export {
  type Document,
  type Json,
  type Setting,
  setting,
  type ValuesOf,
  type Verdict,
} from "../lib/settings/setting.ts";
