// What a person at a machine can do to its firmware and its disk, while it is off.
import { copyFile } from "node:fs/promises";
import { join } from "node:path";
import { putFileOnEsp } from "../../image/esp.ts";
import { LOADER_CONFIGURATION } from "../../lib/formats/disk-setup.ts";
import type { LocalCluster } from "../../local/cluster.ts";
import { requireFirmware } from "../../local/drivers/firmware.ts";
import { FILES } from "../../local/drivers/qemu-arguments.ts";
import { consoleText, waitForConsole } from "./machines.ts";

export const BOOT_MS = 10 * 60_000;
export const BOUND = { enforced: true, signed: true, keyBound: true };

export const diskOf = async (local: LocalCluster, name: string): Promise<string> =>
  join((await local.machine(name)).directory, FILES.disk);

export const variablesOf = async (local: LocalCluster, name: string): Promise<string> =>
  join((await local.machine(name)).directory, FILES.variables);

/** Gives the machine firmware that has Secure Boot, and no keys. */
export async function enterSetupMode(local: LocalCluster, name: string): Promise<void> {
  await local.rewire(name, { secureBoot: true, kernelArguments: "" });
  await copyFile((await requireFirmware(true)).variables, await variablesOf(local, name));
}

export async function configureLoader(local: LocalCluster, name: string, text: string): Promise<void> {
  await putFileOnEsp(await diskOf(local, name), LOADER_CONFIGURATION.path, text);
}

/** Deletes the firmware's keys, and keeps the boot loader from enrolling them again. */
export async function turnSecureBootOff(local: LocalCluster, name: string): Promise<void> {
  await enterSetupMode(local, name);
  await configureLoader(local, name, `${LOADER_CONFIGURATION.text}secure-boot-enroll off\n`);
}

/** Cuts the power, makes a change, and boots until the console shows the pattern. Gives what it matched. */
export async function bootAfter(local: LocalCluster, name: string, change: () => Promise<unknown>, pattern: RegExp) {
  await local.kill(name);
  await change();
  const from = (await consoleText(local, name)).length;
  await local.start(name);
  return (await waitForConsole(local, name, pattern, { from, ms: BOOT_MS }))[0].replace(/\s+/g, " ");
}

/** Matches how a boot ends: with its storage, or with why that is locked. */
export const OUTCOME = /storage ready|the disk is locked: .*?unlock\s+cairn-/s;
