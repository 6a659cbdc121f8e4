// A mounted file system claims its device for itself, but device-mapper devices may share one. So a file system whose
// files are to be mapped as devices is mounted through a mapping of the whole of its device.
import { existsSync } from "node:fs";
import { readFile, stat } from "node:fs/promises";
import { execute } from "../runtime/processes.ts";
import type { Scope } from "../runtime/scope.ts";

/** Runs dmsetup, telling it not to wait for udev. A command that takes a table reads it from `table`. */
export async function dmsetup(scope: Scope, args: readonly string[], table = ""): Promise<void> {
  await execute(scope, "dmsetup", args, { input: table, env: { DM_DISABLE_UDEV: "1" } });
}

/** A device's directory in sysfs, from its number as `stat` gives it. */
export function sysfsOf(number: bigint): string {
  return `/sys/dev/block/${(number >> 8n) & 0xfffn}:${(number & 0xffn) | ((number >> 12n) & 0xfff00n)}`;
}

export async function sectorsOf(device: string): Promise<number> {
  return Number(await readFile(`${sysfsOf((await stat(device, { bigint: true })).rdev)}/size`, "utf8"));
}

/** Maps all of `device`, unless that has been done, and returns what to mount in its place. */
export async function shareDevice(scope: Scope, name: string, device: string): Promise<string> {
  const mapped = `/dev/mapper/${name}`;
  if (existsSync(mapped)) return mapped;
  await dmsetup(scope, ["create", name], `0 ${await sectorsOf(device)} linear ${device} 0`);
  return mapped;
}

/** Gives a mapping another table while it is in use. */
export async function replaceTable(
  scope: Scope,
  name: string,
  table: string,
  flags: readonly string[] = [],
): Promise<void> {
  await dmsetup(scope, ["reload", name, ...flags], table);
  await dmsetup(scope, ["resume", "--nolockfs", name]);
}

/** Extends the mapping of a device that has grown. */
export async function growSharedDevice(scope: Scope, name: string, device: string): Promise<void> {
  await replaceTable(scope, name, `0 ${await sectorsOf(device)} linear ${device} 0`);
}

export async function unshareDevice(scope: Scope, name: string): Promise<void> {
  if (existsSync(`/dev/mapper/${name}`)) await dmsetup(scope, ["remove", "--retry", name]);
}
