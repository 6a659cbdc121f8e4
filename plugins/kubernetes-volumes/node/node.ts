// A worker's part. copies.ts keeps the volumes, in the areas that pools.ts opens. csi.ts gives them to pods through
// mounting.ts, handlers.ts answers the leader and operators, and transfers.ts moves content in and out.
// Losing the worker's role deletes no volume: only the leader's word does.
import { mkdir } from "node:fs/promises";
import { join } from "node:path";
import { isDeepStrictEqual } from "node:util";
import {
  derive,
  execute,
  poll,
  protectData,
  repeat,
  type Scope,
  type StartContext,
  withDeadline,
} from "cairn-os/plugin";
import type { PrivilegedNode } from "cairn-os/plugin/control-plane";
import { NodeVolumesRpc, VolumeDataRpc } from "cairn-os/plugin/messages";
import { messageOf } from "cairn-os/plugin/text";
import { WORKER_ROLE } from "../../kubernetes-names/api.ts";
import { LOCAL_POOL } from "../names.ts";
import settings from "../settings.ts";
import { type Area, dataReserve } from "./areas.ts";
import { Copies } from "./copies.ts";
import { runDriver } from "./csi.ts";
import { mountPointsOf } from "./devices.ts";
import { dataHandlers, leaderCallHandlers } from "./handlers.ts";
import { MappedDevices } from "./mapped-devices.ts";
import { Pools } from "./pools.ts";
import { keepReporting } from "./reports.ts";
import { SandboxDevices } from "./sandbox-devices.ts";
import { Transfers } from "./transfers.ts";

const SWEEP_MS = 5000;
const PODS_GONE_MS = 90_000;

type Context = StartContext<unknown> & { readonly node: PrivilegedNode };

/** Removes the deleted copies that nothing uses any more. Resolves to whether none is left. */
async function sweep(scope: Scope, copies: Copies): Promise<boolean> {
  const due = () => copies.all().filter(({ record }) => record.deleted && copies.areas.has(record.disk));
  for (const copy of due()) {
    await copy.mutex
      .run(() => copies.settle(copy))
      .catch((error) => scope.log.warn("cannot remove %s yet: %s", copy.id, messageOf(error)));
  }
  return due().length === 0;
}

/** An attached image would keep the data partition from being unmounted. The pods have been stopped by now. */
async function detachAll(scope: Scope, copies: Copies, transfers: Transfers): Promise<void> {
  const open = copies.all().filter(({ record }) => copies.areas.has(record.disk));
  // The kubelet keeps a loop device of its own on each block volume.
  if (open.some(({ record }) => record.block)) await execute(scope, "losetup", ["--detach-all"]);
  for (const copy of open) {
    const image = copies.imageOf(copy);
    await transfers.recover(copy).catch((error) => scope.log.warn("%s", messageOf(error)));
    const points = (await mountPointsOf(await copies.devices.find(image))).reverse();
    if (points.length > 0) await execute(scope, "umount", ["--no-canonicalize", ...points], { accept: [0, 32, 64] });
    if (!(await copies.devices.detach(image))) scope.log.warn("the volume of %s is still in use", copy.record.claim);
  }
}

export async function runVolumes(scope: Scope, { node, directories, onDrain }: Context): Promise<void> {
  const devices = node.sandbox ? new SandboxDevices(scope) : new MappedDevices(scope);
  const copies = new Copies(scope, devices, join(directories.persistent, "records"));
  const transfers = new Transfers(copies, join(directories.runtime, "mounts"));
  const adopt = async (area: Area): Promise<void> => {
    await mkdir(area.directory, { recursive: true, mode: 0o700 });
    copies.areas.set(area.disk, area);
    for (const copy of copies.all().filter(({ record }) => record.disk === area.disk)) {
      await copy.mutex.run(() => transfers.recover(copy));
    }
  };
  await protectData(directories, 'it belongs to persistent volumes; see "cairnctl volume list" and delete a claim');
  await copies.load();
  const directory = join(directories.persistent, "images");
  await adopt({ pool: LOCAL_POOL, disk: "", directory, reserve: dataReserve(node.sandbox) });
  const pools = new Pools({ node, copies, directories, adopt });
  const current = derive(
    scope.signal,
    [node.view],
    () => settings.read(node.view.get()?.configuration),
    isDeepStrictEqual,
  );

  node.serve(scope, NodeVolumesRpc, leaderCallHandlers(node, copies, transfers));
  node.serveByTarget(scope, VolumeDataRpc, dataHandlers(copies, transfers));
  const keeper = scope.run("pools", (own) => pools.run(own, current));
  scope.run("driver", (own) => runDriver(own, node, copies));
  scope.run("reports", (own) => keepReporting(own, node, copies, pools));
  scope.run("deletions", (own) => {
    own.healthy();
    return repeat(own.signal, SWEEP_MS, () => sweep(own, copies));
  });
  onDrain(async (own) => {
    if (node.powerAction.get()) return node.sandbox ? undefined : detachAll(own, copies, transfers);
    if (node.facts.get()?.roles.has(WORKER_ROLE)) return;
    await withDeadline(own.signal, PODS_GONE_MS, "the pods of deleted volumes to stop", (signal) =>
      poll(signal, 500, () => sweep(own, copies)),
    );
    await keeper.stop();
    await pools.release(own);
  });
}
