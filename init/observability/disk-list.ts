// A machine's disks and what is on them, for `node disks` and for whatever takes a blank disk into use.
import { open, readdir, readlink, realpath } from "node:fs/promises";
import { basename } from "node:path";
import { NO_MEDIUM, UNFINISHED_INSTALL } from "../../lib/disks/content.ts";
import { messageOf } from "../../lib/text/errors.ts";
import { type BlockDevice, Disk } from "../../proto/generated/index.ts";
import { abortable, withDeadline } from "../runtime/clock.ts";
import { execute } from "../runtime/processes.ts";
import type { Scope } from "../runtime/scope.ts";
import { readAt } from "../storage/limited-read.ts";
import { describeDisk, diskNames, type InventorySources, readAttribute } from "./inventory.ts";

/** Partition tables, file systems and RAID sets all have a signature within this much of one end of their disk. */
export const END_BYTES = 1024 * 1024;
/** An install writes this before all else, between the partition table and the first partition. */
export const INSTALL_MARK = { at: END_BYTES / 2, text: "Cairn has begun an install on this disk.\n" };
const READ_MS = 20_000;
const NOTHING_FOUND = 2;
const LINK_DIRECTORIES = ["/dev/disk/by-id", "/dev/disk/by-path"];

async function hasZeroEnds(path: string, size: number): Promise<boolean> {
  const file = await open(path);
  try {
    for (const position of [0, size - END_BYTES]) {
      const { buffer, bytesRead } = await file.read({ buffer: Buffer.alloc(END_BYTES), position });
      if (bytesRead < END_BYTES || !buffer.equals(Buffer.alloc(END_BYTES))) return false;
    }
    return true;
  } finally {
    await file.close();
  }
}

async function contentOf(scope: Scope, { name, sizeBytes }: BlockDevice): Promise<Partial<Disk>> {
  const path = `/dev/${name}`;
  if (sizeBytes < END_BYTES) return { content: NO_MEDIUM };
  const { stdout } = await execute(scope, "blkid", ["--probe", "--output=export", path], {
    accept: [0, NOTHING_FOUND],
  });
  const tag = (key: string): string | undefined => new RegExp(`^${key}=(.+)`, "m").exec(stdout)?.[1];
  const content = tag("TYPE") ?? tag("PTTYPE");
  if (content) return { content, uuid: tag("UUID") ?? tag("PTUUID") ?? "" };
  if ((await readdir(`/sys/block/${name}/holders`)).length > 0) return { content: "in use" };
  if (await hasZeroEnds(path, sizeBytes)) return { blank: true };
  const { at, text } = INSTALL_MARK;
  return { content: `${await readAt(path, at, text.length)}` === text ? UNFINISHED_INSTALL : "unknown data" };
}

/** iSCSI, NVMe over Fabrics, RBD and NBD, which is how storage drivers attach the volumes of pods. */
async function isRemote(name: string): Promise<boolean> {
  const place = await realpath(`/sys/block/${name}`);
  if (/\/session\d+\/|\/nvme-fabrics\/|\/[rn]bd\d+$/.test(place)) return true;
  if (!place.includes("/nvme-subsystem/")) return false;
  const subsystem = `/sys/block/${name}/device`;
  const controllers = (await readdir(subsystem)).filter((entry) => /^nvme\d+$/.test(entry));
  const transports = await Promise.all(controllers.map((entry) => readAttribute(`${subsystem}/${entry}/transport`)));
  return !transports.includes("pcie");
}

/** Each of udev's links, with the name of the disk that it leads to. */
async function stableLinks(): Promise<[link: string, name: string][]> {
  const listed = LINK_DIRECTORIES.map(async (directory) =>
    (await readdir(directory).catch(() => [])).map((entry) => `${directory}/${entry}`),
  );
  const links = (await Promise.all(listed)).flat();
  return Promise.all(links.map(async (link) => [link, basename(await readlink(link).catch(() => ""))]));
}

/** A disk that cannot be read is listed with the reason as its content. It is never blank. */
export async function listDisks(scope: Scope, machine: InventorySources["machine"]): Promise<Disk[]> {
  const links = await stableLinks();
  const describe = async (name: string): Promise<Disk> => {
    const device = await describeDisk(name, machine);
    const sectorSize = Number(await readAttribute(`/sys/block/${name}/queue/logical_block_size`));
    const inspect = async () => ({ remote: await isRemote(name), ...(await contentOf(scope, device)) });
    const found = await withDeadline(scope.signal, READ_MS, "the disk", (signal) => abortable(signal, inspect())).catch(
      (error) => ({ content: `unreadable: ${messageOf(error)}` }),
    );
    const own = links.flatMap(([link, target]) => (target === name ? link : []));
    return Disk.create({ ...device, ...found, path: `/dev/${name}`, size: device.sizeBytes, sectorSize, links: own });
  };
  return Promise.all((await diskNames(machine)).map(describe));
}
