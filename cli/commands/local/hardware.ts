// Turns the options of "local add" into a machine's hardware.
import { mkdtemp, readdir, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import type { MachineOptions } from "../../../local/cluster.ts";
import { run } from "../../../local/host/programs.ts";

const NOCLOUD_FILES = ["user-data", "meta-data", "network-config", "vendor-data"];
const MEDIA = { disk: undefined, iso: "cd", pxe: "network" } as const;

export interface HardwareFlags {
  /** In bytes. */
  disk?: number[];
  boot?: keyof typeof MEDIA;
  sectorSize?: string;
  nocloud?: string;
}

async function writeSeed(directory: string, file: string): Promise<void> {
  const names = await readdir(directory).catch((): string[] => []);
  const files = NOCLOUD_FILES.filter((name) => names.includes(name)).map(
    (name) => `${name}=${resolve(directory, name).replace(/[\\=]/g, "\\$&")}`,
  );
  if (files.length === 0) throw new Error(`${directory} is not a directory with any of ${NOCLOUD_FILES.join(", ")}.`);
  await run([
    "xorriso",
    "-as",
    "mkisofs",
    "-quiet",
    "-r",
    "-J",
    "-f",
    "-V",
    "cidata",
    "-o",
    file,
    "-graft-points",
    ...files,
  ]);
}

/** Only what the flags name is set, because a sandbox refuses all of it. */
export async function withHardware<T>(
  { disk, boot = "disk", sectorSize, nocloud }: HardwareFlags,
  add: (hardware: MachineOptions) => Promise<T>,
): Promise<T> {
  const scratch = await mkdtemp(join(tmpdir(), "cairn-seed-"));
  const [seed, medium] = [join(scratch, "seed.iso"), MEDIA[boot]];
  try {
    if (nocloud !== undefined) await writeSeed(nocloud, seed);
    return await add({
      ...(disk && { extraDisks: disk.map((bytes) => ({ sizeMiB: Math.ceil(bytes / 2 ** 20) })) }),
      ...(medium && { medium }),
      ...(sectorSize && { sectorBytes: Number(sectorSize) }),
      ...(nocloud !== undefined && { seed }),
    });
  } finally {
    await rm(scratch, { recursive: true });
  }
}
