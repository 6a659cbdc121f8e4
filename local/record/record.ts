// The stored record of a local cluster. machine-plan.ts and address-plan.ts decide a new machine's entry in it.

import { join } from "node:path";
import { readIfPresent, writeAtomically } from "../../lib/files/files.ts";
import { stateDirectory } from "../../lib/files/user-directories.ts";
import { excerpt } from "../../lib/text/text.ts";

export type DriverName = "qemu" | "sandbox";
export type Accelerator = "kvm" | "tcg";
export type DiskBus = "virtio" | "nvme" | "ahci" | "usb";
export type Medium = "cd" | "usb" | "network";
export type NicModel = "virtio-net-pci" | "e1000e";
export type ParametersSource = "fw_cfg" | "esp" | "volume";

export interface Nic {
  mac: string;
  /** What the fabric's DHCP server gives this MAC. */
  address: string;
}

export interface ExtraDisk {
  /** The size of a blank disk, or the size to which `copyOf` is grown. */
  sizeMiB?: number;
  /** A raw or qcow2 image to start from. */
  copyOf?: string;
  bus?: DiskBus;
  /** Attaches the disk ahead of the boot disk, so that the kernel meets it first. */
  first?: boolean;
}

/** What a QEMU machine is made of. A sandbox has no hardware of its own. */
export interface Hardware {
  memoryMiB: number;
  cpus: number;
  diskMiB: number;
  diskBus: DiskBus;
  /** If true, QEMU reaches the boot disk by NBD, at a socket beside its file. Whoever added the machine serves it. */
  servedDisk?: boolean;
  extraDisks: ExtraDisk[];
  /** The logical sectors of all its disks. Absent: 512. */
  sectorBytes?: number | undefined;
  /** With this, its own disk is blank at first, and it boots from the medium while no disk does. */
  medium?: Medium | undefined;
  /** Puts the medium ahead of the disks in the boot order. */
  mediumFirst?: boolean;
  /** The serials of disks that have been taken out: "boot", "extra0" and so on. */
  absentDisks?: string[];
  /** The path of an ISO, which it gets a copy of in a further CD drive, as a hypervisor gives cloud-init's data. */
  seed?: string | undefined;
  /** Gives it the channel of QEMU's guest agent, at a socket in its directory. */
  guestAgent?: boolean;
  nicModel: NicModel;
  tpm: boolean;
  /** Gives it firmware that has Secure Boot and protects its keys, of which it has none at first. */
  secureBoot?: boolean;
  /** What its firmware adds to the kernel's command line. Absent: what speeds emulation up, unless it has Secure Boot. */
  kernelArguments?: string;
  /** What the hardware clock shows at each power-on, in UTC: 1970-01-01T00:00:00, say. Absent: the host's time. */
  clock?: string | undefined;
}

export interface MachineRecord {
  name: string;
  number: number;
  nics: [Nic, ...Nic[]];
  /** What `node network set` has given it, or is trying. Its forwarded ports lead to these too. */
  staticAddresses?: string[];
  /** From a port of the machine to the loopback port that leads to it. */
  ports: Record<number, number>;
  hardware: Hardware;
  parametersSource?: ParametersSource;
  isolated: boolean;
  nodeId?: string;
  hostname?: string;
}

export interface DhcpSettings {
  enabled: boolean;
  /** At least 120, which is dnsmasq's own floor. */
  leaseSeconds: number;
  /** When clients are told to renew (T1); half the lease by default. It may be as short as 3. */
  renewSeconds?: number;
}

/** All that is needed to bring a cluster back. Once it exists, only the cluster's daemon writes it. */
export interface ClusterRecord {
  format: 1;
  name: string;
  /** Tells apart, in the host's cgroups, clusters of one name under different state directories. */
  id: string;
  driver: DriverName;
  accelerator: Accelerator;
  offline: boolean;
  /** Whether a new machine has a TPM, unless its spec says otherwise. */
  tpm: boolean;
  /** Likewise, whether its firmware has Secure Boot. */
  secureBoot?: boolean;
  dhcp: DhcpSettings;
  machines: MachineRecord[];
}

const MAX_NAME_LENGTH = 32;

export function isClusterName(name: string): boolean {
  return name.length <= MAX_NAME_LENGTH && /^[a-z0-9][a-z0-9-]*$/.test(name);
}

export const clustersDirectory = (): string => join(stateDirectory(), "clusters");

/** Where a cluster lives. Throws for a name that is not valid, so no name can lead elsewhere. */
export function clusterDirectory(name: string): string {
  if (!isClusterName(name)) {
    throw new Error(
      `"${excerpt(name)}" cannot name a local cluster: use 1 to ${MAX_NAME_LENGTH} lower-case letters, digits and ` +
        "hyphens, starting with a letter or digit.",
    );
  }
  return join(clustersDirectory(), name);
}

export const machineDirectory = (cluster: string, machine: string): string => join(cluster, "machines", machine);

export async function readRecord(directory: string): Promise<ClusterRecord> {
  const path = join(directory, "cluster.json");
  const unusable = (cause: string): Error =>
    new Error(`${path} ${cause}. Remove the cluster with "cairnctl local down" and create it again.`);
  const bytes = await readIfPresent(path);
  if (!bytes) throw unusable("is missing: the cluster is still being created, or its creation was cut off");
  let record: Partial<ClusterRecord> | null;
  try {
    record = JSON.parse(bytes.toString());
  } catch {
    throw unusable("is damaged");
  }
  if (record?.format !== 1 || !Array.isArray(record.machines)) throw unusable("is not in format 1");
  return record as ClusterRecord;
}

export function writeRecord(directory: string, record: ClusterRecord): Promise<void> {
  return writeAtomically(join(directory, "cluster.json"), `${JSON.stringify(record, null, 2)}\n`);
}
