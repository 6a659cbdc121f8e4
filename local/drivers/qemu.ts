import { readdir, rm } from "node:fs/promises";
import { join } from "node:path";
import type { Duplex } from "node:stream";
import type { Fabric } from "../fabric/fabric.ts";
import { appendToLog } from "../host/bounded-log.ts";
import { poll } from "../host/polling.ts";
import { type Argv, canAccess, run, type Service } from "../host/programs.ts";
import { portName } from "../record/address-plan.ts";
import { type Accelerator, type MachineRecord, machineDirectory } from "../record/record.ts";
import { consolePath, type Driver, type PoweredMachine } from "./driver.ts";
import { requireFirmware } from "./firmware.ts";
import { FILES, nicParts, QEMU, qemuArguments } from "./qemu-arguments.ts";
import { createDisks, writeParameters } from "./qemu-disks.ts";
import { QemuMonitor } from "./qemu-monitor.ts";

/** Machines that boot the real disk image, under UEFI firmware and with a TPM. */
export function qemuDriver(fabric: Fabric, cluster: string, accelerator: Accelerator): Driver {
  const home = (machine: MachineRecord): string => machineDirectory(cluster, machine.name);
  return {
    parameterSources: ["fw_cfg", "esp", "volume"],
    create: (machine) => createDisks(cluster, home(machine), machine.hardware),
    writeParameters: (machine, source, bytes) => writeParameters(home(machine), source, bytes),
    powerOn: (machine) => powerOn(fabric, machine, home(machine), accelerator),
  };
}

async function startTpm(fabric: Fabric, directory: string): Promise<Service> {
  const socket = join(directory, FILES.tpmSocket);
  await rm(socket, { force: true });
  if ((await readdir(join(directory, FILES.tpmState))).length === 0) {
    // The firmware hashes the kernel once for each bank, and swtpm's default is four.
    await run(
      ["swtpm_setup", "--tpm2", "--config", "/dev/null", "--pcr-banks", "sha256", "--tpmstate", FILES.tpmState],
      { cwd: directory },
    );
  }
  const state = ["--tpmstate", `dir=${FILES.tpmState}`];
  const argv: Argv = ["swtpm", "socket", "--tpm2", ...state, "--ctrl", `type=unixio,path=${FILES.tpmSocket}`];
  const tpm = fabric.start("swtpm", argv, directory);
  try {
    await tpm.whileRunning(poll("swtpm to listen", 30_000, () => canAccess(socket)));
    return tpm;
  } catch (error) {
    await tpm.kill();
    throw error;
  }
}

async function powerOn(
  fabric: Fabric,
  machine: MachineRecord,
  directory: string,
  accelerator: Accelerator,
): Promise<PoweredMachine> {
  const { code } = await requireFirmware(machine.hardware.secureBoot);
  const tpm = machine.hardware.tpm ? await startTpm(fabric, directory) : undefined;
  const qemu = fabric.start("QEMU", [QEMU, ...qemuArguments(machine, accelerator, code)], directory);
  for (const output of [qemu.child.stdout, qemu.child.stderr]) {
    output?.on("data", (chunk) => appendToLog(consolePath(directory), chunk));
  }
  const monitor = new QemuMonitor(qemu.child.stdio[4] as Duplex);
  const execute = (command: string, args?: object): Promise<void> => qemu.whileRunning(monitor.execute(command, args));
  const off = qemu.ended.then(() => tpm?.kill());

  const powered: PoweredMachine = {
    pid: qemu.child.pid,
    off,
    cutPower: () => qemu.kill().then(() => off),
    setPaused: (paused) => execute(paused ? "stop" : "cont"),
    pressPowerButton: () => execute("system_powerdown"),
    monitor: execute,
    async plugNic(index, { mac }): Promise<void> {
      const { backend, device } = nicParts(machine, index, mac);
      await execute("netdev_add", backend);
      await fabric.plug(portName(machine.number, index));
      await execute("device_add", device);
    },
  };
  try {
    await execute("qmp_capabilities");
    for (const index of machine.nics.keys()) await fabric.plug(portName(machine.number, index));
    await execute("cont");
    return powered;
  } catch (error) {
    await powered.cutPower();
    throw error;
  }
}
