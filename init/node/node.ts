// The steps that start a node whose storage is open. `init/main.ts` takes them in order. They connect the membership,
// the plugins (`node-plugins.ts`), the API (`node-api.ts`, `handlers/`) and the node's upkeep (`upkeep.ts`).
import { policyIn } from "../../lib/cluster/storage-policy.ts";
import { ENTRY_DIRECTORY } from "../../lib/formats/slot-entries.ts";
import { TpmMode } from "../../proto/generated/index.ts";
import { byTarget } from "../api/node-forwarding.ts";
import type { Machine } from "../machine/machine.ts";
import type { Prover } from "../membership/attestation/prover.ts";
import { foundingOf } from "../membership/enrolment.ts";
import { nodeFactsOf } from "../membership/facts.ts";
import { Membership } from "../membership/membership.ts";
import { type NodeState, NodeStateStore } from "../membership/node-state.ts";
import { leaderGuard } from "../network/leader-guard.ts";
import type { NetworkHandle } from "../network/network.ts";
import { listDisks } from "../observability/disk-list.ts";
import { leaderTasksOf } from "../registry/registry.ts";
import { runsOn, settingFault } from "../registry/settings.ts";
import type { LogTree } from "../runtime/log-tree.ts";
import type { Scope } from "../runtime/scope.ts";
import { derive } from "../runtime/value.ts";
import type { SettingsTrials } from "../settings/settings-trials.ts";
import type { OwnShutdown } from "../shutdown/own-shutdown.ts";
import type { Shutdown } from "../shutdown/shutdown.ts";
import type { Directories } from "../storage/directories.ts";
import type { Disk } from "../storage/disk.ts";
import type { ClusterClock } from "../time/clock-sync.ts";
import type { BootSlots } from "../update/boot-slots.ts";
import { kexecShortcut } from "../update/kexec.ts";
import { type BootControl, ControlPlaneHost, LocalNode } from "./built-in-services.ts";
import type { ServedNode } from "./node-api.ts";
import type { NodePlugins } from "./node-plugins.ts";
import type { SelfReport } from "./self-report.ts";

export { proverOf } from "../membership/attestation/machine-prover.ts";
export { serveRedirection } from "../membership/redirection.ts";
export { SettingsTrials } from "../settings/settings-trials.ts";
export { NodeApi } from "./node-api.ts";
export { NodePlugins } from "./node-plugins.ts";
export * from "./upkeep.ts";

export function openMembership({ signal }: Scope, directories: Directories, state: NodeState): Membership {
  return new Membership(signal, new NodeStateStore(directories.node, state));
}

export function runMembership(
  root: Scope,
  membership: Membership,
  self: SelfReport,
  { machine, network, prover }: Pick<NodeParts, "machine" | "network"> & { prover: Prover | undefined },
): void {
  const { status, report } = self;
  const { current } = membership.store;
  // Attested admission gives a node its hostname.
  const hostname = derive(root.signal, [current], () => current.get().parameters?.hostname);
  hostname.subscribe(root.signal, (name) => name && machine.setHostname(name));
  const { tpmMode } = current.get().view?.configuration ?? policyIn(current.get().parameters);
  if (prover && tpmMode !== TpmMode.TPM_MODE_DISABLED) {
    root.run("tpm", (scope) => prover.identify(scope).then(() => scope.done()));
  }
  network.guards.add(root.signal, leaderGuard(membership.id, membership.connection, status));
  root.run("membership", (scope) => membership.run(scope, { status, report, prover, setHosts: network.setHosts }));
}

export function bootControl(
  machine: Machine,
  disk: Pick<Disk, "esp" | "system">,
  slots: BootSlots,
  { shutdown, goDown }: { shutdown: Shutdown; goDown: OwnShutdown },
): BootControl {
  const { esp } = disk;
  return {
    useEsp: (access, work) => (access === "read" ? esp.use(access, work) : esp.change(work)),
    runningKernel: () => (slots.running?.kind === "good" ? `/${ENTRY_DIRECTORY}/${slots.running.file}` : undefined),
    reboot: (reason) => goDown("reboot", reason),
    useKexec: ({ signal }, loader) => shutdown.skipFirmwareWith(signal, kexecShortcut(machine, disk, slots, loader)),
  };
}

interface NodeParts {
  readonly shutdown: Shutdown;
  readonly network: NetworkHandle;
  readonly machine: Machine;
  readonly logs: LogTree;
  readonly trials: SettingsTrials;
  readonly boot: BootControl | undefined;
}

export function provideLocalNode(
  { signal }: Scope,
  { services, sandbox, metrics, reports, ports }: NodePlugins,
  membership: Membership,
  { self, routes, updater }: ServedNode,
  { shutdown, network, machine, logs, trials, boot }: NodeParts,
): void {
  const { id, keys, facts, credentials, connection } = membership;
  services.provide(signal, LocalNode, {
    id,
    keys,
    view: trials.values.view,
    isTryingSettings: trials.isOnTrial,
    parameters: () => membership.store.current.get().parameters,
    followLogs: (reading, level, onDropped) => logs.follow(reading, { prefix: "", level }, onDropped),
    overrideNetwork: network.override,
    ports,
    network: network.status,
    boot,
    credentials,
    sandbox,
    status: self.status,
    facts: derive(signal, [facts], () => facts.get()?.node),
    curator: connection,
    metrics,
    reports,
    powerAction: shutdown.requested,
    skipsDrain: () => shutdown.skipsDrain,
    registerWorkloads: (scope, workloads) => shutdown.workloads.register(scope.signal, workloads),
    stageUpdate: (scope, request, pieces) => updater.stageForLeader(scope, request, pieces),
    disks: (scope) => listDisks(scope, machine),
    guardNetwork: (scope, guard) => network.guards.add(scope.signal, guard),
    serve: (scope, rpc, handlers) => routes.serve(scope, rpc, handlers),
    serveByTarget: (scope, rpc, handlers) => routes.serve(scope, rpc, byTarget(rpc, id, membership, handlers)),
  });
}

export function provideControlPlaneHost(
  { signal }: Scope,
  plugins: NodePlugins,
  membership: Membership,
  clock: ClusterClock,
): void {
  const { registry, services } = plugins;
  services.provide(signal, ControlPlaneHost, {
    roles: registry.roles,
    versionRules: () => plugins.versionRules(),
    leaderTasks: leaderTasksOf(registry),
    keys: registry.plugins.flatMap(({ keys = [] }) => keys),
    clock,
    settings: registry.settings,
    runsOn: (plugin, node, configuration) => runsOn(registry.plugins, plugin, nodeFactsOf(node), configuration),
    settingFault: (key, value) => settingFault(registry.plugins, key, value),
    use: (service) => services.use(service),
    announce: (scope, controlPlane) => membership.announce(scope, controlPlane),
    founding: () => foundingOf(membership.store),
  });
}
