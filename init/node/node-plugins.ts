import type { VersionRule } from "../../lib/bundle/version-skew.ts";
import type { PluginStatus } from "../../proto/generated/index.ts";
import type { Machine } from "../machine/machine.ts";
import { PluginMetrics } from "../observability/metrics/plugin-metrics.ts";
import type { Plugin, Port } from "../registry/contract.ts";
import { MachineNeeds, portText } from "../registry/machine-needs.ts";
import { assembleRegistry } from "../registry/outside-plugins.ts";
import { PluginReports } from "../registry/plugin-reports.ts";
import { openPluginStorage } from "../registry/plugin-storage.ts";
import { type Facts, type PluginState, Reconciler } from "../registry/reconciler.ts";
import type { Registry } from "../registry/registry.ts";
import { ROLE_SCOPE } from "../registry/report.ts";
import { Services } from "../registry/services.ts";
import { systemClock } from "../runtime/clock.ts";
import type { Scope } from "../runtime/scope.ts";
import type { Watchable } from "../runtime/value.ts";
import type { Shutdown } from "../shutdown/shutdown.ts";
import type { Directories } from "../storage/directories.ts";
import type { Keyring } from "../storage/encryption/keyring.ts";
import { ControlPlaneHost, LocalNode } from "./built-in-services.ts";
import { OUTSIDE_PLUGINS } from "./outside-plugins.ts";

export interface BuiltInPlugins {
  readonly plugins: readonly Plugin[];
  /** The plugin that would serve an RPC, if the image was built without it. */
  leftOutPluginFor(path: string): string | undefined;
}

/** The plugins of this node's image, with all that runs them and all that they offer. */
export class NodePlugins {
  readonly services = new Services();
  readonly metrics = new PluginMetrics();
  readonly reports = new PluginReports();
  readonly sandbox: boolean;
  readonly #machineNeeds: MachineNeeds;
  readonly #reconciler: Reconciler;

  static async assemble(
    root: Scope,
    machine: Machine,
    directories: Directories,
    keyring: Keyring | undefined,
    { plugins, leftOutPluginFor }: BuiltInPlugins,
  ): Promise<NodePlugins> {
    const registry = await assembleRegistry(root, plugins, OUTSIDE_PLUGINS, [LocalNode, ControlPlaneHost]);
    return new NodePlugins(registry, await openPluginStorage(directories, keyring), leftOutPluginFor, machine);
  }

  private constructor(
    readonly registry: Registry,
    readonly storage: Awaited<ReturnType<typeof openPluginStorage>>,
    readonly leftOutPluginFor: BuiltInPlugins["leftOutPluginFor"],
    { kind, cgroups }: Machine,
  ) {
    this.sandbox = kind === "sandbox";
    this.#machineNeeds = new MachineNeeds({ sandbox: this.sandbox });
    this.#reconciler = new Reconciler(registry, this.services, storage, this.#machineNeeds, systemClock, cgroups);
  }

  get states(): Watchable<readonly PluginState[]> {
    return this.#reconciler.states;
  }

  get ports(): Watchable<readonly Port[]> {
    return this.#machineNeeds.declared;
  }

  /** Whether a plugin that the cluster needs in order to start has run here, and has not been retired. */
  needsLocalUnlock(): boolean {
    return this.registry.plugins.some(
      ({ name, unlocksLocally }) => unlocksLocally && this.storage.unretired().has(name),
    );
  }

  versionRules(): Promise<VersionRule[]> {
    return Promise.all(this.registry.plugins.flatMap((plugin) => plugin.versionRule?.() ?? []));
  }

  describe(name: string): Pick<PluginStatus, "details" | "ports"> {
    return { details: this.reports.statusOf(name), ports: this.#machineNeeds.portsOf(name).map(portText) };
  }

  /** Runs the plugins that the facts select, until the shutdown stops them. */
  run(root: Scope, facts: Watchable<Facts | undefined>, shutdown: Pick<Shutdown, "stopPluginsWith">): void {
    root.run(ROLE_SCOPE, (scope) => this.#reconciler.run(scope, facts));
    shutdown.stopPluginsWith(() => this.#reconciler.shutDown(root.signal));
  }
}
