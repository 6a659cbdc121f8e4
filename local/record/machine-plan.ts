import { checkAddress, MAX_MACHINES, MAX_NICS, plannedNic } from "./address-plan.ts";
import type { ClusterRecord, Hardware, MachineRecord, Nic } from "./record.ts";

/** What can be chosen about a new machine. The `Hardware` fields are for the qemu driver only. */
export interface MachineSpec extends Partial<Hardware> {
  /** Instead of the planned address: what DHCP gives the first NIC, and where the forwarded ports lead. */
  address?: string;
  /** NICs besides the first, all on the same bridge. */
  extraNics?: number;
}

const MAX_EXTRA_DISKS = 4;

function checkRange(what: string, value: number, least: number, most: number): void {
  if (!Number.isInteger(value) || value < least || value > most) {
    throw new Error(`A machine's ${what} must be a whole number from ${least} to ${most}, not ${value}.`);
  }
}

export function nextNic(machine: Pick<MachineRecord, "number"> & { nics: Nic[] }, cluster: ClusterRecord): Nic {
  checkRange("count of NICs", machine.nics.length + 1, 1, MAX_NICS);
  const nic = plannedNic(machine.number, machine.nics.length);
  checkAddress(nic, cluster.machines);
  return nic;
}

/** Decides everything about a cluster's next machine except its loopback ports. Throws if the spec is not valid. */
export function planMachine(cluster: ClusterRecord, { address, extraNics = 0, ...wished }: MachineSpec): MachineRecord {
  if (cluster.machines.length >= MAX_MACHINES) throw new Error(`A local cluster has at most ${MAX_MACHINES} machines.`);
  if (cluster.driver === "sandbox" && Object.keys(wished).length > 0) {
    throw new Error(`A sandbox has no hardware to choose (${Object.keys(wished).join(", ")}); use the qemu driver.`);
  }
  const hardware: Hardware = {
    memoryMiB: 4096,
    // Emulated processors share one thread, so a second one would add no speed.
    cpus: cluster.accelerator === "kvm" ? 2 : 1,
    diskMiB: 20 * 1024,
    diskBus: "virtio",
    extraDisks: [],
    nicModel: "virtio-net-pci",
    tpm: cluster.tpm,
    ...(cluster.secureBoot && { secureBoot: true }),
    ...wished,
  };
  checkRange("memory in MiB", hardware.memoryMiB, 256, 1 << 20);
  checkRange("count of CPUs", hardware.cpus, 1, 64);
  checkRange("disk size in MiB", hardware.diskMiB, 1, 1 << 20);
  checkRange("count of extra disks", hardware.extraDisks.length, 0, MAX_EXTRA_DISKS);
  for (const { sizeMiB = 1 } of hardware.extraDisks) checkRange("extra disk's size in MiB", sizeMiB, 1, 1 << 20);
  if (hardware.clock !== undefined && !/^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d$/.test(hardware.clock)) {
    throw new Error("A machine's clock must be of the form 1970-01-01T00:00:00.");
  }
  checkRange("count of extra NICs", extraNics, 0, MAX_NICS - 1);

  let number = 1;
  while (cluster.machines.some((machine) => machine.number === number)) number++;
  const first = { ...plannedNic(number, 0), ...(address !== undefined && { address }) };
  checkAddress(first, cluster.machines);
  const machine: MachineRecord = { name: `m${number}`, number, nics: [first], ports: {}, hardware, isolated: false };
  while (machine.nics.length <= extraNics) machine.nics.push(nextNic(machine, cluster));
  return machine;
}
