// Puts the running medium's system on one disk, or on two as a mirror.
import { existsSync } from "node:fs";
import { mkdir, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { DATA, ESP_PARAMETERS_PATH, MIRRORED_BIT, NEVER_FORMATTED_BIT, SLOT_A } from "../../lib/formats/disk-layout.ts";
import { BOOT_LOADER_PATH, LOADER_CONFIGURATION, MEDIUM, SIGNED_ESP_DIRECTORY } from "../../lib/formats/disk-setup.ts";
import { ENTRY_DIRECTORY, entryName } from "../../lib/formats/slot-entries.ts";
import { messageOf } from "../../lib/text/errors.ts";
import type { Disk } from "../../proto/generated/index.ts";
import { preferDisks } from "../disks/boot-entries.ts";
import { checkUnused, eraseDisk } from "../disks/erasing.ts";
import { createEsp, withMapping, withPartition, writeTable } from "../disks/new-system-disk.ts";
import { rootTableOn } from "../disks/verified-root.ts";
import type { Machine } from "../machine/machine.ts";
import { execute } from "../runtime/processes.ts";
import type { Scope } from "../runtime/scope.ts";
import { MEDIUM_DIRECTORY } from "../storage/disk.ts";
import { createArray } from "../storage/mirror/array.ts";
import { roomForData } from "../storage/partition-table.ts";
import { RESET_PARAMETERS_PATH } from "../storage/sources/parameter-sources.ts";

const BOOT_LOADER = "/usr/lib/systemd/boot/efi/systemd-bootx64.efi";

export interface Installation {
  readonly machine: Machine;
  readonly disks: readonly Disk[];
  readonly parameters: Uint8Array;
  onStep(step: string): void;
}

async function fillEsp(scope: Scope, top: string, { machine: { version }, parameters }: Installation): Promise<void> {
  const kernel = join(ENTRY_DIRECTORY, entryName({ generation: 1, slot: "a", version, kind: "good" }));
  for (const path of [kernel, BOOT_LOADER_PATH, LOADER_CONFIGURATION.path, ESP_PARAMETERS_PATH])
    await mkdir(dirname(join(top, path)), { recursive: true });
  await execute(scope, "cp", [join(MEDIUM_DIRECTORY, MEDIUM.kernel), join(top, kernel)]);
  await execute(scope, "cp", [BOOT_LOADER, join(top, BOOT_LOADER_PATH)]);
  await writeFile(join(top, LOADER_CONFIGURATION.path), LOADER_CONFIGURATION.text);
  const signed = join("/", SIGNED_ESP_DIRECTORY);
  if (existsSync(signed)) await execute(scope, "cp", ["--recursive", `${signed}/.`, top]);
  await writeFile(join(top, RESET_PARAMETERS_PATH), parameters);
}

/** The slot is read back under dm-verity, which finds a fault of the medium as well as one of the disk. */
function writeSystem(scope: Scope, disk: Disk, { onStep }: Installation): Promise<void> {
  return withPartition(scope, disk, SLOT_A, async (slot) => {
    onStep(`Copying the system to ${disk.path}`);
    await execute(scope, "dd", [
      `if=${join(MEDIUM_DIRECTORY, MEDIUM.system)}`,
      `of=${slot}`,
      "bs=4M",
      "iflag=fullblock",
      "oflag=direct",
      "conv=fsync",
    ]);
    onStep(`Checking the system on ${disk.path}`);
    const table = (await rootTableOn(scope, slot)).replace(/ 1 panic_on_corruption$/, "");
    const read = (device: string) => execute(scope, "dd", [`if=${device}`, "of=/dev/null", "bs=4M", "iflag=direct"]);
    await withMapping(scope, table, read, ["--readonly"]).catch((error) => {
      throw new Error(
        `the system on ${disk.path} is not as it was built, so the medium or the disk is damaged: ${messageOf(error)}`,
      );
    });
  });
}

/** No disk has a partition table until all the rest is written, so it can be done again after a power cut. */
export async function install(scope: Scope, installation: Installation): Promise<void> {
  const { machine, disks, onStep } = installation;
  for (const disk of disks) await checkUnused(disk);
  for (const disk of disks) {
    onStep(`Erasing ${disk.path}`);
    await eraseDisk(scope, disk, true);
  }
  for (const disk of disks) {
    await writeSystem(scope, disk, installation);
    await createEsp(scope, machine, disk, (top) => fillEsp(scope, top, installation));
  }
  const data = { ...DATA, sizeBytes: Math.min(...disks.map(({ size }) => roomForData(size))) };
  const [first, second] = disks;
  if (first && second) {
    onStep("Making the mirror");
    await machine.loadModules(scope, ["raid1"]);
    await withPartition(scope, first, data, (a) =>
      withPartition(scope, second, data, (b) => createArray(scope, [a, b])),
    );
  }
  onStep("Writing the partitions");
  for (const disk of disks)
    await writeTable(scope, disk, [NEVER_FORMATTED_BIT, ...(second ? [MIRRORED_BIT] : [])], data.sizeBytes);
  const names = disks.map(({ name }) => name);
  await preferDisks(scope, machine, names, true).catch((error) =>
    onStep(`Put the disk first in the boot order yourself, because the firmware refused: ${messageOf(error)}`),
  );
}
