// The file that holds a volume, and the ext4 in it.
import { open, rm, statfs } from "node:fs/promises";
import { basename, dirname } from "node:path";
import { execute, type Scope } from "cairn-os/plugin";
import { syncDirectory } from "cairn-os/plugin/files";
import type { Devices } from "./devices.ts";
import { isReservation, setImmutable } from "./extents.ts";

/** e2fsck's statuses for a file system that is sound, or is so now. */
export const REPAIRED = [0, 1, 2];

export async function syncImage(image: string): Promise<void> {
  const file = await open(image);
  await file.sync().finally(() => file.close());
  await syncDirectory(dirname(image));
}

/** Reserves all of an image's space. What is reserved anew reads as zeros through the file, whatever the disk held. */
export async function reserve(scope: Scope, image: string, bytes: number): Promise<void> {
  await setImmutable(scope, image, false);
  await execute(scope, "fallocate", [`--length=${bytes}`, image]);
  await syncImage(image);
  await setImmutable(scope, image, true);
}

/** Lets an image be removed or renamed, which must not happen while it is attached. */
export async function release(scope: Scope, devices: Devices, image: string): Promise<void> {
  if (!(await devices.detach(image))) throw new Error(`${basename(image)} is still open somewhere`);
  await setImmutable(scope, image, false);
}

export async function removeImage(scope: Scope, devices: Devices, image: string): Promise<void> {
  await release(scope, devices, image);
  await rm(image, { force: true });
}

export async function makeImage(scope: Scope, devices: Devices, image: string, bytes: number): Promise<void> {
  await removeImage(scope, devices, image);
  await reserve(scope, image, bytes);
}

/**
 * Leaves the image attached. The layout is that of a large file system, because a small one may be grown. Nothing in it
 * frees reserved space.
 */
export async function formatImage(scope: Scope, devices: Devices, image: string): Promise<void> {
  const extended = isReservation(image) ? "nodiscard,lazy_itable_init=1" : "nodiscard,assume_storage_prezeroed=1";
  const layout = ["-T", "default", "-b", "4096", "-m", "0", "-E", extended];
  await execute(scope, "mkfs.ext4", ["-q", "-F", ...layout, await devices.attach(image)]);
}

export async function usageAt(path: string) {
  const { blocks, bfree, bavail, bsize, files, ffree } = await statfs(path);
  return {
    bytes: { total: blocks * bsize, used: (blocks - bfree) * bsize, available: bavail * bsize },
    inodes: { total: files, used: files - ffree, available: ffree },
  };
}

/** For an image that is attached as `source`, and not mounted. */
export async function usedBytesOf(scope: Scope, source: string): Promise<number> {
  const { stdout } = await execute(scope, "dumpe2fs", ["-h", source]);
  const value = (name: string): number => Number(new RegExp(`^${name}: +(\\d+)`, "m").exec(stdout)?.[1] ?? 0);
  return (value("Block count") - value("Free blocks") - value("Overhead clusters")) * value("Block size");
}
