// A sandbox shares its host's kernel, and must leave nothing behind however it ends. So an image is attached only by
// mounting it, which makes a loop device that goes with the last mount, and no file system is ever frozen.
import { existsSync } from "node:fs";
import { readdir, readlink, rm } from "node:fs/promises";
import { basename } from "node:path";
import { execute, type Scope } from "cairn-os/plugin";
import {
  blockAttribute,
  type Device,
  type Devices,
  findDevice,
  mountPointsOf,
  mountTable,
  type Snapshot,
} from "./devices.ts";

const LOOP_CONTROL = ["/dev/loop-control", "c", "10", "237"] as const;
const COPY_ATTEMPTS = 3;
/** The place of the written sectors among a device's counters. */
const SECTORS_WRITTEN = 6;

/** Signals the processes of the containers that have the device mounted. */
async function signalUsers({ number }: Device, signal: NodeJS.Signals): Promise<void> {
  const own = await readlink("/proc/self/ns/mnt");
  const signalIfUser = async (pid: string): Promise<void> => {
    if ((await readlink(`/proc/${pid}/ns/mnt`)) === own) return;
    if ((await mountTable(pid)).some(({ device }) => device === number)) process.kill(Number(pid), signal);
  };
  // A process may end at any time.
  await Promise.allSettled((await readdir("/proc")).filter((name) => /^\d+$/.test(name)).map(signalIfUser));
}

export class SandboxDevices implements Devices {
  readonly mapsExtents = false;
  readonly #scope: Scope;

  constructor(scope: Scope) {
    this.#scope = scope;
  }

  find(image: string): Promise<Device | undefined> {
    return findDevice("loop", "loop/backing_file", (file) => file.endsWith(`/${basename(image)}`));
  }

  /** Makes the files of the host's free loop devices, of which `mount` takes one. */
  async attach(image: string): Promise<string> {
    await this.#makeNode(...LOOP_CONTROL);
    await execute(this.#scope, "losetup", ["--find"]);
    for (const name of (await readdir("/sys/block")).filter((each) => each.startsWith("loop"))) {
      if (await blockAttribute(name, "loop/backing_file")) continue;
      await this.#makeNode(`/dev/${name}`, "b", ...(await blockAttribute(name, "dev")).split(":"));
    }
    return image;
  }

  async detach(image: string): Promise<boolean> {
    return !(await this.find(image));
  }

  async resize(image: string): Promise<void> {
    await execute(this.#scope, "losetup", ["--set-capacity", `/dev/${(await this.find(image))?.name}`]);
  }

  /** Stops the volume's users while it copies the image. */
  async snapshot(image: string, scratch: string): Promise<Snapshot> {
    const device = await this.find(image);
    const written = async () => device && (await blockAttribute(device.name, "stat")).split(/\s+/)[SECTORS_WRITTEN];
    const discard = (): Promise<void> => rm(scratch, { force: true });
    try {
      for (let attempt = 0; attempt < COPY_ATTEMPTS; attempt++) {
        if (device) await signalUsers(device, "SIGSTOP");
        const [point] = await mountPointsOf(device);
        if (point) await execute(this.#scope, "sync", ["--file-system", point]);
        const before = await written();
        await execute(this.#scope, "cp", ["--sparse=always", image, scratch]);
        if ((await written()) === before) return { path: await this.attach(scratch), discard };
      }
      throw new Error("the volume kept changing while it was copied");
    } catch (error) {
      await discard();
      throw error;
    } finally {
      await this.recover(image);
    }
  }

  async recover(image: string): Promise<void> {
    const device = await this.find(image);
    if (device) await signalUsers(device, "SIGCONT");
  }

  async #makeNode(path: string, ...numbers: string[]): Promise<void> {
    // Another volume may make it meanwhile.
    if (!existsSync(path)) await execute(this.#scope, "mknod", ["--mode=600", path, ...numbers], { accept: [0, 1] });
  }
}
