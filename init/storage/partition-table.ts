import { readFile } from "node:fs/promises";
import { crc32 } from "node:zlib";
import { DATA, SLOT_A, SLOT_B } from "../../lib/formats/disk-layout.ts";
import type { SlotName } from "../../lib/formats/slot-entries.ts";
import { readAt } from "./limited-read.ts";

const SIGNATURE = "EFI PART";
const HEADER = { size: 12, checksum: 16, entriesAt: 72, count: 80, entrySize: 84, entriesChecksum: 88, least: 92 };
const ENTRY = { attributes: 48, name: 56, least: 128 };
const MAX_TABLE_BYTES = 1024 * 1024;
/** The most that the copy of the partition table takes at the end of a disk. */
const BACKUP_TABLE_BYTES = 20 * 1024;
const MIB = 2 ** 20;

/** A disk may be in use, so the kernel cannot reread the whole table. Nothing inside a partition may be touched. */
export const SFDISK = ["--quiet", "--no-reread", "--no-tell-kernel", "--wipe=never", "--wipe-partitions=never"];

export interface PartitionEntry {
  readonly number: number;
  readonly name: string;
  readonly attributes: bigint;
}

export interface Geometry {
  readonly sectorBytes: number;
  readonly sectors: number;
}

/** One copy of the table, or undefined if it fails its checksums. */
async function readCopy(disk: string, sector: number, sectorBytes: number): Promise<PartitionEntry[] | undefined> {
  const header = await readAt(disk, sector * sectorBytes, sectorBytes);
  const size = header.readUInt32LE(HEADER.size);
  if (header.toString("latin1", 0, SIGNATURE.length) !== SIGNATURE || size < HEADER.least) return undefined;
  const checksum = header.readUInt32LE(HEADER.checksum);
  header.writeUInt32LE(0, HEADER.checksum);
  if (crc32(header.subarray(0, size)) !== checksum) return undefined;

  const [count, entrySize] = [header.readUInt32LE(HEADER.count), header.readUInt32LE(HEADER.entrySize)];
  if (entrySize < ENTRY.least || count * entrySize > MAX_TABLE_BYTES) return undefined;
  const table = await readAt(disk, Number(header.readBigUInt64LE(HEADER.entriesAt)) * sectorBytes, count * entrySize);
  if (crc32(table) !== header.readUInt32LE(HEADER.entriesChecksum)) return undefined;
  return Array.from({ length: count }, (_, index) => index * entrySize).flatMap((at, index) => {
    if (table.readUInt16LE(at + ENTRY.name) === 0) return [];
    const name = table.toString("utf16le", at + ENTRY.name, at + ENTRY.least).replace(/\0.*/s, "");
    return [{ number: index + 1, name, attributes: table.readBigUInt64LE(at + ENTRY.attributes) }];
  });
}

/**
 * The named partitions of a GPT, from the backup if a power cut tore the primary. Every boot needs this, so it is read
 * here rather than by a program; writing is left to sfdisk.
 */
export async function readPartitionTable(disk: string, { sectorBytes, sectors }: Geometry): Promise<PartitionEntry[]> {
  const entries = (await readCopy(disk, 1, sectorBytes)) ?? (await readCopy(disk, sectors - 1, sectorBytes));
  if (!entries) throw new Error(`both copies of the partition table of ${disk} are damaged`);
  return entries;
}

export function hasAttribute({ attributes }: PartitionEntry, bit: number): boolean {
  return ((attributes >> BigInt(bit)) & 1n) === 1n;
}

/** The kernel's name for a partition: vda4, but nvme0n1p4. */
export function partitionDevice(disk: string, number: number): string {
  return `${disk}${/\d$/.test(disk) ? "p" : ""}${number}`;
}

const sysfsNumber = async (name: string, attribute: string): Promise<number> =>
  Number(await readFile(`/sys/class/block/${name}/${attribute}`, "utf8"));

/** Of a disk or a partition, by the kernel's name. Sysfs counts in units of 512 bytes whatever the disk's sector is. */
export const bytesOf = async (name: string): Promise<number> => 512 * (await sysfsNumber(name, "size"));

/** The partitions of a disk, by the kernel's name for it. */
export async function partitionsOf(disk: string): Promise<PartitionEntry[]> {
  const [sectorBytes, bytes] = await Promise.all([sysfsNumber(disk, "queue/logical_block_size"), bytesOf(disk)]);
  return readPartitionTable(`/dev/${disk}`, { sectorBytes, sectors: bytes / sectorBytes });
}

/** Throws unless the disk is laid out as Cairn's. */
export async function dataEntryOf(disk: string): Promise<PartitionEntry> {
  const entry = (await partitionsOf(disk)).find(({ number }) => number === DATA.number);
  if (entry?.name !== DATA.name) throw new Error(`/dev/${disk} has no partition ${DATA.number} named ${DATA.name}`);
  return entry;
}

/** How large the data partition of a disk can be. It is whole mebibytes, because the cipher's sectors must fill it. */
export const roomForData = (diskBytes: number): number =>
  Math.floor((diskBytes - DATA.startBytes - BACKUP_TABLE_BYTES) / MIB) * MIB;

export const slotDevice = (disk: string, slot: SlotName): string =>
  partitionDevice(`/dev/${disk}`, (slot === "a" ? SLOT_A : SLOT_B).number);
