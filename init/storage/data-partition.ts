import { readFile } from "node:fs/promises";
import { DATA, NEVER_FORMATTED_BIT } from "../../lib/formats/disk-layout.ts";
import { messageOf } from "../../lib/text/errors.ts";
import type { Machine } from "../machine/machine.ts";
import { execute } from "../runtime/processes.ts";
import type { Scope } from "../runtime/scope.ts";
import type { DataVolume } from "./data-volume.ts";
import { Encryption } from "./encryption/encryption.ts";
import { readAt } from "./limited-read.ts";
import { hasAttribute, partitionDevice, readPartitionTable } from "./partition-table.ts";
import { shareDevice, unshareDevice } from "./shared-device.ts";

const SHARED_NAME = "data-shared";

/** The GPT attribute that asks the next boot to wipe the partition. It can be set however damaged the content is. */
const WIPE_REQUESTED_BIT = 49;

/** The most that the copy of the partition table takes at the end of a disk. */
const BACKUP_TABLE_BYTES = 20 * 1024;
const SUPERBLOCK = { at: 1024, bytes: 1024, magic: 56, state: 58, incompatible: 96 };
const [EXT4_MAGIC, STATE_CLEAN, NEEDS_RECOVERY] = [0xef53, 1, 4];
/**
 * The journal and the inode tables are not zeroed. That is slow through the cipher, and needless because under a new
 * key they hold noise.
 */
const UNZEROED = { mkfs: ["-E", "lazy_journal_init=1,nodiscard"], mount: ",noinit_itable" };
/** The disk is in use, so the kernel cannot reread the whole table. Nothing inside a partition may be touched. */
const SFDISK = ["--quiet", "--no-reread", "--no-tell-kernel", "--wipe=never", "--wipe-partitions=never"];

function judgeSuperblock(superblock: Buffer): "clean" | "needs-check" | "not-ext4" {
  if (superblock.readUInt16LE(SUPERBLOCK.magic) !== EXT4_MAGIC) return "not-ext4";
  const wasCutOff = (superblock.readUInt32LE(SUPERBLOCK.incompatible) & NEEDS_RECOVERY) !== 0;
  return wasCutOff || superblock.readUInt16LE(SUPERBLOCK.state) !== STATE_CLEAN ? "needs-check" : "clean";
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
  const encryption = new Encryption(machine, device);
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

    protectionFor: (parameters) => encryption.protectionFor(parameters),
    unlock: (scope, report) => encryption.open(scope, report),
    keyring: () => encryption.keyring,

    // The never-formatted bit is cleared last and nothing is stored before that, so a power cut at any step leaves a
    // blank partition.
    async format(scope, parameters) {
      await unshareDevice(scope, SHARED_NAME);
      const [start, end] = await Promise.all([
        sysfsNumber(`${partitionDevice(bootDisk, DATA.number)}/start`),
        sysfsNumber("size"),
      ]);
      // The size is in whole mebibytes, because the cipher's sectors must fill the partition.
      const mebibytes = Math.floor((512 * (end - start) - BACKUP_TABLE_BYTES) / 2 ** 20);
      await execute(scope, "sfdisk", [...SFDISK, "-N", number, disk], { input: `, ${mebibytes}MiB\n` });
      await execute(scope, "partx", ["--update", "--nr", number, disk]);
      await encryption.prepare(scope, parameters);
      const flags = ["-q", "-F", "-T", "default", "-m", "1", ...(encryption.keyring ? UNZEROED.mkfs : [])];
      await execute(scope, "mkfs.ext4", [...flags, "-L", DATA.name, encryption.content]);
      await setAttribute(scope, undefined);
      scope.log.info(`formatted ${device}, of ${(mebibytes / 1024).toFixed(1)} GiB`);
    },

    async mount(scope) {
      if (mounted) return;
      const { content: source, keyring } = encryption;
      const verdict = judgeSuperblock(await readAt(source, SUPERBLOCK.at, SUPERBLOCK.bytes));
      if (verdict === "not-ext4") throw new Error(`${device} has been in use but has no ext4 superblock`);
      if (verdict === "needs-check") {
        scope.log.warn(`${device} was not unmounted cleanly; checking it`);
        // With -p, e2fsck makes only the repairs that lose nothing. Statuses 1 and 2 mean that it made some.
        const { stdout } = await execute(scope, "e2fsck", ["-p", source], { accept: [0, 1, 2] });
        for (const line of stdout.trim().split("\n")) scope.log.info("%s", line);
      }
      const options = `errors=remount-ro${keyring ? UNZEROED.mount : ""}`;
      if (!keyring) await machine.loadModules(scope, ["dm-mod", "ext4"]);
      const shared = await shareDevice(scope, SHARED_NAME, source);
      await machine.mount({ source: shared, target: mountPoint, type: "ext4", flags: ["noatime"], options });
      mounted = true;
    },

    async requestWipe(scope) {
      await setAttribute(scope, WIPE_REQUESTED_BIT);
      // The keys are destroyed now, because the machine may never boot again. If it does, the wipe makes up for a
      // failure here.
      await encryption.keyring?.destroy(scope).catch((error: unknown) => scope.log.warn(messageOf(error)));
    },

    async wipe(scope) {
      // The keys are overwritten before the discard, because a write could not reach them afterwards.
      await encryption.wipe();
      // Statuses 1 and 2 are accepted because not every disk can discard.
      await execute(scope, "blkdiscard", ["--force", device], { accept: [0, 1, 2] });
      await setAttribute(scope, NEVER_FORMATTED_BIT);
    },
  };
}
