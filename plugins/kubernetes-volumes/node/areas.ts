// An area is a directory of images on one file system: the data partition's, or a pool disk's.
import { stat, statfs } from "node:fs/promises";
import { MIB } from "../names.ts";

export interface Area {
  readonly pool: string;
  /** The UUID of its pool disk. Empty for the data partition. */
  readonly disk: string;
  readonly directory: string;
  /** How much of the file system volumes leave free. */
  reserve(totalBytes: number): number;
}

export interface Space {
  readonly totalBytes: number;
  /** What further volumes may take. */
  readonly freeBytes: number;
  /** What a snapshot may take: that, and a quarter of the reserve. */
  readonly scratchBytes: number;
}

/** The kubelet evicts pods when under 15% of the data partition is free. A sandbox's kubelet does not. */
export const dataReserve = (sandbox: boolean) => (totalBytes: number) => (sandbox ? 1024 * MIB : totalBytes / 5);
export const poolReserve = (totalBytes: number): number => Math.max(64 * MIB, totalBytes / 25);

/**
 * `sizes` has each image's size by its path. Space that one is owed and has not been given, as after a pod zeroed part
 * of it, is not free.
 */
export async function spaceOf(area: Area, sizes: ReadonlyMap<string, number>): Promise<Space> {
  const { blocks, bavail, bsize } = await statfs(area.directory);
  let owed = 0;
  for (const [image, size] of sizes) {
    const allocated = await stat(image).catch(() => undefined);
    owed += Math.max(0, size - (allocated?.blocks ?? 0) * 512);
  }
  const reserve = area.reserve(blocks * bsize);
  const beyond = (kept: number): number => Math.max(0, Math.floor((bavail * bsize - owed - kept) / MIB) * MIB);
  return { totalBytes: blocks * bsize, freeBytes: beyond(reserve), scratchBytes: beyond(reserve * 0.75) };
}
