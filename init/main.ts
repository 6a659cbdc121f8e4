// PID 1. This is the boot sequence, from top to bottom. Each step starts work that goes on under the supervisor.
import { builtInPlugins, builtInSettings, leftOutPluginFor } from "../plugins/list.ts";
import { BootConsole } from "./boot/console.ts";
import { FatalErrors } from "./boot/fatal-errors.ts";
import { startNetwork } from "./boot/network.ts";
import { detectMachine } from "./machine/detect.ts";
import type { Machine } from "./machine/machine.ts";
import { createNodeState, loadNodeState, nodeIdOf } from "./membership/node-state.ts";
import { EventJournal } from "./observability/events/journal.ts";
import { LogTree } from "./runtime/log-tree.ts";
import { Supervisor } from "./runtime/supervisor.ts";
import { until } from "./runtime/value.ts";
import { ownShutdown } from "./shutdown/own-shutdown.ts";
import { Shutdown } from "./shutdown/shutdown.ts";
import { recordShutdownWarnings } from "./shutdown/warning-events.ts";
import { diskOf } from "./storage/disk.ts";
import { awaitsOperator, Storage } from "./storage/storage.ts";
import { reportFitness, superviseBoot } from "./update/trial-boot.ts";

async function main(machine: Machine): Promise<void> {
  const logs = new LogTree();
  const supervisor = new Supervisor({ logs });
  const screen = new BootConsole(machine, supervisor, logs);
  screen.reached("init started");
  process.on("unhandledRejection", (error) => supervisor.stray(error));
  process.on("uncaughtException", (error) => supervisor.stray(error));
  const [{ root }, { terminal }] = [supervisor, screen];
  const disk = diskOf(root, machine);
  const { esp } = disk;
  const shutdown = new Shutdown({ machine, supervisor, terminal, logs });
  const events = new EventJournal(root);
  const goDown = ownShutdown(shutdown, events);
  recordShutdownWarnings(root.signal, shutdown.workloads.progress, events);
  const fatalErrors = new FatalErrors({ esp, logs, terminal, shutdown });

  try {
    await machine.prepare();
    const ownsProcess = (pid: number): boolean => supervisor.ownsProcess(pid);
    root.run("machine", machine.duties({ logs, ownsProcess, onPowerRequest: goDown }));
    screen.reached("machine ready");

    const storage = new Storage(disk, { load: loadNodeState, create: createNodeState }, builtInSettings);
    const { progress } = storage;
    root.run("storage", (scope) => storage.run(scope));
    root.run("fatal-errors", (scope) => fatalErrors.recall(scope, events));
    const { slots, signed, examine } = superviseBoot({ machine, supervisor, logs, shutdown, goDown, disk });
    screen.start(progress);
    const { network, settings } = await startNetwork(root, machine, progress, screen);

    // The rest of the code is loaded only now, while the storage and the network come up.
    const node = await import("./node/node.ts");
    const onReady = (): void => screen.reached("API ready");
    const prover = node.proverOf(machine, disk.measuredBoot);
    const api = new node.NodeApi({
      tpmFingerprint: prover?.fingerprint,
      machine,
      supervisor,
      logs,
      shutdown,
      events,
      storage,
      disk,
      esp,
      network,
      slots,
      signed,
      onReady,
    });
    if (awaitsOperator(progress.get())) {
      await disk.measuredBoot?.close(root);
      await (await import("./boot/maintenance.ts")).runMaintenance(
        root,
        { machine, storage, esp, goDown },
        api,
        screen,
      );
    }
    await (await import("./boot/locked-node.ts")).runWhileLocked(root, { progress, esp, network, prover }, api, screen);
    const opened = await until(
      root.signal,
      progress,
      (now) => (now.phase === "ready" || now.phase === "damaged") && now,
    );
    if (opened.phase === "damaged") {
      return (await import("./boot/damaged-node.ts")).runDamagedNode(opened.parameters, esp, api, screen);
    }
    await disk.measuredBoot?.close(root);
    const [{ directories, state }, { keyring }] = [opened, storage];
    machine.setHostname(settings.get().hostname);
    await (await import("./host/host.ts")).runHost(root, machine, directories, nodeIdOf(state));
    screen.reached("storage ready");

    const builtIn = { plugins: await builtInPlugins(), leftOutPluginFor };
    const clock = await node.recallClock(root, machine, directories);
    const membership = node.openMembership(root, directories, state);
    const plugins = await node.NodePlugins.assemble(root, machine, directories, keyring, builtIn);
    const [{ registry }, directory] = [plugins, directories.node];
    const trials = await node.SettingsTrials.open(root, { membership, registry, supervisor, shutdown, directory });
    const served = api.prepareForNode(membership, plugins, trials, directories);
    const boot = slots && node.bootControl(machine, disk, slots, { shutdown, goDown });
    reportFitness(examine, supervisor, membership, plugins.states);
    node.provideLocalNode(root, plugins, membership, served, { shutdown, network, machine, logs, trials, boot });
    node.provideControlPlaneHost(root, plugins, membership, clock);
    if (keyring) node.runKeySlots(root, keyring, membership, plugins);
    plugins.run(root, trials.values.facts, shutdown);
    node.runMembership(root, membership, served.self, { machine, network, prover });
    served.start();

    node.runClock(root, served.routes, membership, clock);
    node.runDiskUpkeep(root, served, membership, directories);
    node.runSystemDisks(root, machine, disk, plugins.reports, served);
    node.runNetworkTrials(root, { routes: served.routes, events }, membership, network, keyring);
    node.runSettingsTrials(root, served.routes, membership, trials);
    node.runKeyReports(root, served, membership, plugins.reports, keyring);
    node.runEspCopies(root, esp, membership);
    root.run("events", (scope) => events.run(scope, directories.node, membership.connection));
    root.run("redirection", (scope) => node.serveRedirection(scope, served.routes, membership));
    root.run("memory", (scope) => node.trimMemory(scope, machine, membership));
    screen.follow(served.self, membership);
  } catch (error) {
    if (shutdown.requested.get() === undefined) await fatalErrors.fail(error);
  }
}

void main(detectMachine());
