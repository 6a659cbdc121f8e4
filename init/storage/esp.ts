import { mkdir, readdir, rm } from "node:fs/promises";
import { dirname, join } from "node:path";
import { removeUnfinishedWrites, syncDirectory, writeAtomically } from "../../lib/files/files.ts";
import { messageOf } from "../../lib/text/errors.ts";
import type { Machine } from "../machine/machine.ts";
import { Mutex } from "../runtime/mutex.ts";
import { execute } from "../runtime/processes.ts";
import type { Scope } from "../runtime/scope.ts";
import { Notifier } from "../runtime/value.ts";
import { readLimited, statIfPresent } from "./limited-read.ts";

/** How to mount the ESP. A sandbox has none of this: its ESP is a directory that is always there. */
export interface EspDevice {
  readonly machine: Pick<Machine, "mount" | "unmount">;
  readonly path: string;
  /** Where the check before the first write runs. */
  readonly scope: Scope;
}

const MOST_CHECKS = 6;

/**
 * Repairs the file system, and returns whether that was needed. fsck.fat runs repeatedly, because one repair can call
 * for another that only its next run makes.
 */
async function mend(scope: Scope, path: string): Promise<boolean> {
  for (let check = 1; ; check++) {
    // Status 1 says that something was mended, or that it gave up.
    const { code } = await execute(scope, "fsck.fat", ["-a", path], { accept: check < MOST_CHECKS ? [0, 1] : [0] });
    if (code === 0) return check > 1;
  }
}

/**
 * Small files on the EFI system partition, by their paths from its top. FAT has no journal and the machine boots from
 * it, so it is mounted only during a call, and writable only for a write.
 */
export class Esp {
  /** Changes after each call that may have written. */
  readonly written = new Notifier();
  readonly #directory: string;
  readonly #device: EspDevice | undefined;
  readonly #mutex = new Mutex();
  #checked: Promise<void> | undefined;

  constructor(directory: string, device?: EspDevice) {
    this.#directory = directory;
    this.#device = device;
  }

  /** Undefined if there is no such file. One over `limit` bytes is refused unread. */
  read(name: string, limit: number): Promise<Buffer | undefined> {
    return this.use("read", (top) => readLimited(join(top, name), limit));
  }

  async write(name: string, content: Uint8Array | string): Promise<void> {
    await this.change(async (top) => {
      if (await mkdir(dirname(join(top, name)), { recursive: true })) await syncDirectory(top);
      await removeUnfinishedWrites(join(top, name));
      await writeAtomically(join(top, name), content);
    });
  }

  /** Like `use` for writing, after the check that comes before the first write. */
  async change<T>(work: (top: string) => Promise<T>): Promise<T> {
    await this.#checkOnce();
    return this.use("write", work);
  }

  /** Leaves the partition untouched if there is no such file. */
  async remove(name: string): Promise<void> {
    if (!(await this.use("read", (top) => statIfPresent(join(top, name))))) return;
    await this.change(async (top) => {
      await removeUnfinishedWrites(join(top, name));
      await rm(join(top, name), { force: true });
      await syncDirectory(dirname(join(top, name)));
    });
  }

  /** Mends what a power cut during a write has left, and frees the space that it lost. */
  async repair(scope: Scope): Promise<void> {
    const device = this.#device;
    if (!device) return;
    if (!(await this.#mutex.run(() => mend(scope, device.path)))) return;
    await this.use("write", async (top) => {
      for (const name of await readdir(top)) if (/^FSCK\d{4}\.REC$/i.test(name)) await rm(join(top, name));
    });
  }

  /**
   * Repairs before the first write: a write that was cut off can leave a name on clusters that count as free, and the
   * next file would share them.
   */
  #checkOnce(): Promise<void> | undefined {
    const scope = this.#device?.scope;
    this.#checked ??= scope && this.repair(scope).catch((error: unknown) => scope.log.warn("%s", messageOf(error)));
    return this.#checked;
  }

  /** Runs `work` with the partition mounted at `top`, after all earlier calls. It must not call this object. */
  use<T>(access: "read" | "write", work: (top: string) => Promise<T>): Promise<T> {
    return this.#mutex.run(async () => {
      await this.#device?.machine.mount({
        source: this.#device.path,
        target: this.#directory,
        type: "vfat",
        // Without dirsync, syncing a directory after a rename stores the new name, but not the file's place and size.
        flags: ["nosuid", "nodev", "noexec", "noatime", access === "read" ? "ro" : "dirsync"],
        options: "umask=0077",
      });
      try {
        return await work(this.#directory);
      } finally {
        await this.#device?.machine.unmount(this.#directory);
        if (access === "write") this.written.notify();
      }
    });
  }
}
