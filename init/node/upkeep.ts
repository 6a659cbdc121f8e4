// What a running node does for itself whatever its roles, each part with the RPCs that belong to it.
import { isDeepStrictEqual } from "node:util";
import { messageOf } from "../../lib/text/errors.ts";
import { ClockRpc, NodeNetworkRpc, NodeReportsRpc, NodeSettingsRpc } from "../../proto/generated/index.ts";
import { requireControlPlane } from "../api/admission.ts";
import { byTarget } from "../api/node-forwarding.ts";
import type { Routes } from "../api/routes.ts";
import { rememberCa } from "../api/server-identity.ts";
import { rememberRoster } from "../api/stored-roster.ts";
import type { Machine } from "../machine/machine.ts";
import { desiredKeysOf } from "../membership/desired-keys.ts";
import { reportKeys } from "../membership/key-proofs.ts";
import { membersIn } from "../membership/leader/contacts.ts";
import type { Membership } from "../membership/membership.ts";
import type { NetworkHandle } from "../network/network.ts";
import { NetworkTrials } from "../network/trial.ts";
import type { EventJournal } from "../observability/events/journal.ts";
import type { LogArchive } from "../observability/log-archive.ts";
import type { Reports } from "../registry/plugin-reports.ts";
import { keepHeapSmall } from "../runtime/heap.ts";
import { optimizeWhileBusy } from "../runtime/optimizer.ts";
import type { Scope } from "../runtime/scope.ts";
import { changes, derive, Notifier, until, watch } from "../runtime/value.ts";
import { TRIAL_RUNNABLE } from "../settings/judge.ts";
import type { SettingsTrials } from "../settings/settings-trials.ts";
import type { Directories } from "../storage/directories.ts";
import type { Disk } from "../storage/disk.ts";
import { keepDiskSpace } from "../storage/disk-space.ts";
import type { Keyring } from "../storage/encryption/keyring.ts";
import { keepKeySlots } from "../storage/encryption/slot-keeper.ts";
import type { Esp } from "../storage/esp.ts";
import { ClockSync } from "../time/clock-sync.ts";
import { DataRpc, dataHandlers } from "./handlers/data-usage.ts";
import { networkService, settingsIn } from "./handlers/network-service.ts";
import type { ServedNode } from "./node-api.ts";
import type { NodePlugins } from "./node-plugins.ts";

/** Sets a clock that is known to be wrong, before any certificate is judged by it. */
export async function recallClock(root: Scope, { wallClock }: Machine, directories: Directories): Promise<ClockSync> {
  const clock = new ClockSync(wallClock, directories.node);
  await clock.recall(root);
  return clock;
}

export function runClock(root: Scope, routes: Routes, membership: Membership, clock: ClockSync): void {
  const { id, view } = membership;
  routes.serve(root, ClockRpc, { getTime: () => clock.reading() });
  const voters = derive(root.signal, [view], () => membersIn(id, view.get()), isDeepStrictEqual);
  root.run("clock", (scope) => clock.run(scope, membership, voters));
}

export function runKeySlots(root: Scope, keyring: Keyring, membership: Membership, plugins: NodePlugins): void {
  const { id, store, unlockKey } = membership;
  const desired = derive(root.signal, [store.current, plugins.storage.started, unlockKey], () =>
    desiredKeysOf(id, store.current.get(), plugins.needsLocalUnlock(), unlockKey.get()),
  );
  root.run("key-slots", (scope) => keepKeySlots(scope, keyring, desired));
}

/** Tells the control plane which keys the node uses, and whether it still has the files of its former roles. */
export function runKeyReports(
  root: Scope,
  { routes, self }: Pick<ServedNode, "routes" | "self">,
  { store, view }: Membership,
  reports: Reports,
  keyring: Keyring | undefined,
): void {
  reportKeys(root, reports, store, keyring);
  routes.serve(root, NodeReportsRpc, {
    getReport(_, call) {
      requireControlPlane(call, view.get()?.directory);
      return self.report.get();
    },
  });
}

export function runDiskUpkeep(
  root: Scope,
  { routes, archive }: { routes: Routes; archive: LogArchive },
  membership: Membership,
  directories: Directories,
): void {
  root.run("log-archive", (scope) => archive.run(scope));
  root.run("disk", (scope) => keepDiskSpace(scope, directories));
  routes.serve(root, DataRpc, byTarget(DataRpc, membership.id, membership, dataHandlers(directories)));
}

/** Grows the data partition whenever its disk has, and keeps a mirror whole. */
export function runSystemDisks(
  root: Scope,
  machine: Machine,
  { data, esp, system }: Disk,
  reports: Reports,
  { rebuild }: Pick<ServedNode, "rebuild">,
): void {
  const { devices, bootSlot } = machine;
  if (!system || !bootSlot) return;
  const mirrorChanged = new Notifier();
  root.run("disk-growth", async (scope) => {
    scope.healthy();
    for await (const _ of changes(scope.signal, devices, mirrorChanged))
      await data
        .grow?.(scope)
        .catch(
          (error) => scope.signal.aborted || scope.log.warn("cannot extend the data partition: %s", messageOf(error)),
        );
  });
  if (!data.isMirrored?.()) return;
  root.run("mirror", async (scope) => {
    const keeper = new (await import("../disks/mirror/keeper.ts")).MirrorKeeper(machine, { esp, system }, bootSlot);
    reports.addWarning(scope, keeper.warning);
    keeper.warning.subscribe(scope.signal, () => mirrorChanged.notify());
    rebuild.set((disk, dryRun) => keeper.rebuild(scope, disk, dryRun));
    await keeper.run(scope);
  });
}

export function runNetworkTrials(
  root: Scope,
  { routes, events }: { routes: Routes; events: EventJournal },
  membership: Membership,
  network: NetworkHandle,
  keyring: Keyring | undefined,
): void {
  const trials = new NetworkTrials(network, settingsIn(root.signal, membership.store, keyring), events);
  root.run("network-trial", (scope) => {
    routes.serve(scope, NodeNetworkRpc, byTarget(NodeNetworkRpc, membership.id, membership, networkService(trials)));
    return trials.run(scope);
  });
}

export function runSettingsTrials(root: Scope, routes: Routes, { view }: Membership, trials: SettingsTrials): void {
  routes.serve(root, NodeSettingsRpc, {
    advanceTrial({ confirm }, call) {
      requireControlPlane(call, view.get()?.directory);
      trials.advance(confirm);
      return {};
    },
  });
  root.run(TRIAL_RUNNABLE, (scope) => trials.run(scope));
}

/** Keeps on the ESP what the node needs in order to know its users while its disk is locked or damaged. */
export function runEspCopies(root: Scope, esp: Esp, { view, credentials }: Membership): void {
  root.run("roster", (scope) => rememberRoster(scope, esp, view));
  root.run("cluster-ca", async (scope) => {
    scope.healthy();
    for await (const current of watch(scope.signal, credentials))
      if (current) await rememberCa(esp, current.caCertificate);
  });
}

/** Starts trimming only once the cluster has been reached, so that it does not slow the boot. */
export async function trimMemory(scope: Scope, { trimMalloc }: Machine, { connection }: Membership): Promise<void> {
  scope.healthy();
  await until(scope.signal, connection.confirmed, Boolean);
  await Promise.all([keepHeapSmall(scope, trimMalloc), optimizeWhileBusy(scope.signal)]);
}
