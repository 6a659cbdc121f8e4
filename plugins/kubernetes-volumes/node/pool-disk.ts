// One disk of a pool: ext4 on the whole disk, inside LUKS2 if the node's data partition is encrypted.
import { existsSync } from "node:fs";
import { mkdir, open, readdir } from "node:fs/promises";
import { execute, type Scope } from "cairn-os/plugin";
import { shareDevice, unshareDevice } from "cairn-os/plugin/files";
import type { Disk } from "cairn-os/plugin/messages";
import { MIB } from "../names.ts";
import { blockAttribute, isMounted, mountTable } from "./devices.ts";
import { REPAIRED } from "./images.ts";
import { MappedDevices } from "./mapped-devices.ts";

/** This covers LUKS2's key slots. */
const WIPED_BYTES = 16 * MIB;
/** The key is random, so stretching it would only slow the boot. */
const LUKS = ["--type=luks2", "--sector-size=4096", "--pbkdf=pbkdf2", "--pbkdf-force-iterations=1000"];
const NO_QUEUES = ["--perf-no_read_workqueue", "--perf-no_write_workqueue"];
/** It holds only a few large files. */
const LAYOUT = ["-T", "largefile4", "-N", "1024", "-b", "4096", "-m", "0", "-L", "cairn-pool"];

/** Whether the device with this number is built on the disk. */
async function liesOn(number: string, disk: string): Promise<boolean> {
  const below = await readdir(`/sys/dev/block/${number}/slaves`).catch((): string[] => []);
  const numbers = await Promise.all(below.map((name) => blockAttribute(name, "dev")));
  return below.includes(disk) || (await Promise.all(numbers.map((each) => liesOn(each, disk)))).includes(true);
}

export class PoolDisk {
  readonly #scope: Scope;
  readonly #uuid: string;
  readonly #key: Uint8Array;
  readonly #mapping: string;
  readonly mountPoint: string;

  /** An empty key means no encryption. */
  constructor(scope: Scope, uuid: string, key: Uint8Array, mountPoint: string) {
    this.#scope = scope;
    this.#uuid = uuid;
    this.#key = key;
    this.#mapping = `cairn-pool-${uuid}`;
    this.mountPoint = mountPoint;
  }

  async format({ path }: Disk): Promise<void> {
    await this.close();
    const isEncrypted = this.#key.length > 0;
    if (isEncrypted) await this.#cryptsetup("luksFormat", ...LUKS, `--uuid=${this.#uuid}`, "--key-file=-", path);
    const named = isEncrypted ? [] : ["-U", this.#uuid];
    await execute(this.#scope, "mkfs.ext4", ["-q", "-F", ...LAYOUT, ...named, await this.#unlock(path)]);
  }

  async open({ name, path }: Disk): Promise<void> {
    const mount = (await mountTable()).find(({ point }) => point === this.mountPoint);
    if (mount && (await liesOn(mount.device, name))) return;
    // A disk that dropped out and came back is another device, and what was built on the former one is dead.
    await this.close().catch(() =>
      Promise.reject(new Error("pods still use it as it was before it dropped out; restart them")),
    );
    const device = await this.#unlock(path);
    await execute(this.#scope, "e2fsck", ["-p", device], { accept: REPAIRED });
    await mkdir(this.mountPoint, { recursive: true });
    await execute(this.#scope, "mount", [
      "--types=ext4",
      "--options=nodev,nosuid,noexec,noatime",
      await shareDevice(this.#scope, `${this.#mapping}-shared`, device),
      this.mountPoint,
    ]);
  }

  /** Throws while a volume on it is in use. */
  async close(): Promise<void> {
    // A volume's device lies beside the file system, so it does not keep that from being unmounted.
    const images = await readdir(this.mountPoint, { recursive: true }).catch(() => []);
    for (const image of images) {
      if (await new MappedDevices(this.#scope).find(image)) throw new Error("a volume on it is in use");
    }
    if (await isMounted(this.mountPoint)) await execute(this.#scope, "umount", [this.mountPoint]);
    await unshareDevice(this.#scope, `${this.#mapping}-shared`);
    if (existsSync(`/dev/mapper/${this.#mapping}`)) await this.#cryptsetup("close", this.#mapping);
  }

  /** Makes it blank. Its signature goes last, so that a wipe which is cut off finds the disk again. */
  async wipe({ path, size }: Disk): Promise<void> {
    await this.close();
    const file = await open(path, "r+");
    try {
      for (const [position, length] of [
        [size - MIB, MIB],
        [MIB, WIPED_BYTES - MIB],
        [0, MIB],
      ] as const) {
        await file.write(Buffer.alloc(length), 0, length, position);
        await file.sync();
      }
    } finally {
      await file.close();
    }
  }

  async #unlock(path: string): Promise<string> {
    if (this.#key.length === 0) return path;
    const device = `/dev/mapper/${this.#mapping}`;
    if (!existsSync(device)) await this.#cryptsetup("open", ...NO_QUEUES, "--key-file=-", path, this.#mapping);
    return device;
  }

  #cryptsetup(...args: string[]): Promise<unknown> {
    return execute(this.#scope, "cryptsetup", ["--batch-mode", ...args], {
      input: this.#key,
      env: { DM_DISABLE_UDEV: "1" },
    });
  }
}
