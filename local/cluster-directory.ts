import { randomBytes } from "node:crypto";
import { mkdir, readdir, rm } from "node:fs/promises";
import { dirname, join } from "node:path";
import { hasCode } from "../lib/text/errors.ts";
import { ensureDaemon } from "./daemon/daemon-client.ts";
import { seizeLock } from "./daemon/daemon-lock.ts";
import { chooseAccelerator } from "./drivers/accelerator.ts";
import { removeCgroups } from "./drivers/cgroups.ts";
import { importImage, requireSignedImage } from "./drivers/qemu-disks.ts";
import { importRoot, type Root } from "./drivers/sandbox.ts";
import { canAccess, run } from "./host/programs.ts";
import { checkHost } from "./host-needs.ts";
import { clusterDirectory, type DriverName, machineDirectory, writeRecord } from "./record/record.ts";

export interface ClusterOptions {
  name: string;
  driver: DriverName;
  /** Leaves out the uplink, so that nothing leaves the fabric. */
  offline?: boolean;
  /** For qemu: a raw or qcow2 disk image. The cluster keeps a copy. */
  image?: string;
  /** For qemu: false leaves out the TPM. Under emulation, measuring the boot into it takes a quarter of the time. */
  tpm?: boolean;
  /** For qemu: its machines' firmware has Secure Boot, and enrols the keys of a signed image. */
  secureBoot?: boolean;
  /** For sandbox. The cluster keeps a copy. */
  root?: Root;
  signal?: AbortSignal;
}

export async function namesIn(directory: string): Promise<string[]> {
  try {
    const entries = await readdir(directory, { withFileTypes: true });
    return entries.filter((entry) => entry.isDirectory()).map(({ name }) => name);
  } catch (error) {
    if (hasCode(error, "ENOENT")) return [];
    throw error;
  }
}

/** Makes a cluster without machines and starts its fabric. If that fails or is aborted, nothing remains. */
export async function createCluster({
  name,
  driver,
  offline = false,
  image,
  tpm = true,
  secureBoot = false,
  root,
  signal,
}: ClusterOptions): Promise<void> {
  const directory = clusterDirectory(name);
  await checkHost(driver, offline);
  signal?.throwIfAborted();
  await mkdir(dirname(directory), { recursive: true, mode: 0o700 });
  await mkdir(directory, { mode: 0o700 }).catch((error) => {
    if (!hasCode(error, "EEXIST")) throw error;
    throw new Error(
      `A local cluster named ${name} exists. Choose another --name, or remove it with "cairnctl local down --name ${name}".`,
    );
  });
  try {
    if (driver === "qemu" && image !== undefined) await importImage(image, directory, signal);
    else if (driver === "sandbox" && root) await importRoot(root, directory, signal);
    else throw new Error(`The ${driver} driver needs ${driver === "qemu" ? "a disk image" : "a root file system"}.`);
    if (secureBoot) await requireSignedImage(directory);
    await writeRecord(directory, {
      format: 1,
      name,
      id: randomBytes(6).toString("hex"),
      driver,
      accelerator: driver === "qemu" ? await chooseAccelerator(signal) : "tcg",
      offline,
      tpm,
      ...(secureBoot && { secureBoot }),
      dhcp: { enabled: true, leaseSeconds: 3600 },
      machines: [],
    });
    await ensureDaemon(directory);
    signal?.throwIfAborted();
  } catch (error) {
    await destroyCluster(directory);
    signal?.throwIfAborted();
    throw error;
  }
}

/** Removes all there is of a cluster. It reads no record, so it also works on a damaged or half-made one. */
export async function destroyCluster(directory: string): Promise<void> {
  if (!(await canAccess(directory))) return;
  const lock = await seizeLock(directory);
  try {
    for (const name of await namesIn(join(directory, "machines")))
      await removeCgroups(machineDirectory(directory, name));
    // The record goes first, so that a daemon that starts just now fails before it runs anything.
    await rm(join(directory, "cluster.json"), { force: true });
    await run(["rm", "-rf", "--one-file-system", "--", directory]);
  } finally {
    await lock.close();
  }
}
