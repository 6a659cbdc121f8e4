const MIB = 1024 * 1024;

export const SECTOR_BYTES = 512;

export interface Partition {
  /** Its number in the GPT, from 1. */
  readonly number: number;
  /** Its name in the GPT. */
  readonly name: string;
  /** Its GPT type GUID. */
  readonly type: string;
  readonly startBytes: number;
  readonly sizeBytes: number;
}

/** The ESP has room for both slots' kernels, and for a third while it is being written. */
export const ESP: Partition = {
  number: 1,
  name: "cairn-esp",
  type: "C12A7328-F81F-11D2-BA4B-00A0C93EC93B",
  startBytes: MIB,
  sizeBytes: 256 * MIB,
};

// The partition types are Cairn's own, so that another system that sees the disk does not mount them by itself.
const SLOT_TYPE = "6B1E5C0A-93D4-4F27-8A61-CA1A0D5107A1";
const DATA_TYPE = "6B1E5C0A-93D4-4F27-8A61-CA1A0D5DA7A0";

function after(previous: Partition, name: string, type: string, sizeBytes: number): Partition {
  return { number: previous.number + 1, name, type, startBytes: previous.startBytes + previous.sizeBytes, sizeBytes };
}

/** A slot can never grow on an installed disk, so it has room for a root with Kubernetes and a hash tree. */
export const SLOT_A = after(ESP, "cairn-slot-a", SLOT_TYPE, 1024 * MIB);
export const SLOT_B = after(SLOT_A, "cairn-slot-b", SLOT_TYPE, SLOT_A.sizeBytes);
/** The data partition as the image ships it. The first boot grows it to the end of the disk. */
export const DATA = after(SLOT_B, "cairn-data", DATA_TYPE, 256 * MIB);

export const PARTITIONS: readonly Partition[] = [ESP, SLOT_A, SLOT_B, DATA];

/** The partitions, and a last MiB for the backup GPT. */
export const IMAGE_BYTES = DATA.startBytes + DATA.sizeBytes + MIB;

/** The GPT attribute that marks the data partition as never formatted. Init clears it once it has formatted. */
export const NEVER_FORMATTED_BIT = 48;

/** The attribute that asks the next boot to wipe the partition. It can be set however damaged the content is. */
export const WIPE_REQUESTED_BIT = 49;
/** The attribute that marks the data partition as a member of a RAID 1 array. */
export const MIRRORED_BIT = 50;

export const ESP_LABEL = "CAIRNESP";
/** Where node parameters lie, relative to the top of the ESP. */
export const ESP_PARAMETERS_PATH = "cairn/parameters.yaml";
