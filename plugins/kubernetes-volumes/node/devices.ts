// How a volume's image becomes a device. mapped-devices.ts does it on a machine, and sandbox-devices.ts in a sandbox.
import { readdir, readFile } from "node:fs/promises";
import { type Mount, parseMountInfo } from "cairn-os/plugin/files";

/** A block device, by the kernel's name and by its number as MAJOR:MINOR. */
export interface Device {
  readonly name: string;
  readonly number: string;
}

/** A device that shows an image as it was at one instant. */
export interface Snapshot {
  /** What to mount or read. */
  readonly path: string;
  discard(): Promise<void>;
}

export interface Devices {
  /** Whether it can attach a reservation (extents.ts). */
  readonly mapsExtents: boolean;
  /** The device that an image is attached as, if it is. */
  find(image: string): Promise<Device | undefined>;
  /** Attaches the image unless it is, and returns what to mount. */
  attach(image: string): Promise<string>;
  /** Resolves to false if something still has the image open. */
  detach(image: string): Promise<boolean>;
  /** Makes an attached device as large as its image. */
  resize(image: string): Promise<void>;
  /** `scratch` is a file that it may make, of `roomBytes` at most. */
  snapshot(image: string, scratch: string, roomBytes: number): Promise<Snapshot>;
  /** Undoes what a snapshot that was cut off has left. */
  recover(image: string): Promise<void>;
}

/** Empty if the device, or that attribute of it, is not there. */
export async function blockAttribute(name: string, attribute: string): Promise<string> {
  return (await readFile(`/sys/block/${name}/${attribute}`, "utf8").catch(() => "")).trim();
}

/** The device whose attribute fits, among those whose names begin with `kind`. */
export async function findDevice(
  kind: string,
  attribute: string,
  fits: (value: string) => boolean,
): Promise<Device | undefined> {
  for (const name of (await readdir("/sys/block")).filter((each) => each.startsWith(kind))) {
    if (fits(await blockAttribute(name, attribute))) return { name, number: await blockAttribute(name, "dev") };
  }
  return undefined;
}

export const mountTable = async (pid = "self"): Promise<Mount[]> =>
  parseMountInfo(await readFile(`/proc/${pid}/mountinfo`, "utf8"));

export const isMounted = async (path: string): Promise<boolean> =>
  (await mountTable()).some(({ point }) => point === path);

/** Where a device's file system is mounted, or the device itself is bound. */
export async function mountPointsOf(device: Device | undefined): Promise<string[]> {
  if (!device) return [];
  const table = await mountTable();
  const devices = table.findLast(({ point }) => point === "/dev")?.device;
  const isBound = (mount: Mount): boolean => mount.device === devices && mount.root === `/${device.name}`;
  const mounts = table.filter((each) => each.device === device.number || isBound(each));
  return mounts.map(({ point }) => point);
}
