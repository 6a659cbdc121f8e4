// On a machine a volume is a device-mapper device: over a reservation's blocks (extents.ts), or over an image's loop
// device. It can be suspended and given another table while pods use it, which is how a snapshot is taken.
import { readdir, rm, stat, writeFile } from "node:fs/promises";
import { basename } from "node:path";
import { execute, type Scope } from "cairn-os/plugin";
import { dmsetup } from "cairn-os/plugin/files";
import { blockAttribute, type Device, type Devices, findDevice, type Snapshot } from "./devices.ts";
import { isReservation, SECTOR_BYTES, tableOf } from "./extents.ts";

const CHUNK_SECTORS = 32;

const nameOf = (image: string): string => `cairn-${basename(image)}`;
const snapshotOf = (image: string): string => `${nameOf(image)}-snapshot`;
/** A snapshot's origin must be one device, so a reservation gets a second one for that time. */
const originOf = (image: string): string => `${nameOf(image)}-origin`;
const findMapped = (name: string): Promise<Device | undefined> => findDevice("dm-", "dm/name", (has) => has === name);
const linear = async (image: string, loop: string): Promise<string> =>
  `0 ${(await stat(image)).size / SECTOR_BYTES} linear ${loop} 0`;

async function mapped(name: string): Promise<string> {
  const device = await findMapped(name);
  if (!device) throw new Error(`${name} is not attached`);
  return device.name;
}

async function loopOf(image: string): Promise<string> {
  return `/dev/${(await readdir(`/sys/block/${await mapped(nameOf(image))}/slaves`))[0]}`;
}

export class MappedDevices implements Devices {
  readonly mapsExtents = true;
  readonly #scope: Scope;

  constructor(scope: Scope) {
    this.#scope = scope;
  }

  find(image: string): Promise<Device | undefined> {
    return findMapped(nameOf(image));
  }

  async attach(image: string): Promise<string> {
    if (!(await this.find(image))) {
      const create = (table: string): Promise<void> => this.#dm(["create", nameOf(image)], table);
      if (isReservation(image)) await create(await tableOf(this.#scope, image));
      else await this.#overLoop(image, async (loop) => create(await linear(image, loop)));
    }
    return `/dev/${await mapped(nameOf(image))}`;
  }

  async detach(image: string): Promise<boolean> {
    if (await findMapped(originOf(image))) return false;
    if (await this.find(image)) await this.#dm(["remove", nameOf(image)]).catch(() => {});
    return !(await this.find(image));
  }

  async resize(image: string): Promise<void> {
    const table = isReservation(image) ? await tableOf(this.#scope, image) : await this.#grownLoop(image);
    await this.#dm(["reload", nameOf(image)], table);
    await this.#dm(["resume", "--nolockfs", nameOf(image)]);
  }

  async snapshot(image: string, scratch: string, roomBytes: number): Promise<Snapshot> {
    // The image may have grown since it was attached, and the three tables must have one size.
    await this.attach(image);
    await this.resize(image);
    const name = nameOf(image);
    const sectors = await blockAttribute(await mapped(name), "size");
    const discard = (): Promise<void> => this.recover(image).then(() => rm(scratch, { force: true }));
    try {
      if (isReservation(image)) await this.#dm(["create", originOf(image)], await tableOf(this.#scope, image));
      const origin = isReservation(image) ? `/dev/${await mapped(originOf(image))}` : await loopOf(image);
      await execute(this.#scope, "fallocate", [`--length=${roomBytes}`, scratch]);
      await this.#overLoop(scratch, async (changes) => {
        await this.#dm(["create", snapshotOf(image), "--notable"]);
        await this.#dm(["reload", snapshotOf(image)], `0 ${sectors} snapshot ${origin} ${changes} N ${CHUNK_SECTORS}`);
      });
      await this.#dm(["reload", name], `0 ${sectors} snapshot-origin ${origin}`);
      // A suspend flushes and freezes the file system. Writes wait until the second resume.
      await this.#dm(["suspend", name]);
      await this.#dm(["resume", snapshotOf(image)]);
      await this.#dm(["resume", name]);
      return { path: `/dev/${await mapped(snapshotOf(image))}`, discard };
    } catch (error) {
      await discard();
      throw error;
    }
  }

  async recover(image: string): Promise<void> {
    for (const name of [snapshotOf(image), originOf(image)]) {
      if (!(await findMapped(name))) continue;
      await this.resize(image);
      await this.#dm(["remove", "--retry", name]);
    }
  }

  async #grownLoop(image: string): Promise<string> {
    const loop = await loopOf(image);
    await execute(this.#scope, "losetup", ["--set-capacity", loop]);
    return linear(image, loop);
  }

  /** Gives `work` a loop device, which goes by itself once nothing is built on it. */
  async #overLoop(file: string, work: (loop: string) => Promise<unknown>): Promise<void> {
    // Direct I/O keeps data from being cached twice. It needs sectors as large as those of any disk below.
    const args = ["--find", "--show", "--direct-io=on", "--sector-size=4096", file];
    const loop = (await execute(this.#scope, "losetup", args)).stdout.trim();
    try {
      // A discard would give the image's reserved space away.
      await writeFile(`/sys/block/${basename(loop)}/queue/discard_max_bytes`, "0");
      await work(loop);
    } finally {
      await execute(this.#scope, "losetup", ["--detach", loop]);
    }
  }

  #dm(args: readonly string[], table?: string): Promise<void> {
    return dmsetup(this.#scope, args, table);
  }
}
