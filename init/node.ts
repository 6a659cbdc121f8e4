import { isDeepStrictEqual } from "node:util";
import { API_PORT } from "../lib/endpoint.ts";
import { generateKeyPair, nodeIdFor } from "../lib/identity.ts";
import { ClockRpc, NodeNetworkRpc, type NodeParameters, NodeServiceRpc } from "../proto/generated/index.ts";
import { DataRpc, dataHandlers } from "./api/data-usage.ts";
import type { ServerIdentity } from "./api/listener.ts";
import { networkService, settingsIn } from "./api/network-service.ts";
import { byTarget } from "./api/node-forwarding.ts";
import { nodeService } from "./api/node-service.ts";
import { recover } from "./api/recovery.ts";
import { Routes } from "./api/routes.ts";
import { serveApi } from "./api/server.ts";
import { ESP_CA_PATH, enrolledIdentity, provisionalIdentity, recallCa, rememberCa } from "./api/server-identity.ts";
import { ESP_ROSTER_PATH, recallRoster, rememberRoster } from "./api/stored-roster.ts";
import type { Summary } from "./console/layout.ts";
import { takeInventory } from "./insight/inventory.ts";
import { LogArchive } from "./insight/log-archive.ts";
import type { Machine } from "./machine/machine.ts";
import { membersIn } from "./membership/contacts.ts";
import { diskWishes } from "./membership/disk-wishes.ts";
import { foundingOf } from "./membership/enrolment.ts";
import { Membership } from "./membership/membership.ts";
import { type NodeState, NodeStateStore } from "./membership/node-state.ts";
import { serveRedirection } from "./membership/redirection.ts";
import { CallCounts } from "./metrics/call-counts.ts";
import { Catalogue } from "./metrics/catalogue.ts";
import { type MetricsSources, serveMetrics } from "./metrics/metrics.ts";
import type { NetworkHandle } from "./network/network.ts";
import { NetworkTrials } from "./network/trial.ts";
import { OUTSIDE_PLUGINS } from "./outside-plugins.ts";
import { ControlPlaneHost, LocalNode } from "./registry/built-in-services.ts";
import type { Plugin } from "./registry/contract.ts";
import { assembleRegistry } from "./registry/outsiders.ts";
import { openPluginStorage } from "./registry/plugin-storage.ts";
import { Reconciler } from "./registry/reconciler.ts";
import { ROLE_SCOPE } from "./registry/report.ts";
import { Services } from "./registry/services.ts";
import { settingFault } from "./registry/settings.ts";
import type { LogTree } from "./runtime/log-tree.ts";
import type { Child } from "./runtime/scope.ts";
import type { Supervisor } from "./runtime/supervisor.ts";
import { changes, derive, until, Value } from "./runtime/value.ts";
import { SelfReport } from "./self-report.ts";
import type { Shutdown } from "./shutdown.ts";
import type { Directories } from "./storage/directories.ts";
import { keepDiskSpace } from "./storage/disk-space.ts";
import { keepKeySlots } from "./storage/encryption/slot-keeper.ts";
import type { Esp } from "./storage/esp.ts";
import type { Storage } from "./storage/storage.ts";
import { Timekeeper } from "./time/timekeeper.ts";
import { type Boot, reportFitness } from "./update/boot.ts";
import { createUpdater, serveUpdates } from "./update/update-service.ts";
import type { Updater } from "./update/updater.ts";

/** A machine that has booted as far as its storage and network. */
export interface Booted extends Boot {
  readonly machine: Machine;
  readonly supervisor: Supervisor;
  readonly logs: LogTree;
  readonly shutdown: Shutdown;
  readonly storage: Storage<NodeState>;
  readonly esp: Esp;
  readonly network: NetworkHandle;
  reached(phase: string): void;
  show(summary: Partial<Summary>): void;
}

interface Api {
  readonly id: string;
  readonly routes: Routes;
  readonly self: SelfReport;
  readonly updater: Updater;
  readonly membership: Membership | undefined;
  /** Absent while the node's storage is not open. */
  readonly insight?: Pick<MetricsSources, "catalogue" | "roles" | "dataDirectory"> & { readonly archive: LogArchive };
  parameters(): NodeParameters | undefined;
  /** Whom the node answers until it has a certificate. */
  provisional(): Promise<ServerIdentity>;
}

export function runApi(
  booted: Booted,
  { id, routes, self, updater, membership, insight, parameters, provisional }: Api,
): Child {
  const { machine, supervisor, logs, shutdown, storage, esp } = booted;
  const whyUnserved = (): string =>
    membership?.credentials.get() ? "this node does not run the control plane" : "this node is not in a cluster yet";
  const calls = new CallCounts();
  const inventory = { machine, dataDirectory: insight?.dataDirectory, links: () => booted.network.status.get().links };
  return supervisor.root.run("api", async (scope) => {
    const early = membership?.credentials.get();
    const identity = new Value(early ? enrolledIdentity(early) : await provisional());
    const handlers = nodeService({
      supervisor,
      logs,
      archive: insight?.archive,
      bootId: machine.bootId,
      hardware: () => takeInventory(inventory),
      parameters,
      status: () => self.machineStatus(),
      power: (...request) => shutdown.request(...request),
      unlock: (key) => recover(scope, storage.keyring, key),
      async wipe(next) {
        await storage.requestWipe(scope, next);
        for (const path of [ESP_CA_PATH, ESP_ROSTER_PATH]) await esp.remove(path);
      },
    });
    routes.serve(scope, NodeServiceRpc, byTarget(NodeServiceRpc, id, membership, handlers));
    serveUpdates(scope, { id, routes, updater, membership });
    const roster = membership?.roster ?? new Value(await recallRoster(esp));
    await serveApi(scope, { port: API_PORT, identity, roster, routes, calls, whyUnserved });
    booted.reached("API ready");
    scope.done();
    if (!membership) return;
    const sources = insight && { ...insight, ...inventory, supervisor, membership, calls };
    if (sources) scope.run("metrics", (own) => serveMetrics(own, { identity, roster }, sources));
    for await (const _ of changes(scope.signal, membership.credentials)) {
      const credentials = membership.credentials.get();
      if (credentials) identity.set(enrolledIdentity(credentials));
    }
  });
}

/** A node that cannot read its state runs only its API, under a throw-away key, so that it can be asked why. */
export function runDamagedNode(booted: Booted, parameters: NodeParameters | undefined): void {
  const keys = generateKeyPair();
  const id = nodeIdFor(keys.publicKey);
  // A client has nothing else to check the key against.
  booted.show({ id, details: { Note: "this ID lasts until the next boot" } });
  const sources = {
    ...booted,
    id,
    network: booted.network.status,
    membership: undefined,
    availableRoles: [],
    plugins: new Value([]),
  };
  runApi(booted, {
    id,
    routes: new Routes(),
    self: new SelfReport(booted.supervisor.root.signal, sources),
    updater: createUpdater(booted, undefined),
    membership: undefined,
    parameters: () => parameters,
    provisional: async () => provisionalIdentity(keys, parameters, await recallCa(booted.esp).catch(() => undefined)),
  });
}

/** Starts the node's API, its membership of a cluster, and the plugins that its roles select. */
export async function runNode(
  booted: Booted,
  { directories, state }: { directories: Directories; state: NodeState },
  builtIn: readonly Plugin[],
): Promise<void> {
  const { machine, supervisor, shutdown, network, esp } = booted;
  const { root } = supervisor;
  const clock = new Timekeeper(machine.wallClock, directories.node);
  await clock.recall(root);
  const store = new NodeStateStore(directories.node, state);
  const membership = new Membership(root.signal, store);
  const { id, keys, view, facts, credentials, connection } = membership;
  const registry = await assembleRegistry(root, builtIn, OUTSIDE_PLUGINS, [LocalNode, ControlPlaneHost]);
  const services = new Services();
  const { keyring } = booted.storage;
  const pluginStorage = await openPluginStorage(directories, keyring);
  const reconciler = new Reconciler(registry, services, pluginStorage);
  const self = new SelfReport(root.signal, {
    ...booted,
    id,
    network: network.status,
    membership,
    availableRoles: [...registry.roles.keys()].sort(),
    plugins: reconciler.states,
  });
  const routes = new Routes();
  const catalogue = new Catalogue();
  const archive = new LogArchive(directories.logs, booted.logs);
  const updater = createUpdater(booted, membership);
  reportFitness(booted, membership, reconciler.states);

  services.provide(root.signal, LocalNode, {
    id,
    keys,
    view,
    credentials,
    sandbox: machine.kind === "sandbox",
    status: self.status,
    facts: derive(root.signal, [facts], () => facts.get()?.node),
    curator: connection,
    metrics: catalogue,
    powerAction: shutdown.requested,
    skipsDrain: () => shutdown.skipsDrain,
    stageUpdate: (scope, turn, pieces) => updater.stageForRollout(scope, turn, pieces),
    serve: (scope, rpc, handlers) => routes.serve(scope, rpc, handlers),
    serveByTarget: (scope, rpc, handlers) => routes.serve(scope, rpc, byTarget(rpc, id, membership, handlers)),
  });
  services.provide(root.signal, ControlPlaneHost, {
    roles: registry.roles,
    clock,
    settingFault: (key, value) => settingFault(registry.plugins, key, value),
    use: (service) => services.use(service),
    announce: (scope, controlPlane) => membership.announce(scope, controlPlane),
    founding: () => foundingOf(store),
  });

  if (keyring) {
    const wishes = derive(root.signal, [store.current, pluginStorage.started, membership.unlockKey], () => {
      const needsLocal = registry.plugins.some(
        ({ name, unlocksLocally }) => unlocksLocally && pluginStorage.unretired().has(name),
      );
      return diskWishes(id, store.current.get(), needsLocal, membership.unlockKey.get());
    });
    root.run("key-slots", (scope) => keepKeySlots(scope, keyring, wishes));
  }
  root.run(ROLE_SCOPE, (scope) => reconciler.run(scope, facts));
  shutdown.stopPluginsWith(() => reconciler.shutDown(root.signal));
  const { status, report } = self;
  root.run("membership", (scope) => membership.run(scope, { status, report, setHosts: network.setHosts }));
  const parameters = (): NodeParameters | undefined => store.current.get().parameters ?? undefined;
  runApi(booted, {
    id,
    routes,
    self,
    updater,
    membership,
    insight: { archive, catalogue, roles: registry.roles, dataDirectory: directories.node },
    parameters,
    provisional: () => provisionalIdentity(keys, parameters()),
  });
  routes.serve(root, ClockRpc, { getTime: () => clock.reading() });
  const voters = derive(root.signal, [view], () => membersIn(id, view.get()), isDeepStrictEqual);
  root.run("clock", (scope) => clock.run(scope, membership, voters));
  root.run("roster", (scope) => rememberRoster(scope, esp, view));
  root.run("log-archive", (scope) => archive.run(scope));
  const trials = new NetworkTrials(network, settingsIn(root.signal, store, keyring));
  root.run("network-trial", (scope) => {
    routes.serve(scope, NodeNetworkRpc, byTarget(NodeNetworkRpc, id, membership, networkService(trials)));
    return trials.run(scope);
  });
  root.run("redirection", (scope) => serveRedirection(scope, routes, store, connection));
  root.run("disk", (scope) => keepDiskSpace(scope, directories));
  routes.serve(root, DataRpc, byTarget(DataRpc, id, membership, dataHandlers(directories)));
  root.run("cluster-ca", async (scope) => {
    scope.healthy();
    await rememberCa(esp, (await until(scope.signal, credentials, (current) => current)).caCertificate);
    scope.done();
  });

  booted.show(self.summary());
  store.current.subscribe(root.signal, () => booted.show(self.summary()));
  connection.confirmed.subscribe(root.signal, (confirmed) => confirmed && booted.reached("cluster reached"));
}
