// Starts the array of a node that was installed on two disks. `array.ts` speaks to mdadm. While the node runs,
// init/disks/mirror keeps the two disks alike.
import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { ESP } from "../../../lib/formats/disk-layout.ts";
import { BOOT_LOADER_PATH } from "../../../lib/formats/disk-setup.ts";
import type { Machine } from "../../machine/machine.ts";
import { sleep, untilAborted } from "../../runtime/clock.ts";
import type { Scope } from "../../runtime/scope.ts";
import { nextChange } from "../../runtime/value.ts";
import { Esp } from "../esp.ts";
import { statIfPresent } from "../limited-read.ts";
import { partitionDevice } from "../partition-table.ts";
import {
  ARRAY_DEVICE,
  examine,
  findPartner,
  freshDisks,
  isRunning,
  mdadm,
  memberDevice,
  readMembers,
} from "./array.ts";

/** A disk on another controller may appear this much later. Starting without it would begin a second history. */
const PARTNER_MS = 30_000;
/** Lets the console show why the machine reboots. */
const CONSOLE_MS = 2000;

/** The ESP of another disk than the one that the node runs from. */
export function espOf(scope: Scope, machine: Machine, disk: string): Esp {
  const top = `/run/cairn/esp-${disk}`;
  mkdirSync(top, { recursive: true });
  return new Esp(top, { scope, machine, path: partitionDevice(`/dev/${disk}`, ESP.number) });
}

export function canBoot(esp: Esp): Promise<boolean> {
  return esp.use("read", (top) => statIfPresent(join(top, BOOT_LOADER_PATH))).then(Boolean, () => false);
}

/** The disks that hold all of the array's data now. */
export async function wholeDisks(): Promise<string[]> {
  return (await readMembers()).flatMap(({ disk, state }) => (state === "whole" ? disk : []));
}

/** If the booted disk is out of date, so is its system. It is then made unbootable, and the machine reboots. */
export async function assemble(scope: Scope, machine: Machine, bootDisk: string, esp: Esp): Promise<void> {
  if (isRunning()) return;
  await machine.loadModules(scope, ["raid1"]);
  const own = await examine(scope, bootDisk);
  if (!own) throw new Error(`${memberDevice(bootDisk)} is marked as mirrored, but has no RAID superblock`);
  const deadline = performance.now() + (own.hasRunAlone ? 0 : PARTNER_MS);
  let partner = await findPartner(scope, own.arrayId, [bootDisk]);
  if (!partner && !own.hasRunAlone) scope.log.warn("waiting up to %d s for the mirror's other disk", PARTNER_MS / 1000);
  while (!partner && performance.now() < deadline) {
    await nextChange(scope.signal, [machine.devices], 2000);
    partner = await findPartner(scope, own.arrayId, [bootDisk]);
  }
  const fresh = freshDisks(own, partner);
  if (partner && !fresh.includes(bootDisk) && (await canBoot(espOf(scope, machine, partner.disk)))) {
    scope.log.warn("/dev/%s is older than its mirror; rebooting from /dev/%s", bootDisk, partner.disk);
    await esp.remove(BOOT_LOADER_PATH);
    await sleep(scope.signal, CONSOLE_MS);
    machine.halt("reboot");
    await untilAborted(scope.signal);
  }
  await mdadm(scope, ["--assemble", ARRAY_DEVICE, "--config=none", "--run", ...fresh.map(memberDevice)]);
}
