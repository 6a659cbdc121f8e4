import { DATA, MIRRORED_BIT, NEVER_FORMATTED_BIT, WIPE_REQUESTED_BIT } from "../../lib/formats/disk-layout.ts";
import { attributesText } from "../../lib/formats/disk-setup.ts";
import { messageOf } from "../../lib/text/errors.ts";
import type { Machine } from "../machine/machine.ts";
import { execute } from "../runtime/processes.ts";
import type { Scope } from "../runtime/scope.ts";
import type { DataVolume } from "./data-volume.ts";
import { Encryption } from "./encryption/encryption.ts";
import type { MeasuredBoot } from "./encryption/measured-boot.ts";
import type { Esp } from "./esp.ts";
import { readAt } from "./limited-read.ts";
import { ARRAY, ARRAY_DEVICE, mdadm } from "./mirror/array.ts";
import {
  bytesOf,
  dataEntryOf,
  hasAttribute,
  partitionDevice,
  partitionsOf,
  roomForData,
  SFDISK,
} from "./partition-table.ts";
import { growSharedDevice, shareDevice, unshareDevice } from "./shared-device.ts";

const SHARED_NAME = "data-shared";

const MIB = 2 ** 20;
/** This is more than the headers of the array and the cipher take, and what ext4 leaves over at its end. */
const LEAST_GAIN_BYTES = 64 * MIB;
const SUPERBLOCK = {
  at: 1024,
  bytes: 1024,
  blocks: 4,
  blockSize: 24,
  magic: 56,
  state: 58,
  incompatible: 96,
  blocksHigh: 336,
};
const [EXT4_MAGIC, STATE_CLEAN, NEEDS_RECOVERY] = [0xef53, 1, 4];
/**
 * The journal and the inode tables are not zeroed. That is slow through the cipher, and needless because under a new
 * key they hold noise.
 */
const UNZEROED = { mkfs: ["-E", "lazy_journal_init=1,nodiscard"], mount: ",noinit_itable" };

function judgeSuperblock(superblock: Buffer): "clean" | "needs-check" | "not-ext4" {
  if (superblock.readUInt16LE(SUPERBLOCK.magic) !== EXT4_MAGIC) return "not-ext4";
  const wasCutOff = (superblock.readUInt32LE(SUPERBLOCK.incompatible) & NEEDS_RECOVERY) !== 0;
  return wasCutOff || superblock.readUInt16LE(SUPERBLOCK.state) !== STATE_CLEAN ? "needs-check" : "clean";
}

function fileSystemBytes(superblock: Buffer): number {
  const blocks = superblock.readUInt32LE(SUPERBLOCK.blocks) + 2 ** 32 * superblock.readUInt32LE(SUPERBLOCK.blocksHigh);
  return blocks * (1024 << superblock.readUInt32LE(SUPERBLOCK.blockSize));
}

/** Extends a disk's data partition to its end, unless somebody has put a partition behind it. Gives its size. */
async function extendPartition(scope: Scope, disk: string, leastGain: number): Promise<number> {
  const [partition, number] = [partitionDevice(disk, DATA.number), `${DATA.number}`];
  const [room, present] = [roomForData(await bytesOf(disk)), await bytesOf(partition)];
  if (room - present < leastGain || (await partitionsOf(disk)).some((entry) => entry.number > DATA.number))
    return present;
  await execute(scope, "sfdisk", [...SFDISK, "-N", number, `/dev/${disk}`], { input: `, ${room / MIB}MiB\n` });
  await execute(scope, "partx", ["--update", "--nr", number, `/dev/${disk}`]);
  return room;
}

/**
 * The data partition of the boot disk, or the array that it forms with its mirror's. No other disk is ever used,
 * whatever its labels say.
 */
export function dataPartition(
  machine: Machine,
  bootDisk: string,
  esp: Esp,
  mountPoint: string,
  boot: MeasuredBoot,
): DataVolume {
  let device = partitionDevice(`/dev/${bootDisk}`, DATA.number);
  let encryption = new Encryption(machine, device, boot);
  let mirror: typeof import("./mirror/assembly.ts") | undefined;
  let [mounted, triedBytes] = [false, 0];
  const disks = async (): Promise<string[]> => (mirror ? mirror.wholeDisks() : [bootDisk]);
  const markDisk = (scope: Scope, disk: string, bit: number | undefined): Promise<unknown> => {
    const text = attributesText([bit ?? [], mirror ? MIRRORED_BIT : []].flat());
    return execute(scope, "sfdisk", [...SFDISK, "--part-attrs", `/dev/${disk}`, `${DATA.number}`, text]);
  };
  const setAttribute = async (scope: Scope, bit: number | undefined): Promise<void> => {
    for (const disk of await disks()) await markDisk(scope, disk, bit);
  };

  return {
    async inspect(scope) {
      const own = await dataEntryOf(bootDisk);
      if (hasAttribute(own, MIRRORED_BIT) && !mirror) {
        const assembly = await import("./mirror/assembly.ts");
        await assembly.assemble(scope, machine, bootDisk, esp);
        [mirror, device, encryption] = [assembly, ARRAY_DEVICE, new Encryption(machine, ARRAY_DEVICE, boot)];
      }
      const entries = mirror ? await Promise.all((await disks()).map(dataEntryOf)) : [own];
      if (entries.some((entry) => hasAttribute(entry, WIPE_REQUESTED_BIT))) return "wipe-requested";
      const unformatted = entries.filter((entry) => hasAttribute(entry, NEVER_FORMATTED_BIT)).length;
      if (unformatted === 0) return "in-use";
      if (unformatted === entries.length) return "blank";
      // The power failed between two disks' marks. The other disk, booted alone, must not be formatted later.
      await setAttribute(scope, undefined);
      return "in-use";
    },

    isMirrored: () => mirror !== undefined,
    protectionFor: (parameters) => encryption.protectionFor(parameters),
    unlock: (scope, report) => encryption.open(scope, report),
    keyring: () => encryption.keyring,

    // The never-formatted bit is cleared last and nothing is stored before that, so a power cut at any step leaves a
    // blank partition.
    async format(scope, parameters) {
      await unshareDevice(scope, SHARED_NAME);
      const bytes = mirror ? await bytesOf(ARRAY) : await extendPartition(scope, bootDisk, MIB);
      await encryption.prepare(scope, parameters);
      const flags = ["-q", "-F", "-T", "default", "-m", "1", ...(encryption.keyring ? UNZEROED.mkfs : [])];
      await execute(scope, "mkfs.ext4", [...flags, "-L", DATA.name, encryption.content]);
      await setAttribute(scope, undefined);
      scope.log.info(`formatted ${device}, of ${(bytes / 2 ** 30).toFixed(1)} GiB`);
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

    // Each layer is extended to the one below it, so a power cut between two is made up for at the next boot.
    async grow(scope) {
      const whole = await disks();
      // An array that grew on one disk could leave the other too small to return.
      if (mirror && whole.length < 2) return;
      const sizes = await Promise.all(whole.map((disk) => extendPartition(scope, disk, LEAST_GAIN_BYTES)));
      const [bytes, shared] = [Math.min(...sizes), `/dev/mapper/${SHARED_NAME}`];
      if (bytes === triedBytes) return;
      triedBytes = bytes;
      if (bytes - fileSystemBytes(await readAt(shared, SUPERBLOCK.at, SUPERBLOCK.bytes)) < LEAST_GAIN_BYTES) return;
      if (mirror) await mdadm(scope, ["--grow", ARRAY_DEVICE, "--size=max", "--assume-clean"]);
      await encryption.keyring?.grow(scope);
      await growSharedDevice(scope, SHARED_NAME, encryption.content);
      await execute(scope, "resize2fs", [shared]);
      scope.log.info(`extended ${device} to ${(bytes / 2 ** 30).toFixed(1)} GiB`);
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
