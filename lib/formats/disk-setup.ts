// What the image builder and a node's installer both need in order to lay a disk out.
import { DATA, ESP_LABEL, PARTITIONS } from "./disk-layout.ts";

export const SECTOR_SIZES = [512, 4096] as const;
/** The image, and enough beyond it for the data partition to be of use. A "4 GB" device passes. */
export const MIN_DISK_BYTES = 3.5 * 2 ** 30;

export const BOOT_LOADER_PATH = "EFI/BOOT/BOOTX64.EFI";
export const LOADER_CONFIGURATION = { path: "loader/loader.conf", text: "timeout 0\neditor no\nauto-entries no\n" };

/** systemd-boot enrols these files of the ESP in firmware that is in setup mode, if its configuration says so. */
export const ENROLMENT_DIRECTORY = "loader/keys/auto";
export const ENROLMENT_FILES = ["db.auth", "KEK.auth", "PK.auth"] as const;
export const ENROLLING_CONFIGURATION = `${LOADER_CONFIGURATION.text}secure-boot-enroll force\n`;
/** A signed image's root has this directory, with the files that its ESP needs, by their paths there. */
export const SIGNED_ESP_DIRECTORY = "usr/lib/cairn-secure-boot";
/** They are written in this order, so that no key is enrolled before the boot loader is signed. */
export const SIGNED_ESP_FILES = [
  BOOT_LOADER_PATH,
  ...ENROLMENT_FILES.map((name) => `${ENROLMENT_DIRECTORY}/${name}`),
  LOADER_CONFIGURATION.path,
];

/** Where the ESP keeps the signature of further kernel arguments, by the value that they give PCR 12. */
export const ARGUMENTS_SIGNATURE_DIRECTORY = "cairn/arguments";
export const argumentsSignaturePath = (pcr: Uint8Array): string =>
  `${ARGUMENTS_SIGNATURE_DIRECTORY}/${Buffer.from(pcr).toString("hex")}`;

/** The files of an installation medium. image/initramfs.sh names them too. */
export const MEDIUM = { system: "cairn/system", kernel: "cairn/kernel.efi" } as const;

export interface TableOptions {
  readonly sectorBytes: number;
  /** The data partition's. */
  readonly attributes: readonly number[];
  readonly dataBytes?: number;
  /** Gives the GUID of a partition by its name, or of the disk for "". */
  guidOf(name: string): string;
}

export const attributesText = (bits: readonly number[]): string => (bits.length > 0 ? `GUID:${bits.join(",")}` : "");

/** The layout as sfdisk reads it. */
export function partitionScript({ sectorBytes, attributes, dataBytes = DATA.sizeBytes, guidOf }: TableOptions): string {
  const lines = PARTITIONS.map((partition) => {
    const { name, type, startBytes } = partition;
    const size = partition === DATA ? dataBytes : partition.sizeBytes;
    const marks = partition === DATA ? `, attrs="${attributesText(attributes)}"` : "";
    return `start=${startBytes / sectorBytes}, size=${size / sectorBytes}, type=${type}, uuid=${guidOf(name)}, name=${name}${marks}`;
  });
  return `label: gpt\nlabel-id: ${guidOf("")}\n${lines.join("\n")}\n`;
}

/**
 * mkfs.fat's options for the ESP. 2 KiB is the largest cluster with which a partition of its size is still FAT32, so
 * with larger sectors it is FAT16.
 */
export function espFormat(sectorBytes: number): string[] {
  const kind = sectorBytes === 512 ? ["-F", "32", "-s", "4"] : ["-F", "16", "-s", "2"];
  return [...kind, "-S", `${sectorBytes}`, "-n", ESP_LABEL];
}

export const VERITY_BLOCK_BYTES = 4096;
const HASHES_PER_BLOCK = 64;

/** The root file system and its hash tree, as a kernel's command line names them. Undefined if it names none. */
export function systemNamedBy(commandLine: string): { blocks: number; rootHash: string; bytes: number } | undefined {
  const [, digits, rootHash] = /\bcairn\.verity=(\d{1,9}):([0-9a-f]{128})\b/.exec(commandLine) ?? [];
  if (!rootHash) return undefined;
  const blocks = Number(digits);
  let total = blocks;
  for (let level = blocks; level > 1; total += level) level = Math.ceil(level / HASHES_PER_BLOCK);
  return { blocks, rootHash, bytes: total * VERITY_BLOCK_BYTES };
}
