// Takes a volume's content out and puts content in: for exports, backups, imports and moves.
import { createReadStream } from "node:fs";
import { mkdir, rename, rm, rmdir } from "node:fs/promises";
import { join } from "node:path";
import { execute } from "cairn-os/plugin";
import { type Bytes, filter } from "cairn-os/plugin/files";
import { Code, RpcError } from "cairn-os/plugin/rpc";
import { hasCode, messageOf } from "cairn-os/plugin/text";
import { MIB } from "../names.ts";
import type { Copies, Copy } from "./copies.ts";
import { isMounted } from "./devices.ts";
import { formatImage, makeImage, release, removeImage, syncImage } from "./images.ts";
import { dataOf, numbered, PIECE_BYTES, type Piece, toItsEnd, withoutZeros, writePieces } from "./pieces.ts";

const MIN_SNAPSHOT_BYTES = 8 * MIB;
const FAITHFULLY = ["--numeric-owner", "--xattrs", "--xattrs-include=*", "--file=-"];

const busy = (why: string): RpcError => new RpcError(Code.FAILED_PRECONDITION, why);

export class Transfers {
  readonly #copies: Copies;
  readonly #mounts: string;

  /** `mounts` is a directory for mount points. */
  constructor(copies: Copies, mounts: string) {
    this.#copies = copies;
    this.#mounts = mounts;
  }

  /** Undoes what a transfer that was cut off has left. */
  async recover(copy: Copy): Promise<void> {
    await this.#unmount(copy);
    const { scope, devices } = this.#copies;
    await devices.recover(this.#copies.imageOf(copy));
    await rm(this.#copies.scratchOf(copy), { force: true });
    await removeImage(scope, devices, this.#copies.replacementOf(copy));
  }

  /** The content as of one instant. */
  async *read(copy: Copy): Bytes {
    const { devices, allocation } = this.#copies;
    if (!copy.record.whole) throw busy("the volume is still being filled");
    const area = this.#copies.areaOf(copy);
    await this.#begin(copy, "exported", { alone: false });
    try {
      const snapshot = await copy.mutex.run(() =>
        allocation.run(async () => {
          const { scratchBytes } = await this.#copies.spaceOf(area);
          const room = Math.min(copy.record.sizeBytes + MIB, Math.floor(scratchBytes / 2 / MIB) * MIB);
          if (room < MIN_SNAPSHOT_BYTES)
            throw new RpcError(Code.RESOURCE_EXHAUSTED, "its disk has no room for a snapshot");
          return devices.snapshot(this.#copies.imageOf(copy), this.#copies.scratchOf(copy), room);
        }),
      );
      try {
        if (copy.record.block) return yield* createReadStream(snapshot.path, { highWaterMark: PIECE_BYTES });
        yield* this.#archive(copy, snapshot.path, ["--anchored", "--exclude=./lost+found"]);
      } catch (error) {
        if (!hasCode(error, "EIO") && !messageOf(error).includes("Input/output error")) throw error;
        throw new Error(
          "its snapshot cannot be read: more has changed meanwhile than its disk has room for, or the disk fails",
        );
      } finally {
        await copy.mutex.run(() => snapshot.discard());
      }
    } finally {
      await this.#end(copy);
    }
  }

  /** Replaces the content. A volume that has been in use keeps the old one until the new one is whole beside it. */
  async write(copy: Copy, content: Bytes): Promise<void> {
    const { scope, devices, allocation } = this.#copies;
    const [area, image] = [this.#copies.areaOf(copy), this.#copies.imageOf(copy)];
    const { incoming, block, sizeBytes, heldFor } = copy.record;
    if (heldFor) throw busy(`the volume is moving to ${heldFor}`);
    const target = incoming ? image : this.#copies.replacementOf(copy);
    await this.#begin(copy, "filled", { alone: true });
    try {
      if (incoming) await this.#copies.update(copy, { whole: false });
      await allocation.run(async () => {
        const advice = ". The old content is kept until the new is whole; to do without, import into a new claim";
        if (!incoming) await this.#copies.requireRoom(area, sizeBytes, advice);
        await makeImage(scope, devices, target, sizeBytes);
      });
      if (block) await writePieces(target, sizeBytes, numbered(content));
      else await this.#extract(copy, target, content);
      for (const each of [target, image]) await release(scope, devices, each);
      await syncImage(target);
      await rename(target, image);
      await syncImage(image);
      await copy.mutex.run(() => this.#copies.update(copy, { whole: true, grown: false }));
    } finally {
      await removeImage(scope, devices, this.#copies.replacementOf(copy)).finally(() => this.#end(copy));
    }
  }

  /**
   * The content of a copy that is held, for the node that it moves to. A file system goes as an archive, because its
   * free blocks may hold what other files of this node once did.
   */
  async *send(copy: Copy): AsyncGenerator<Piece> {
    await this.#begin(copy, "moved", { alone: true });
    try {
      const image = this.#copies.imageOf(copy);
      if (copy.record.block) yield* withoutZeros(createReadStream(image, { highWaterMark: PIECE_BYTES }));
      else yield* numbered(this.#archive(copy, await this.#copies.devices.attach(image)));
      if (!copy.record.heldFor) throw busy("the move was given up");
    } finally {
      await this.#end(copy);
    }
  }

  /** Fills an incoming copy with what another node sends. */
  async receive(copy: Copy, pieces: AsyncIterable<Piece>): Promise<void> {
    if (!copy.record.incoming) return;
    const [image, { sizeBytes, block }] = [this.#copies.imageOf(copy), copy.record];
    await this.#begin(copy, "filled", { alone: true });
    try {
      // A copy from an earlier attempt may be whole, and yet older than the source.
      await copy.mutex.run(() => this.#copies.update(copy, { whole: false }));
      await makeImage(this.#copies.scope, this.#copies.devices, image, sizeBytes);
      if (block) await writePieces(image, sizeBytes, pieces);
      else await this.#extract(copy, image, dataOf(pieces));
      await syncImage(image);
      await copy.mutex.run(() => this.#copies.update(copy, { whole: true }));
    } finally {
      await this.#end(copy);
    }
  }

  async *#archive(copy: Copy, source: string, options: readonly string[] = []): Bytes {
    const directory = `--directory=${await this.#mount(copy, source)}`;
    try {
      const args = ["--create", "--format=posix", "--sparse", ...FAITHFULLY, directory, ...options, "."];
      yield* filter(this.#copies.scope, "tar", args);
    } finally {
      await this.#unmount(copy);
    }
  }

  async #extract(copy: Copy, image: string, archive: Bytes): Promise<void> {
    const { scope, devices } = this.#copies;
    await formatImage(scope, devices, image);
    const point = await this.#mount(copy, await devices.attach(image));
    try {
      const args = ["--extract", "--ignore-zeros", "--same-permissions", ...FAITHFULLY, `--directory=${point}`];
      for await (const _ of filter(scope, "tar", args, toItsEnd(archive)));
      await execute(scope, "sync", ["--file-system", point]);
    } catch (error) {
      if (error instanceof RpcError) throw error;
      throw new RpcError(Code.INVALID_ARGUMENT, `it cannot be unpacked into the volume: ${messageOf(error)}`);
    } finally {
      await this.#unmount(copy);
    }
  }

  #begin(copy: Copy, transfer: Copy["transfer"], { alone }: { alone: boolean }): Promise<void> {
    return copy.mutex.run(async () => {
      if (this.#copies.get(copy.id).transfer) throw busy(`the volume is being ${copy.transfer}; try again afterwards`);
      if (alone && !(await this.#copies.settle(copy)))
        throw busy("a pod uses the volume; scale its workload to 0 first");
      copy.transfer = transfer;
      if (transfer === "filled") copy.usedBytes = undefined;
    });
  }

  async #end(copy: Copy): Promise<void> {
    copy.transfer = undefined;
    await copy.mutex.run(() => this.#copies.settle(copy));
  }

  async #mount({ id }: Copy, source: string): Promise<string> {
    const point = join(this.#mounts, id);
    await mkdir(point, { recursive: true });
    await execute(this.#copies.scope, "mount", [
      "--types=ext4",
      "--options=nodev,nosuid,noexec,noatime",
      source,
      point,
    ]);
    return point;
  }

  async #unmount({ id }: Copy): Promise<void> {
    const point = join(this.#mounts, id);
    if (!(await isMounted(point))) return;
    await execute(this.#copies.scope, "umount", [point]);
    await rmdir(point);
  }
}
