// The volumes that this node holds: their records, their space, and their making and deleting.
import { mkdir, readdir } from "node:fs/promises";
import { join } from "node:path";
import { Mutex, Notifier, type Scope, StateFile } from "cairn-os/plugin";
import { syncDirectory } from "cairn-os/plugin/files";
import { type CreateCopyRequest, StoredCopy, type VolumeCopy } from "cairn-os/plugin/messages";
import { Code, type Init, RpcError, refuseFaults } from "cairn-os/plugin/rpc";
import { excerpt, formatSize, messageOf } from "cairn-os/plugin/text";
import { isVolumeId, MAX_VOLUME_BYTES, MAX_VOLUMES_PER_NODE, MIB, MIN_VOLUME_BYTES } from "../names.ts";
import { type Area, type Space, spaceOf } from "./areas.ts";
import { type Devices, mountPointsOf } from "./devices.ts";
import { RESERVATION } from "./extents.ts";
import { formatImage, makeImage, removeImage, reserve, syncImage, usageAt, usedBytesOf } from "./images.ts";

const FORMAT_VERSION = 1;

export interface Copy {
  readonly id: string;
  readonly file: StateFile<StoredCopy>;
  /** Held for each short change of its image, its device or its record. */
  readonly mutex: Mutex;
  record: StoredCopy;
  /** The long work that it is part of. There is one at a time. */
  transfer?: "exported" | "filled" | "moved" | undefined;
  /** What its file system used when it was last looked at unmounted. A mount makes it unknown. */
  usedBytes?: number | undefined;
}

const fileNameOf = ({ id, record }: Copy, infix = ""): string => id + infix + (record.inExtents ? RESERVATION : ".img");

function checkSize(bytes: number): void {
  if (bytes % MIB === 0 && bytes >= MIN_VOLUME_BYTES && bytes <= MAX_VOLUME_BYTES) return;
  refuseFaults([`a volume has whole MiB, from ${formatSize(MIN_VOLUME_BYTES)} to ${formatSize(MAX_VOLUME_BYTES)}`]);
}

export class Copies {
  readonly scope: Scope;
  readonly devices: Devices;
  /** Notified when space is taken or given back. */
  readonly changed = new Notifier();
  /** The records that cannot be read. Their images are left alone. */
  readonly damage: string[] = [];
  /** By the UUID of their disks. It has only those that can be used now. */
  readonly areas = new Map<string, Area>();
  /** Held from a look at the free space until the space is taken. */
  readonly allocation = new Mutex();
  readonly #directory: string;
  readonly #all = new Map<string, Copy>();

  constructor(scope: Scope, devices: Devices, directory: string) {
    this.scope = scope;
    this.devices = devices;
    this.#directory = directory;
  }

  async load(): Promise<void> {
    await mkdir(this.#directory, { recursive: true });
    await syncDirectory(join(this.#directory, ".."));
    for (const id of (await readdir(this.#directory)).filter(isVolumeId)) {
      const file = this.#fileOf(id);
      const record = await file.read().catch((error) => void this.damage.push(messageOf(error)));
      if (record) this.#all.set(id, { id, file, record, mutex: new Mutex() });
    }
  }

  all(): Copy[] {
    return [...this.#all.values()];
  }

  find(id: string): Copy | undefined {
    return this.#all.get(id);
  }

  get(id: string): Copy {
    const copy = this.#all.get(id);
    if (copy && !copy.record.deleted) return copy;
    throw new RpcError(Code.NOT_FOUND, `this node holds no volume ${excerpt(id)}`);
  }

  areaOf({ record: { disk, pool } }: Copy): Area {
    const area = this.areas.get(disk);
    if (area) return area;
    throw new RpcError(Code.FAILED_PRECONDITION, `its disk in the pool ${pool} is missing or cannot be opened`);
  }

  imageOf(copy: Copy): string {
    return join(this.areaOf(copy).directory, fileNameOf(copy));
  }

  /** The image that an import fills before it takes the place of the copy's own. */
  replacementOf(copy: Copy): string {
    return join(this.areaOf(copy).directory, fileNameOf(copy, ".new"));
  }

  /** The file of a snapshot. */
  scratchOf(copy: Copy): string {
    return join(this.areaOf(copy).directory, `${copy.id}.scratch`);
  }

  spaceOf(area: Area): Promise<Space> {
    const own = this.all().filter(({ record }) => record.disk === area.disk);
    return spaceOf(area, new Map(own.map((copy) => [join(area.directory, fileNameOf(copy)), copy.record.sizeBytes])));
  }

  async update(copy: Copy, fields: Init<StoredCopy>): Promise<void> {
    const record = Object.assign(StoredCopy.decode(StoredCopy.encode(copy.record)), fields);
    await copy.file.write(record);
    copy.record = record;
  }

  async create(request: CreateCopyRequest): Promise<void> {
    if (!isVolumeId(request.id)) refuseFaults(["a volume's ID is a UUID"]);
    checkSize(request.sizeBytes);
    const copy = await this.allocation.run(async () => this.find(request.id) ?? this.#place(request));
    await copy.mutex.run(async () => {
      const { whole, incoming, block, sizeBytes } = this.get(copy.id).record;
      if (whole || copy.transfer) return;
      const image = this.imageOf(copy);
      await makeImage(this.scope, this.devices, image, sizeBytes);
      if (incoming) return;
      if (!block) await formatImage(this.scope, this.devices, image).finally(() => this.devices.detach(image));
      await syncImage(image);
      await this.update(copy, { whole: true });
    });
  }

  async grow(copy: Copy, sizeBytes: number): Promise<void> {
    checkSize(sizeBytes);
    await copy.mutex.run(async () => {
      if (copy.transfer) throw new RpcError(Code.ABORTED, `it is being ${copy.transfer}`);
      await this.allocation.run(async () => {
        const more = sizeBytes - copy.record.sizeBytes;
        if (more <= 0) return;
        await this.requireRoom(this.areaOf(copy), more);
        await this.update(copy, { sizeBytes, grown: true });
      });
      await reserve(this.scope, this.imageOf(copy), copy.record.sizeBytes);
    });
    this.changed.notify();
  }

  async requireRoom(area: Area, bytes: number, advice = ""): Promise<void> {
    const { freeBytes } = await this.spaceOf(area);
    if (freeBytes >= bytes) return;
    const sizes = `${formatSize(bytes)} more are needed, and its disk has ${formatSize(freeBytes)} free for volumes`;
    throw new RpcError(Code.RESOURCE_EXHAUSTED, sizes + advice);
  }

  /** Detaches a copy that nothing uses, and removes it if it is deleted. Resolves to whether it is unused. */
  async settle(copy: Copy): Promise<boolean> {
    const area = this.areas.get(copy.record.disk);
    // A device's name depends only on the image's own name, so a copy on a lost disk can be detached too.
    const image = join(area?.directory ?? "", fileNameOf(copy));
    const isOpen = copy.transfer || (await mountPointsOf(await this.devices.find(image))).length > 0;
    if (isOpen || !(await this.devices.detach(image))) return false;
    if (!copy.record.deleted || !area) return true;
    await removeImage(this.scope, this.devices, image);
    await syncDirectory(area.directory);
    await copy.file.remove();
    this.#all.delete(copy.id);
    this.changed.notify();
    return true;
  }

  async delete(copy: Copy): Promise<void> {
    await copy.mutex.run(async () => {
      if (!this.find(copy.id)) return;
      await this.update(copy, { deleted: true });
      await this.settle(copy);
    });
  }

  async describe(copy: Copy): Promise<Init<VolumeCopy>> {
    const { claim, pool, block, sizeBytes, whole, heldFor, incoming } = copy.record;
    const beingExported = copy.transfer === "exported";
    const known = { id: copy.id, claim, pool, block, sizeBytes, heldFor, incoming, beingExported };
    try {
      const image = this.imageOf(copy);
      const device = await this.devices.find(image);
      const mountPoints = await mountPointsOf(device);
      const used = async (): Promise<number | undefined> => {
        if (block || !whole) return whole ? sizeBytes : 0;
        return mountPoints[0] ? (await usageAt(mountPoints[0])).bytes.used : this.#usedUnmounted(copy);
      };
      return {
        ...known,
        mountPoints,
        inUse: !!(device || copy.transfer),
        usedBytes: await used().catch(() => undefined),
      };
    } catch (error) {
      return { ...known, fault: messageOf(error) };
    }
  }

  async #usedUnmounted(copy: Copy): Promise<number | undefined> {
    if (copy.usedBytes !== undefined || copy.transfer) return copy.usedBytes;
    return copy.mutex.run(async () => {
      if (!(await this.settle(copy)) || copy.record.deleted) return undefined;
      const source = await this.devices.attach(this.imageOf(copy));
      copy.usedBytes = await usedBytesOf(this.scope, source).finally(() => this.settle(copy));
      return copy.usedBytes;
    });
  }

  /** Records a new copy on the pool's disk with most room. From then on its space counts as taken. */
  async #place({ id, claim, pool, block, sizeBytes, incoming }: CreateCopyRequest): Promise<Copy> {
    if (this.#all.size >= MAX_VOLUMES_PER_NODE) {
      throw new RpcError(Code.RESOURCE_EXHAUSTED, `a node holds at most ${MAX_VOLUMES_PER_NODE} volumes`);
    }
    const areas = [...this.areas.values()].filter((area) => area.pool === pool);
    const spaces = await Promise.all(areas.map(async (area) => ({ area, ...(await this.spaceOf(area)) })));
    const [best] = spaces.sort((a, b) => b.freeBytes - a.freeBytes);
    if (!best) throw new RpcError(Code.RESOURCE_EXHAUSTED, `it has no disk in the pool ${excerpt(pool)}`);
    await this.requireRoom(best.area, sizeBytes);
    const inExtents = this.devices.mapsExtents && !block;
    const record = StoredCopy.create({ claim, pool, disk: best.area.disk, block, sizeBytes, incoming, inExtents });
    const copy = { id, file: this.#fileOf(id), record, mutex: new Mutex() };
    await copy.file.write(record);
    this.#all.set(id, copy);
    this.changed.notify();
    return copy;
  }

  #fileOf(id: string): StateFile<StoredCopy> {
    return new StateFile(join(this.#directory, id), StoredCopy, FORMAT_VERSION);
  }
}
