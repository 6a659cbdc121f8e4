import { readdir, readFile, readlink, statfs } from "node:fs/promises";
import { availableParallelism, freemem, release, totalmem } from "node:os";
import { basename } from "node:path";
import type {
  BlockDevice,
  FileSystemUsage,
  Hardware,
  LinkStatus,
  NetworkAdapter,
} from "../../proto/generated/index.ts";
import type { Machine } from "../machine/machine.ts";

/** sysfs counts in units of this size, whatever a disk's own sector size. */
export const SECTOR_BYTES = 512;

export interface InventorySources {
  readonly machine: Pick<Machine, "kind" | "bootDisk" | "bootMedium">;
  /** Any directory on the data file system. Undefined while that is not open. */
  readonly dataDirectory: string | undefined;
  links(): readonly LinkStatus[];
}

/**
 * Returns "" if the attribute cannot be read: which ones exist depends on the device, and some fail while it is down.
 */
export async function readAttribute(path: string): Promise<string> {
  return (await readFile(path, "utf8").catch(() => "")).trim();
}

/** Whole disks. Loop and mapped devices are left out, and so are a sandbox's, which are its host's. */
export async function diskNames({ kind }: InventorySources["machine"]): Promise<string[]> {
  if (kind === "sandbox") return [];
  const names = (await readdir("/sys/block")).sort();
  const places = await Promise.all(names.map((name) => readlink(`/sys/block/${name}`).catch(() => "")));
  // With multipath, NVMe namespaces are among the virtual devices too, but not in their "block" class.
  return names.filter((_, index) => places[index] && !places[index].includes("/virtual/block/"));
}

export async function dataUsage(directory: string): Promise<FileSystemUsage> {
  const { blocks, bavail, bsize } = await statfs(directory);
  return { sizeBytes: blocks * bsize, availableBytes: bavail * bsize };
}

export async function describeDisk(
  name: string,
  { bootDisk, bootMedium }: InventorySources["machine"],
): Promise<BlockDevice> {
  const read = (attribute: string): Promise<string> => readAttribute(`/sys/block/${name}/${attribute}`);
  // A SATA or SAS disk gives the serial number of its label in this page, after a header of four bytes.
  const scsiSerial = (await read("device/vpd_pg80")).slice(4).replaceAll("\0", "").trim();
  return {
    name,
    sizeBytes: Number(await read("size")) * SECTOR_BYTES,
    model: await read("device/model"),
    serial: (await read("serial")) || (await read("device/serial")) || scsiSerial || (await read("device/wwid")),
    rotational: (await read("queue/rotational")) === "1",
    removable: (await read("removable")) === "1",
    boot: name === (bootDisk ?? bootMedium),
  };
}

async function describeAdapter({ name }: LinkStatus): Promise<NetworkAdapter> {
  const driver = basename(await readlink(`/sys/class/net/${name}/device/driver`).catch(() => ""));
  return { name, driver, speedMbps: Math.max(0, Number(await readAttribute(`/sys/class/net/${name}/speed`))) };
}

export async function takeInventory({ machine, dataDirectory, links }: InventorySources): Promise<Hardware> {
  const sandbox = machine.kind === "sandbox";
  const firmware = async (name: string) => (sandbox ? "" : readAttribute(`/sys/class/dmi/id/${name}`));
  const physical = links().filter(({ kind }) => kind === "ethernet");
  return {
    vendor: await firmware("sys_vendor"),
    product: sandbox ? "sandbox" : await firmware("product_name"),
    firmwareVersion: await firmware("bios_version"),
    kernelVersion: release(),
    cpuModel: /^model name\s*: (.*)$/m.exec(await readAttribute("/proc/cpuinfo"))?.[1] ?? "",
    cpuCount: availableParallelism(),
    memoryBytes: totalmem(),
    memoryAvailableBytes: freemem(),
    disks: await Promise.all((await diskNames(machine)).map((name) => describeDisk(name, machine))),
    data: dataDirectory === undefined ? null : await dataUsage(dataDirectory),
    adapters: await Promise.all(physical.map(describeAdapter)),
  };
}
