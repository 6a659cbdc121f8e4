// Assembles the API that every node serves, whether it is running, locked, damaged or in maintenance mode.
import { API_PORT } from "../../lib/network/endpoint.ts";
import type { Method } from "../../lib/rpc/method.ts";
import { methodsIn } from "../../lib/rpc/protos.ts";
import { Code, RpcError } from "../../lib/rpc/status.ts";
import {
  MaintenanceRpc,
  NodeDisksRpc,
  NodeInspectionRpc,
  type NodeParameters,
  NodeServiceRpc,
} from "../../proto/generated/index.ts";
import { CallCounts } from "../api/call-counts.ts";
import { callLogger } from "../api/call-log.ts";
import type { ServerIdentity } from "../api/connections/listener.ts";
import { byTarget } from "../api/node-forwarding.ts";
import { Routes } from "../api/routes.ts";
import { serveApi } from "../api/server.ts";
import { ESP_CA_PATH, enrolledIdentity, provisionalIdentity } from "../api/server-identity.ts";
import { ESP_ROSTER_PATH, recallRoster } from "../api/stored-roster.ts";
import { type DiskService, diskService } from "../disks/service.ts";
import { inspectionService } from "../inspection/service.ts";
import type { Machine } from "../machine/machine.ts";
import type { Membership } from "../membership/membership.ts";
import type { NodeState } from "../membership/node-state.ts";
import type { NetworkHandle } from "../network/network.ts";
import { listDisks } from "../observability/disk-list.ts";
import { CallRecorder } from "../observability/events/call-recorder.ts";
import type { EventJournal } from "../observability/events/journal.ts";
import { takeInventory } from "../observability/inventory.ts";
import { LogArchive } from "../observability/log-archive.ts";
import { serveMetrics } from "../observability/metrics/metrics.ts";
import type { LogTree } from "../runtime/log-tree.ts";
import type { Child, Scope } from "../runtime/scope.ts";
import type { Supervisor } from "../runtime/supervisor.ts";
import { changes, Value, type Watchable } from "../runtime/value.ts";
import type { SettingsTrials } from "../settings/settings-trials.ts";
import type { Shutdown } from "../shutdown/shutdown.ts";
import type { Directories } from "../storage/directories.ts";
import type { Disk } from "../storage/disk.ts";
import type { Esp } from "../storage/esp.ts";
import type { Storage } from "../storage/storage.ts";
import type { BootSlots } from "../update/boot-slots.ts";
import type { SignedSystem } from "../update/secure-boot.ts";
import { createUpdater, serveUpdates } from "../update/update-service.ts";
import type { Updater } from "../update/updater.ts";
import { nodeService } from "./handlers/node-service.ts";
import { recover } from "./handlers/recovery.ts";
import type { NodePlugins } from "./node-plugins.ts";
import { SelfReport } from "./self-report.ts";

/** The parts of the machine that the API shows or acts on. */
interface Subjects {
  readonly machine: Machine;
  readonly supervisor: Supervisor;
  readonly logs: LogTree;
  readonly shutdown: Shutdown;
  readonly events: EventJournal;
  readonly storage: Storage<NodeState>;
  readonly disk: Pick<Disk, "system" | "measuredBoot">;
  readonly esp: Esp;
  readonly network: NetworkHandle;
  /** Undefined in a sandbox. */
  readonly slots: BootSlots | undefined;
  readonly tpmFingerprint: Watchable<string> | undefined;
  readonly signed: SignedSystem | undefined;
  onReady(): void;
}

/** The identity that the node presents. */
interface Presentation {
  readonly id: string;
  parameters(): NodeParameters | undefined;
  /** Whom the node answers until it has a certificate. */
  provisional(): Promise<ServerIdentity>;
  /** Serves the calls of maintenance mode, whose API does not count as the node's. */
  serve?(scope: Scope, routes: Routes): void;
}

/** What a node has only while its storage is open. */
interface OpenNode {
  readonly membership: Membership;
  readonly plugins: NodePlugins;
  readonly trials: SettingsTrials;
  readonly archive: LogArchive;
  readonly dataDirectory: string;
}

export interface ServedNode {
  readonly routes: Routes;
  readonly self: SelfReport;
  readonly updater: Updater;
  /** Is set while the node keeps a mirror. */
  readonly rebuild: Value<ReturnType<DiskService["rebuild"]>>;
  /** Begins to listen. */
  start(): Child;
}

function whyUnserved(method: Method, open: OpenNode | undefined): string | RpcError {
  const absent = open?.plugins.leftOutPluginFor(method.path);
  if (absent) return new RpcError(Code.UNIMPLEMENTED, `this node's image was built without the plugin ${absent}`);
  if (Object.values(MaintenanceRpc).some(({ path }) => path === method.path))
    return new RpcError(Code.FAILED_PRECONDITION, "this node is not in maintenance mode");
  if (!open?.membership.credentials.get()) return "this node is not in a cluster yet";
  const isPlugins = methodsIn(open.plugins.registry.protos.services).includes(method);
  return isPlugins ? "the plugin that serves this call does not run here" : "this node does not run the control plane";
}

export class NodeApi {
  readonly #subjects: Subjects;

  constructor(subjects: Subjects) {
    this.#subjects = subjects;
  }

  /** Starts the API of a node whose storage is not open, so that an operator can diagnose, install, unlock or reset it. */
  startWithoutState(presentation: Presentation): Child {
    return this.#prepare(presentation, undefined).start();
  }

  prepareForNode(
    membership: Membership,
    plugins: NodePlugins,
    trials: SettingsTrials,
    directories: Directories,
  ): ServedNode & { readonly archive: LogArchive } {
    const { id, keys, store } = membership;
    const parameters = (): NodeParameters | undefined => store.current.get().parameters ?? undefined;
    const presentation = { id, parameters, provisional: () => provisionalIdentity(keys, parameters()) };
    const archive = new LogArchive(directories.logs, this.#subjects.logs);
    return {
      ...this.#prepare(presentation, { membership, plugins, trials, archive, dataDirectory: directories.node }),
      archive,
    };
  }

  #prepare(presentation: Presentation, open: OpenNode | undefined): ServedNode {
    const subjects = this.#subjects;
    const { membership, plugins } = open ?? {};
    const self = new SelfReport(subjects.supervisor.root.signal, {
      ...subjects,
      id: presentation.id,
      network: subjects.network.status,
      membership,
      availableRoles: [...(plugins?.registry.roles.keys() ?? [])].sort(),
      nodeSettings: plugins?.registry.settings.nodePaths,
      plugins: plugins?.states ?? new Value([]),
      reports: plugins?.reports,
      settingsTrial: open?.trials.report,
      describePlugin: plugins && ((name) => plugins.describe(name)),
    });
    const updater = createUpdater(subjects, membership, async () => (await plugins?.versionRules()) ?? []);
    const served = {
      routes: new Routes(),
      self,
      updater,
      rebuild: new Value<ReturnType<DiskService["rebuild"]>>(undefined),
    };
    return { ...served, start: () => this.#listen(presentation, served, open) };
  }

  #listen(
    { id, parameters, provisional, serve }: Presentation,
    { routes, self, updater, rebuild }: Omit<ServedNode, "start">,
    open: OpenNode | undefined,
  ): Child {
    const { machine, supervisor, logs, shutdown, events, storage, esp, network, onReady } = this.#subjects;
    const { membership, plugins, archive, dataDirectory } = open ?? {};
    const calls = new CallCounts();
    const described = plugins?.registry.plugins.flatMap((plugin) => plugin.events ?? []);
    const recorder = new CallRecorder(id, events, described);
    const inventory = { machine, dataDirectory, links: () => network.status.get().links };
    return supervisor.root.run("api", async (scope) => {
      const early = membership?.credentials.get();
      const identity = new Value(early ? enrolledIdentity(early) : await provisional());
      const handlers = nodeService({
        supervisor,
        logs,
        archive,
        bootId: machine.bootId,
        hardware: () => takeInventory(inventory),
        disks: () => listDisks(scope, machine),
        supportFiles: (signal) => plugins?.reports.supportFiles(signal) ?? [],
        parameters,
        status: () => self.machineStatus(),
        shutdown,
        unlock: (key) => recover(scope, storage.keyring, key),
        settings: storage.settings,
        async wipe(next) {
          await storage.requestWipe(scope, next);
          for (const path of [ESP_CA_PATH, ESP_ROSTER_PATH]) await esp.remove(path);
        },
      });
      routes.serve(scope, NodeServiceRpc, byTarget(NodeServiceRpc, id, membership, handlers));
      const inspection = inspectionService(scope, machine.kind === "sandbox");
      routes.serve(scope, NodeInspectionRpc, byTarget(NodeInspectionRpc, id, membership, inspection));
      const disks = diskService(scope, { machine, rebuild: () => rebuild.get() });
      routes.serve(scope, NodeDisksRpc, byTarget(NodeDisksRpc, id, membership, disks));
      serve?.(scope, routes);
      serveUpdates(scope, { id, routes, updater, membership });
      const roster = membership?.roster ?? new Value(await recallRoster(scope, esp));
      const options = { port: API_PORT, identity, roster, routes, protos: plugins?.registry.protos, calls, recorder };
      const logCall = callLogger(logs);
      await serveApi(scope, { ...options, logCall, whyUnserved: (method) => whyUnserved(method, open) });
      if (!serve) onReady();
      scope.done();
      if (!membership || !plugins) return;
      const fromPlugins = { pluginMetrics: plugins.metrics, roles: plugins.registry.roles };
      const sources = { ...fromPlugins, ...inventory, supervisor, membership, calls };
      scope.run("metrics", (own) => serveMetrics(own, { identity, roster }, sources));
      for await (const _ of changes(scope.signal, membership.credentials)) {
        const credentials = membership.credentials.get();
        if (credentials) identity.set(enrolledIdentity(credentials));
      }
    });
  }
}
