import { constants, type Stats } from "node:fs";
import { access, type FileHandle, open, readFile, realpath, stat } from "node:fs/promises";
import { basename, dirname, join, resolve } from "node:path";
import { MIN_DISK_BYTES, SECTOR_SIZES } from "../lib/formats/disk-setup.ts";
import { hasCode, messageOf } from "../lib/text/errors.ts";
import { formatSize } from "../lib/text/sizes.ts";
import { run } from "./programs.ts";

/** Where an image is to be written. */
export interface Target {
  kind: "disk" | "file";
  path: string;
  /** What would be destroyed, for the question; undefined for a new file. */
  contents: string | undefined;
  /** A file has the size that the user names. */
  sectorBytes?: number | undefined;
}

/** A block device as lsblk describes it. */
export interface BlockDevice {
  path: string;
  type: string;
  size: number;
  ro: boolean;
  "log-sec": number;
  model: string | null;
  mountpoint: string | null;
  children?: BlockDevice[];
}

const family = (device: BlockDevice): BlockDevice[] => [device, ...(device.children ?? []).flatMap(family)];

/** Why the image must not go on this device, if it must not. */
export function diskProblem(disk: BlockDevice): string | undefined {
  if (disk.type === "part") return `${disk.path} is a partition. Name the whole disk.`;
  const mounted = family(disk).find(({ mountpoint }) => mountpoint);
  if (mounted?.mountpoint === "[SWAP]") return `${mounted.path} is in use as swap. Turn that off or name another disk.`;
  if (mounted) return `${mounted.path} is mounted at ${mounted.mountpoint}. Unmount it or name another disk.`;
  const holder = family(disk).find((device) => device !== disk && device.type !== "part");
  if (holder) return `${disk.path} is in use by ${holder.path} (${holder.type}). Stop that or name another disk.`;
  if (disk.ro) return `${disk.path} is read-only. Lift its write protection or name another disk.`;
  if (disk.size < MIN_DISK_BYTES) {
    return `${disk.path} is too small: it has ${formatSize(disk.size)} and Cairn needs ${formatSize(MIN_DISK_BYTES)}.`;
  }
  if (!SECTOR_SIZES.some((size) => size === disk["log-sec"])) {
    return `${disk.path} has ${disk["log-sec"]}-byte logical sectors; the image needs ${SECTOR_SIZES.join(" or ")}. Name another disk.`;
  }
  return undefined;
}

/** Opens a disk so that the kernel refuses if anything has claimed it, in any namespace, and lets nothing claim it. */
export async function claimDisk(path: string): Promise<FileHandle> {
  try {
    return await open(path, constants.O_RDWR | constants.O_EXCL);
  } catch (error) {
    if (hasCode(error, "EBUSY")) throw new Error(`${path} is in use. Stop what uses it or name another disk.`);
    if (hasCode(error, "EACCES", "EPERM")) throw new Error(`You may not write to ${path}. Run this through sudo.`);
    throw error;
  }
}

/** QEMU claims neither disks nor files, but it locks them. */
async function refuseIfLocked(path: string, { dev, ino }: Stats): Promise<void> {
  const hex = (number: number): string => number.toString(16).padStart(2, "0");
  const identity = ` ${hex((dev >> 8) & 0xfff)}:${hex((dev & 0xff) | ((dev >> 12) & 0xfff00))}:${ino} `;
  if ((await readFile("/proc/locks", "utf8")).includes(identity)) {
    throw new Error(`${path} is in use: another program, such as a virtual machine, has locked it. Stop that first.`);
  }
}

async function inspectDisk(path: string): Promise<Target> {
  const columns = "NAME,PATH,TYPE,SIZE,RO,LOG-SEC,MODEL,MOUNTPOINT";
  const disk: BlockDevice = JSON.parse(await run("lsblk", ["--json", "--bytes", "--all", "-o", columns, path]))
    .blockdevices[0];
  const problem = diskProblem(disk);
  if (problem) throw new Error(problem);
  await (await claimDisk(path)).close();
  const facts = [disk.model?.trim(), formatSize(disk.size), `partitions: ${disk.children?.length ?? 0}`];
  return { kind: "disk", path, contents: facts.filter(Boolean).join(", "), sectorBytes: disk["log-sec"] };
}

async function inspectFile(path: string, status: Stats | undefined): Promise<Target> {
  // A mistyped disk would otherwise fill the memory behind /dev with a file.
  if (!status && /^\/dev\/(?!shm\/)/.test(path)) throw new Error(`There is no disk ${path}. lsblk lists the disks.`);
  await access(dirname(path), constants.W_OK).catch((error) => {
    throw new Error(`${path} cannot be written: ${messageOf(error)}. Name a file in a directory of yours.`);
  });
  const loop = status && (await run("losetup", ["--noheadings", "--output=NAME", "--associated", path])).trim();
  if (loop) throw new Error(`${path} is in use by ${loop}. Detach it with losetup -d, or name another file.`);
  return { kind: "file", path, contents: status && `a file of ${formatSize(status.size)}` };
}

/** Finds out what a path is, and throws if an image must not be written there. Changes nothing. */
export async function inspectTarget(name: string): Promise<Target> {
  const status = await stat(name).catch((error) => (hasCode(error, "ENOENT") ? undefined : Promise.reject(error)));
  if (!status) {
    const directory = await realpath(dirname(name)).catch(() => resolve(dirname(name)));
    if (name === "" || name.endsWith("/")) throw new Error(`"${name}" is neither a disk nor a file.`);
    return inspectFile(join(directory, basename(name)), undefined);
  }
  const path = await realpath(name);
  if (!status.isBlockDevice() && !status.isFile()) throw new Error(`${name} is neither a disk nor a file.`);
  await refuseIfLocked(path, status);
  return status.isFile() ? inspectFile(path, status) : inspectDisk(path);
}
