// A reservation is a file that only keeps blocks of its disk for a volume. The volume's device is a table over those
// blocks, so its writes and syncs go straight to the disk. The file itself always reads as zeros, and its blocks hold
// whatever was there before, so it is used only for a file system, which shows no block that it has not written.
import { existsSync } from "node:fs";
import { readdir, stat } from "node:fs/promises";
import { execute, type Scope } from "cairn-os/plugin";
import { sysfsOf } from "cairn-os/plugin/files";

export const RESERVATION = ".extents";
export const SECTOR_BYTES = 512;

/** In sectors. */
export interface Extent {
  readonly start: number;
  readonly physical: number;
  length: number;
}

export const isReservation = (image: string): boolean => image.endsWith(RESERVATION);

/** Reads the output of `filefrag -e -b512`, and joins neighbours. Throws unless they cover the file exactly. */
export function parseExtents(listing: string, sectors: number): Extent[] {
  const extents: Extent[] = [];
  let end = 0;
  for (const match of listing.matchAll(/^ *\d+: +(\d+)\.\. *\d+: +(\d+)\.\. *\d+: +(\d+):(.*)$/gm)) {
    const [start, physical, length] = match.slice(1, 4).map(Number) as [number, number, number];
    if (start !== end) break;
    const [flag] = /unknown_loc|delalloc|encoded|encrypted|not_aligned|inline|shared/.exec(match[4] ?? "") ?? [];
    if (flag) throw new Error(`its extent at sector ${start} cannot be mapped, because it is ${flag}`);
    const last = extents.at(-1);
    if (last && last.physical + last.length === physical) last.length += length;
    else extents.push({ start, physical, length });
    end += length;
  }
  if (end !== sectors) throw new Error(`only the first ${end} of its ${sectors} sectors are reserved`);
  return extents;
}

/** Blocks that are freed while they are mapped would be written by two owners, so the kernel is told to keep them. */
export async function setImmutable(scope: Scope, image: string, isImmutable: boolean): Promise<void> {
  if (isReservation(image) && existsSync(image)) await execute(scope, "chattr", [isImmutable ? "+i" : "-i", image]);
}

/** The device-mapper table of a reservation, whose file system is mounted through `shareDevice`. */
export async function tableOf(scope: Scope, image: string): Promise<string> {
  await setImmutable(scope, image, true);
  const { dev, size } = await stat(image, { bigint: true });
  const [disk] = await readdir(`${sysfsOf(dev)}/slaves`);
  // The option -s syncs first, so that a power cut cannot undo the reservation of a block that has been written.
  const { stdout } = await execute(scope, "filefrag", ["-s", "-e", `-b${SECTOR_BYTES}`, image]);
  return parseExtents(stdout, Number(size) / SECTOR_BYTES)
    .map(({ start, length, physical }) => `${start} ${length} linear /dev/${disk} ${physical}\n`)
    .join("");
}
