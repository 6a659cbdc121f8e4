import { MAX_NICS, portName } from "../record/address-plan.ts";
import type { Accelerator, DiskBus, Hardware, MachineRecord } from "../record/record.ts";

export const QEMU = "qemu-system-x86_64";

/** Names within a machine's directory. QEMU runs there, so no path needs quoting or can be too long for a socket. */
export const FILES = {
  disk: "disk.raw",
  diskSocket: "disk.sock",
  extraDisk: (index: number): string => `extra-${index}.raw`,
  medium: "medium.iso",
  seed: "seed.iso",
  agentSocket: "agent.sock",
  variables: "uefi-variables.fd",
  parameters: "parameters",
  parametersVolume: "parameters.raw",
  tpmState: "tpm",
  tpmSocket: "tpm.sock",
} as const;

const EMULATION = [
  // Before 8.1, QEMU's emulator threads can run stale code while the kernel patches itself, and the guest panics.
  ["-accel", "tcg,thread=single"],
  // These features are slow to emulate: a fifth level of page tables, byte-wise copying, and more checks on access.
  ["-cpu", "max,la57=off,erms=off,fsrm=off,smap=off,pku=off,mpx=off"],
].flat();

/** The boot stub adds these to the kernel's command line, which is then no longer the one that was signed. */
function firmwareArguments({ secureBoot, kernelArguments }: Hardware, accelerator: Accelerator): string[] {
  // An emulated processor does not speculate.
  const text = kernelArguments ?? (accelerator === "tcg" && !secureBoot ? "mitigations=off" : "");
  const value = `io.systemd.stub.kernel-cmdline-extra=${text.replaceAll(",", ",,")}`;
  return text ? ["-smbios", `type=11,value=${value}`] : [];
}

/** A board with firmware and a serial console on standard output, and nothing else. */
export function bareMachine(accelerator: Accelerator, code: string, variables: string, secureBoot = false): string[] {
  return [
    ["-nodefaults", "-no-user-config", "-display", "none"],
    ["-machine", `q35,smm=${secureBoot ? "on" : "off"},sata=off,usb=off,vmport=off`],
    // Only the firmware, in system management mode, may then write the variables that hold its keys.
    secureBoot ? ["-global", "driver=cfi.pflash01,property=secure,value=on"] : [],
    accelerator === "kvm" ? ["-accel", "kvm", "-cpu", "host"] : EMULATION,
    ["-drive", `if=pflash,format=raw,readonly=on,file=${code}`],
    ["-drive", `if=pflash,format=raw,file=${variables}`],
    ["-chardev", "stdio,id=console,signal=off", "-serial", "chardev:console"],
    ["-boot", "menu=on,splash-time=0,strict=on"],
  ].flat();
}

/** The firmware tries the disks in their order, and the medium before or after them. */
const BOOT_INDEX = { earlyMedium: 0, disks: 1, lateMedium: 20 };
const mediumIndex = ({ mediumFirst }: Hardware): number =>
  mediumFirst ? BOOT_INDEX.earlyMedium : BOOT_INDEX.lateMedium;

function disk(id: string, file: string, bus: DiskBus | "cd", extra = ""): string[] {
  const isReadOnly = file.endsWith(".iso");
  const drive = ["-drive", `if=none,id=${id},format=raw,${isReadOnly ? "readonly=on" : "discard=unmap"},file=${file}`];
  const device = `id=${id}-disk,drive=${id},serial=${id}${extra}`;
  const behind = (controller: string, kind: string): string[] => [
    ...drive,
    "-device",
    `${controller},id=${id}-hba`,
    "-device",
    `${kind},bus=${id}-hba.0,${device}`,
  ];
  if (bus === "usb") return behind("qemu-xhci", "usb-storage");
  if (bus === "ahci" || bus === "cd") return behind("ahci", bus === "cd" ? "ide-cd" : "ide-hd");
  return [...drive, "-device", `${bus === "nvme" ? "nvme" : "virtio-blk-pci"},${device}`];
}

function disks({ hardware, parametersSource }: MachineRecord): string[] {
  const { sectorBytes, medium, seed, absentDisks = [] } = hardware;
  const sectors = sectorBytes ? `,logical_block_size=${sectorBytes},physical_block_size=${sectorBytes}` : "";
  const own = (id: string, file: string, bus: DiskBus, order: number | undefined): string[] =>
    absentDisks.includes(id)
      ? []
      : disk(id, file, bus, `${sectors}${order === undefined ? "" : `,bootindex=${BOOT_INDEX.disks + order}`}`);
  // An install may choose any disk.
  const extra = (first: boolean): string[] =>
    hardware.extraDisks.flatMap((spec, index) =>
      Boolean(spec.first) === first
        ? own(`extra${index}`, FILES.extraDisk(index), spec.bus ?? "virtio", medium && index + 1)
        : [],
    );
  return [
    ...extra(true),
    ...own("boot", hardware.servedDisk ? `nbd:unix:${FILES.diskSocket}` : FILES.disk, hardware.diskBus, 0),
    ...extra(false),
    ...(parametersSource === "volume" ? disk("parameters", FILES.parametersVolume, "virtio") : []),
    ...(medium && medium !== "network"
      ? disk("medium", FILES.medium, medium, `,bootindex=${mediumIndex(hardware)}`)
      : []),
    ...(seed ? disk("seed", FILES.seed, "cd") : []),
  ];
}

/** A NIC's two halves, in the form that the monitor takes. The firmware boots from e1000e only through its option ROM. */
export function nicParts(
  machine: MachineRecord,
  index: number,
  mac: string,
): Record<"backend" | "device", Record<string, string>> {
  const [id, { hardware }] = [`net${index}`, machine];
  const boots = hardware.medium === "network" && index === 0;
  return {
    backend: { type: "tap", id, ifname: portName(machine.number, index), script: "no", downscript: "no" },
    device: {
      driver: hardware.nicModel,
      netdev: id,
      mac,
      bus: `slot${index}`,
      ...(boots && { bootindex: `${mediumIndex(hardware)}` }),
      ...(!(boots && hardware.nicModel === "e1000e") && { romfile: "" }),
    },
  };
}

/** Each NIC has a PCIe slot, filled or not, so that it has the same name hot-plugged as at the next boot. */
function network(machine: MachineRecord): string[] {
  const options = (parts: Record<string, string>): string =>
    Object.entries(parts)
      .map((entry) => entry.join("="))
      .join(",");
  return Array.from({ length: MAX_NICS }, (_, index) => {
    const slot = ["-device", `pcie-root-port,id=slot${index},chassis=${index + 1}`];
    const nic = machine.nics[index];
    if (!nic) return slot;
    const { backend, device } = nicParts(machine, index, nic.mac);
    return [...slot, "-netdev", options(backend), "-device", options(device)];
  }).flat();
}

/** The machine starts stopped, with its monitor on descriptor 4. */
export function qemuArguments(machine: MachineRecord, accelerator: Accelerator, firmwareCode: string): string[] {
  const { memoryMiB, cpus, tpm, clock, guestAgent } = machine.hardware;
  const tpmDevice = [
    ["-chardev", `socket,id=swtpm,path=${FILES.tpmSocket}`],
    ["-tpmdev", "emulator,id=tpm,chardev=swtpm", "-device", "tpm-crb,tpmdev=tpm"],
  ].flat();
  const agentChannel = [
    ["-chardev", `socket,id=agent,path=${FILES.agentSocket},server=on,wait=off`, "-device", "virtio-serial-pci"],
    ["-device", "virtserialport,chardev=agent,name=org.qemu.guest_agent.0"],
  ].flat();
  return [
    bareMachine(accelerator, firmwareCode, FILES.variables, machine.hardware.secureBoot),
    firmwareArguments(machine.hardware, accelerator),
    ["-name", machine.name, "-m", `${memoryMiB}`, "-smp", `${cpus}`, "-S"],
    ["-chardev", "socket,id=monitor,fd=4", "-mon", "chardev=monitor,mode=control"],
    clock ? ["-rtc", `base=${clock}`] : [],
    network(machine),
    ["-device", "virtio-rng-pci"],
    ["-device", "i6300esb", "-action", "watchdog=reset"],
    disks(machine),
    tpm ? tpmDevice : [],
    guestAgent ? agentChannel : [],
    machine.parametersSource === "fw_cfg" ? ["-fw_cfg", `name=opt/dev.cairn/parameters,file=${FILES.parameters}`] : [],
  ].flat();
}
