// The RAID 1 array that the data partitions of two system disks form, through mdadm.
import { existsSync } from "node:fs";
import { readdir, readFile } from "node:fs/promises";
import { DATA, MIRRORED_BIT } from "../../../lib/formats/disk-layout.ts";
import { readAttribute } from "../../machine/devices.ts";
import { execute, type Result } from "../../runtime/processes.ts";
import type { Scope } from "../../runtime/scope.ts";
import { dataEntryOf, hasAttribute, partitionDevice } from "../partition-table.ts";

export const ARRAY = "md0";
export const ARRAY_DEVICE = `/dev/${ARRAY}`;
/** The superblock and the bitmap come before the data. */
export const DATA_OFFSET_BYTES = 16 * 2 ** 20;
const SYSFS = `/sys/block/${ARRAY}/md`;

export const memberDevice = (disk: string): string => partitionDevice(`/dev/${disk}`, DATA.number);

export function mdadm(scope: Scope, args: readonly string[], accept = [0]): Promise<Result> {
  return execute(scope, "mdadm", args, { accept, env: { MDADM_NO_UDEV: "1", MDADM_NO_SYSTEMCTL: "1" } });
}

/** Both members count as alike from the start, because no block is read that has not been written to both. */
export async function createArray(scope: Scope, devices: readonly string[]): Promise<void> {
  const layout = [
    "--level=1",
    "--raid-devices=2",
    "--metadata=1.2",
    "--bitmap=internal",
    `--data-offset=${DATA_OFFSET_BYTES / 1024}K`,
  ];
  await mdadm(scope, [
    "--create",
    ARRAY_DEVICE,
    ...layout,
    "--assume-clean",
    "--homehost=any",
    "--name=cairn-data",
    "--run",
    ...devices,
  ]);
  await mdadm(scope, ["--stop", ARRAY_DEVICE]);
}

/** What a disk's own superblock says. */
export interface Superblock {
  readonly disk: string;
  readonly arrayId: string;
  /** Whether the array has run on this disk without the other. */
  readonly hasRunAlone: boolean;
}

/** Undefined unless the disk is one of a mirror. */
export async function examine(scope: Scope, disk: string): Promise<Superblock | undefined> {
  const entry = await dataEntryOf(disk).catch(() => undefined);
  if (!entry || !hasAttribute(entry, MIRRORED_BIT)) return undefined;
  const { stdout } = await mdadm(scope, ["--examine", memberDevice(disk)], [0, 1]);
  const [arrayId, state] = [/Array UUID : (\S+)/.exec(stdout)?.[1], /Array State : (\S+)/.exec(stdout)?.[1]];
  return arrayId && state ? { disk, arrayId, hasRunAlone: state.includes(".") } : undefined;
}

/** Another disk of the same array, apart from those in `besides`. */
export async function findPartner(
  scope: Scope,
  arrayId: string,
  besides: readonly string[],
): Promise<Superblock | undefined> {
  const others = (await readdir("/sys/block")).filter(
    (disk) => !besides.includes(disk) && existsSync(memberDevice(disk)),
  );
  return (await Promise.all(others.map((disk) => examine(scope, disk)))).find((found) => found?.arrayId === arrayId);
}

/**
 * The disks to start from. One that has run alone is newer than one that has not. If both have, neither is a copy of
 * the other, and the one that was booted is taken.
 */
export function freshDisks(booted: Superblock, partner: Superblock | undefined): string[] {
  if (!partner || booted.hasRunAlone) return [booted.disk];
  return partner.hasRunAlone ? [partner.disk] : [booted.disk, partner.disk];
}

export interface Member {
  readonly disk: string;
  readonly state: "whole" | "rebuilding" | "failed";
}

export async function readMembers(): Promise<Member[]> {
  const names = (await readdir(SYSFS)).filter((name) => name.startsWith("dev-")).sort();
  return names.map((name) => {
    const flags = readAttribute(`${SYSFS}/${name}/state`) ?? "faulty";
    const disk = name.slice("dev-".length).replace(/(?<=\d)p\d$|\d$/, "");
    return { disk, state: flags.includes("faulty") ? "failed" : flags.includes("in_sync") ? "whole" : "rebuilding" };
  });
}

export const isRunning = (): boolean =>
  /^(clean|active|write-pending)/.test(readAttribute(`${SYSFS}/array_state`) ?? "");

export async function memberBytes(): Promise<number> {
  return 1024 * Number(await readFile(`${SYSFS}/component_size`, "utf8")) + DATA_OFFSET_BYTES;
}

export function rebuiltPercent(): number {
  const [done = 0, all = 1] = readAttribute(`${SYSFS}/sync_completed`)?.match(/\d+/g)?.map(Number) ?? [];
  return Math.floor((100 * done) / all);
}
