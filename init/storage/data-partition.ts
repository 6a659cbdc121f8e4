import { open, readFile } from "node:fs/promises";
import { DATA, NEVER_FORMATTED_BIT } from "../../lib/disk-layout.ts";
import type { Machine } from "../machine/machine.ts";
import { execute } from "../runtime/processes.ts";
import type { Scope } from "../runtime/scope.ts";
import type { DataVolume } from "./data-volume.ts";
import { readAt } from "./limited-read.ts";
import { hasAttribute, partitionDevice, readPartitionTable } from "./partition-table.ts";

/** The GPT attribute that asks the next boot to wipe the partition. It can be set however damaged the content is. */
export const WIPE_REQUESTED_BIT = 49;

const SUPERBLOCK = { at: 1024, bytes: 1024, magic: 56, state: 58, incompatible: 96 };
const [EXT4_MAGIC, STATE_CLEAN, NEEDS_RECOVERY] = [0xef53, 1, 4];
const WIPED_BYTES = 4 * 1024 * 1024;
/** The disk is in use, so the kernel cannot reread the whole table; and nothing inside a partition may be touched. */
const SFDISK = ["--quiet", "--no-reread", "--no-tell-kernel", "--wipe=never", "--wipe-partitions=never"];

export function judgeSuperblock(superblock: Buffer): "clean" | "needs-check" | "not-ext4" {
  if (superblock.readUInt16LE(SUPERBLOCK.magic) !== EXT4_MAGIC) return "not-ext4";
  const wasCutOff = (superblock.readUInt32LE(SUPERBLOCK.incompatible) & NEEDS_RECOVERY) !== 0;
  return wasCutOff || superblock.readUInt16LE(SUPERBLOCK.state) !== STATE_CLEAN ? "needs-check" : "clean";
}

async function zeroStart(device: string): Promise<void> {
  const file = await open(device, "r+");
  try {
    await file.writeFile(Buffer.alloc(WIPED_BYTES));
    await file.sync();
  } finally {
    await file.close();
  }
}

/** The data partition of the boot disk. No other disk is ever looked at, whatever its labels say. */
export function dataPartition(machine: Machine, bootDisk: string, mountPoint: string): DataVolume {
  const disk = `/dev/${bootDisk}`;
  const device = partitionDevice(disk, DATA.number);
  const number = String(DATA.number);
  const sysfsNumber = async (name: string): Promise<number> =>
    Number(await readFile(`/sys/block/${bootDisk}/${name}`, "utf8"));
  const setAttribute = (scope: Scope, bit: number | undefined): Promise<unknown> =>
    execute(scope, "sfdisk", [...SFDISK, "--part-attrs", disk, number, bit === undefined ? "" : `GUID:${bit}`]);
  let mounted = false;

  return {
    async inspect() {
      const [sectorBytes, size] = await Promise.all([sysfsNumber("queue/logical_block_size"), sysfsNumber("size")]);
      // Sysfs counts in units of 512 bytes whatever the disk's sector is.
      const table = await readPartitionTable(disk, { sectorBytes, sectors: (size * 512) / sectorBytes });
      const entry = table.find((partition) => partition.number === DATA.number);
      if (entry?.name !== DATA.name) throw new Error(`${disk} has no partition ${number} named ${DATA.name}`);
      if (hasAttribute(entry, WIPE_REQUESTED_BIT)) return "wipe-requested";
      return hasAttribute(entry, NEVER_FORMATTED_BIT) ? "blank" : "in-use";
    },

    // The bit is cleared last, and nothing is stored before that: a cut at any step leaves a blank partition.
    async format(scope) {
      await execute(scope, "sfdisk", [...SFDISK, "-N", number, disk], { input: ", +\n" });
      await execute(scope, "partx", ["--update", "--nr", number, disk]);
      await execute(scope, "mkfs.ext4", ["-q", "-F", "-T", "default", "-m", "1", "-L", DATA.name, device]);
      await setAttribute(scope, undefined);
      const bytes = 512 * (await sysfsNumber(`${partitionDevice(bootDisk, DATA.number)}/size`));
      scope.log.info(`formatted ${device}, of ${(bytes / 2 ** 30).toFixed(1)} GiB`);
    },

    async mount(scope) {
      if (mounted) return;
      const verdict = judgeSuperblock(await readAt(device, SUPERBLOCK.at, SUPERBLOCK.bytes));
      if (verdict === "not-ext4") throw new Error(`${device} has been in use but has no ext4 superblock`);
      if (verdict === "needs-check") {
        scope.log.warn(`${device} was not unmounted cleanly; checking it`);
        // With -p it makes only the repairs that lose nothing; statuses 1 and 2 say that it made some.
        const { stdout } = await execute(scope, "e2fsck", ["-p", device], { accept: [0, 1, 2] });
        for (const line of stdout.trim().split("\n")) scope.log.info("%s", line);
      }
      const flags = ["noatime"] as const;
      await machine.mount({ source: device, target: mountPoint, type: "ext4", flags, options: "errors=remount-ro" });
      mounted = true;
    },

    async requestWipe(scope) {
      await setAttribute(scope, WIPE_REQUESTED_BIT);
    },

    async wipe(scope) {
      // Not every disk can discard, which statuses 1 and 2 say.
      await execute(scope, "blkdiscard", ["--force", device], { accept: [0, 1, 2] });
      await zeroStart(device);
      await setAttribute(scope, NEVER_FORMATTED_BIT);
    },
  };
}
