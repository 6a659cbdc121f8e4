import { isDeepStrictEqual } from "node:util";
import { SHUTTING_DOWN } from "../../lib/cluster/shutdown-limits.ts";
import { UNPROTECTED } from "../../lib/cluster/storage-policy.ts";
import { fromMillis, type Init } from "../../lib/formats/protobuf.ts";
import { fingerprint } from "../../lib/pki/certificates.ts";
import { excerpt } from "../../lib/text/text.ts";
import {
  MachineState,
  type MachineStatus,
  type NodeReport,
  type NodeStatus,
  type PluginStatus,
  type SettingsTrial,
} from "../../proto/generated/index.ts";
import type { Machine } from "../machine/machine.ts";
import { isExpelled, machineStateOf } from "../membership/facts.ts";
import type { Membership } from "../membership/membership.ts";
import type { NetworkStatus } from "../network/network.ts";
import type { Summary } from "../observability/console/layout.ts";
import type { PluginReports } from "../registry/plugin-reports.ts";
import type { PluginState } from "../registry/reconciler.ts";
import { pluginStatuses, reportOf } from "../registry/report.ts";
import type { Supervisor } from "../runtime/supervisor.ts";
import { derive, Value, type Watchable } from "../runtime/value.ts";
import type { Shutdown } from "../shutdown/shutdown.ts";
import type { Disk } from "../storage/disk.ts";
import { RECOVERY } from "../storage/encryption/key-slots.ts";
import { awaitsOperator, type Storage } from "../storage/storage.ts";
import type { BootSlots } from "../update/boot-slots.ts";

const MAX_PROBLEMS = 16;
const MAX_PROBLEM_LENGTH = 512;

const STATE_WORDS: Partial<Record<MachineState, string>> = {
  [MachineState.MACHINE_STATE_BOOTSTRAPPING]: "founding a cluster",
  [MachineState.MACHINE_STATE_REGISTERING]: "registering",
  [MachineState.MACHINE_STATE_ENROLLED]: "enrolled",
};

export interface Sources {
  readonly id: string;
  readonly machine: Machine;
  readonly supervisor: Supervisor;
  readonly shutdown: Shutdown;
  readonly slots: BootSlots | undefined;
  readonly storage: Pick<Storage<unknown>, "keyring" | "progress">;
  readonly disk: Pick<Disk, "measuredBoot">;
  readonly network: Watchable<NetworkStatus>;
  /** Undefined on a node that cannot read its state. */
  readonly membership: Membership | undefined;
  readonly availableRoles: readonly string[];
  readonly nodeSettings?: readonly string[] | undefined;
  readonly plugins: Watchable<readonly PluginState[]>;
  readonly reports?: Pick<PluginReports, "changed" | "warnings" | "keyProofs"> | undefined;
  readonly tpmFingerprint?: Watchable<string> | undefined;
  readonly settingsTrial?: Watchable<SettingsTrial> | undefined;
  readonly describePlugin?: ((name: string) => Pick<PluginStatus, "details" | "ports">) | undefined;
}

/** What the node says of itself: to its cluster, through its API and on its console. */
export class SelfReport {
  readonly status: Watchable<NodeStatus>;
  readonly report: Watchable<NodeReport>;
  readonly #sources: Sources;

  constructor(signal: AbortSignal, sources: Sources) {
    const { machine, supervisor, shutdown, network, plugins, membership, reports, settingsTrial } = sources;
    this.#sources = sources;
    const { version, bootId } = machine;
    const slots = sources.slots?.status ?? new Value([]);
    const { keyring } = sources.storage;
    const status = (): NodeStatus => ({
      externalAddress: network.get().externalAddress,
      availableRoles: [...sources.availableRoles],
      nodeSettings: [...(sources.nodeSettings ?? [])],
      version,
      components: { ...machine.components },
      bootId,
      tpmFingerprint: sources.tpmFingerprint?.get() ?? "",
      slots: slots.get(),
      storage: keyring?.security() ?? { ...UNPROTECTED, keySlots: [] },
      secureBoot: sources.disk.measuredBoot?.status(keyring?.isBound ?? false) ?? null,
    });
    const ofStatus = [network, slots, keyring?.header, sources.tpmFingerprint].filter((each) => each !== undefined);
    this.status = derive(signal, ofStatus, status, isDeepStrictEqual);
    const report = (): NodeReport => {
      const faults = [
        ...(shutdown.requested.get() ? [SHUTTING_DOWN] : []),
        ...shutdown.workloads.problems(),
        ...supervisor.problems(),
      ];
      const { healthyRoles, problems } = reportOf(pluginStatuses(plugins.get(), supervisor.tree()), faults);
      return {
        healthyRoles,
        presentRoles: plugins
          .get()
          .flatMap(({ plugin, state }) => (plugin.role && state !== "off" ? [plugin.name] : [])),
        warnings: reports?.warnings() ?? [],
        keys: reports?.keyProofs() ?? {},
        settingsTrial: settingsTrial?.get() ?? null,
        accessRevision: membership?.view.get()?.access?.revision ?? 0,
        problems: problems.slice(0, MAX_PROBLEMS).map((text) => excerpt(text, MAX_PROBLEM_LENGTH)),
      };
    };
    const causes = [
      supervisor.changed,
      plugins,
      shutdown.requested,
      shutdown.workloads.progress,
      ...[membership?.view, reports?.changed, settingsTrial].filter((each) => each !== undefined),
    ];
    this.report = derive(signal, causes, report, isDeepStrictEqual);
  }

  machineStatus(): Init<MachineStatus> & Pick<MachineStatus, "roles" | "state"> {
    const { id, machine, supervisor, network, membership, plugins } = this.#sources;
    const state = membership?.store.current.get();
    const { keyring } = this.#sources.storage;
    const locked = keyring?.opened.get() === false ? keyring.node : undefined;
    const unlocked = awaitsOperator(this.#sources.storage.progress.get())
      ? MachineState.MACHINE_STATE_MAINTENANCE
      : MachineState.MACHINE_STATE_DAMAGED;
    const stateless = locked ? MachineState.MACHINE_STATE_LOCKED : unlocked;
    return {
      id,
      hostname: (state ?? locked)?.parameters?.hostname || id,
      state: state ? machineStateOf(state) : stateless,
      recovery: keyring?.slot(RECOVERY)?.recovery,
      status: this.status.get(),
      uptime: fromMillis(machine.uptime() * 1000),
      roles: this.#roles(),
      plugins: pluginStatuses(plugins.get(), supervisor.tree()).map((health) => ({
        ...health,
        ...this.#sources.describePlugin?.(health.name),
      })),
      problems: this.report.get().problems,
      links: network.get().links,
      leaderId: membership?.connection.leader.get()?.nodeId,
      initMemoryBytes: process.memoryUsage.rss(),
    };
  }

  /** The console's rows that the boot alone cannot tell. */
  summary(): Partial<Summary> {
    const state = this.#sources.membership?.store.current.get();
    if (!state) return {};
    return {
      state: isExpelled(state) ? "decommissioned" : STATE_WORDS[machineStateOf(state)],
      roles: this.#roles(),
      details: state.caCertificate.length > 0 ? { "CA SHA-256": fingerprint(state.caCertificate) } : {},
    };
  }

  #roles(): string[] {
    return [...(this.#sources.membership?.facts.get()?.node.roles.keys() ?? [])].sort();
  }
}
