// Lays a disk out as a system disk. The partition table is written last, so that until then the disk does not boot, and
// its partitions are reached through mappings.
import { randomUUID } from "node:crypto";
import { mkdir } from "node:fs/promises";
import { ESP, type Partition } from "../../lib/formats/disk-layout.ts";
import { espFormat, partitionScript } from "../../lib/formats/disk-setup.ts";
import type { Disk } from "../../proto/generated/index.ts";
import type { Machine } from "../machine/machine.ts";
import { execute } from "../runtime/processes.ts";
import type { Scope } from "../runtime/scope.ts";
import { Esp } from "../storage/esp.ts";
import { SFDISK } from "../storage/partition-table.ts";
import { dmsetup, unshareDevice } from "../storage/shared-device.ts";
import { rereadPartitions } from "./erasing.ts";

/** Runs `work` with a device that has this device-mapper table. */
export async function withMapping<T>(
  scope: Scope,
  table: string,
  work: (device: string) => Promise<T>,
  flags: string[] = [],
): Promise<T> {
  const name = `cairn-${randomUUID()}`;
  await dmsetup(scope, ["create", name, ...flags], table);
  return work(`/dev/mapper/${name}`).finally(() => unshareDevice(scope, name));
}

export function withPartition<T>(
  scope: Scope,
  { path }: Disk,
  { startBytes, sizeBytes }: Pick<Partition, "startBytes" | "sizeBytes">,
  work: (device: string) => Promise<T>,
): Promise<T> {
  return withMapping(scope, `0 ${sizeBytes / 512} linear ${path} ${startBytes / 512}`, work);
}

/** Makes the ESP's file system, and has `fill` put files into it. */
export function createEsp(
  scope: Scope,
  machine: Machine,
  disk: Disk,
  fill: (top: string) => Promise<unknown>,
): Promise<unknown> {
  return withPartition(scope, disk, ESP, async (path) => {
    await execute(scope, "mkfs.fat", [...espFormat(disk.sectorSize), "-I", path]);
    const top = "/run/cairn/new-esp";
    await mkdir(top, { recursive: true });
    await new Esp(top, { scope, machine, path }).use("write", fill);
    // Linux reads the whole disk through another cache than the mapping's.
    await execute(scope, "blockdev", ["--flushbufs", path, disk.path]);
  });
}

export async function writeTable(
  scope: Scope,
  disk: Disk,
  attributes: readonly number[],
  dataBytes: number,
): Promise<void> {
  const input = partitionScript({ sectorBytes: disk.sectorSize, attributes, dataBytes, guidOf: () => randomUUID() });
  await execute(scope, "sfdisk", [...SFDISK, disk.path], { input });
  await rereadPartitions(scope, disk.path);
}
