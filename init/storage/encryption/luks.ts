import { open, readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { passphraseOf } from "../../../lib/pki/recovery-key.ts";
import type { DiskRecord } from "../../../proto/generated/index.ts";
import { type ExecuteOptions, execute, type Result } from "../../runtime/processes.ts";
import type { Scope } from "../../runtime/scope.ts";
import { CIPHER, type Header, METADATA_BYTES, readHeader, renderToken, volumeIdIn } from "./luks-header.ts";
import { withScratch } from "./scratch.ts";

export const VOLUME_KEY_BYTES = 64;
const MAPPED_NAME = "data";
export const MAPPED_DEVICE = `/dev/mapper/${MAPPED_NAME}`;
const WRONG_KEY = 2;

/**
 * Every key has 256 random bits, so stretching it would only slow the boot. This is the least that cryptsetup accepts.
 */
const NO_STRETCHING = ["--pbkdf=pbkdf2", "--pbkdf-force-iterations=1000"];
/** The size of both copies of the header and all key slots together. */
const HEADER_BYTES = 4 * 1024 * 1024;
const LAYOUT = [
  `--luks2-metadata-size=${METADATA_BYTES}`,
  `--luks2-keyslots-size=${HEADER_BYTES - 2 * METADATA_BYTES}`,
];
const ENCRYPTION = [`--cipher=${CIPHER}`, `--key-size=${8 * VOLUME_KEY_BYTES}`];
/**
 * dm-crypt's work queues add latency to each of etcd's writes, and gain nothing on a processor with AES instructions.
 */
const NO_QUEUES = ["--perf-no_read_workqueue", "--perf-no_write_workqueue"];

export interface SlotKey {
  readonly number: number;
  readonly key: Uint8Array;
}

/** One LUKS2 device, through cryptsetup. Each change is atomic. Keys travel by pipe or by a file in memory. */
export class Luks {
  readonly device: string;

  constructor(device: string) {
    this.device = device;
  }

  header(): Promise<Header | undefined> {
    return readHeader(this.device);
  }

  /** cryptsetup reads the header for this, since of two copies that differ it may use another than `header` does. */
  async volumeId(scope: Scope): Promise<string> {
    return volumeIdIn(this.device, (await this.#run(scope, ["luksDump", "--dump-json-metadata", this.device])).stdout);
  }

  format(scope: Scope, volumeKey: Uint8Array, { number, key }: SlotKey): Promise<void> {
    const flags = [
      "--type=luks2",
      ...LAYOUT,
      ...ENCRYPTION,
      "--sector-size=4096",
      `--key-slot=${number}`,
      "--key-file=-",
    ];
    return this.#writeSlot(scope, volumeKey, key, ["luksFormat", ...flags]);
  }

  addSlot(scope: Scope, volumeKey: Uint8Array, { number, key }: SlotKey): Promise<void> {
    return this.#writeSlot(scope, volumeKey, key, ["luksAddKey", `--new-key-slot=${number}`, "--new-keyfile=-"]);
  }

  async eraseSlot(scope: Scope, number: number): Promise<void> {
    await this.#run(scope, ["luksKillSlot", this.device, String(number)]);
  }

  async eraseAllSlots(scope: Scope): Promise<void> {
    await this.#run(scope, ["erase", this.device]);
  }

  async wipeHeader(): Promise<void> {
    const file = await open(this.device, "r+");
    try {
      await file.writeFile(Buffer.alloc(HEADER_BYTES));
      await file.sync();
    } finally {
      await file.close();
    }
  }

  async writeRecord(scope: Scope, record: DiskRecord): Promise<void> {
    const args = ["token", "import", "--token-id=0", "--token-replace", this.device];
    await this.#run(scope, args, { input: renderToken(record) });
  }

  volumeKey(scope: Scope, { key }: SlotKey): Promise<Buffer> {
    return withScratch(async (directory) => {
      const file = join(directory, "volume");
      const args = ["luksDump", "--dump-volume-key", `--volume-key-file=${file}`, "--key-file=-", this.device];
      await this.#run(scope, args, { input: passphraseOf(key) });
      return readFile(file);
    });
  }

  /** Makes the content appear at `MAPPED_DEVICE`. Resolves to false if the key is wrong. */
  async open(scope: Scope, { number, key }: SlotKey): Promise<boolean> {
    const args = [
      "open",
      "--type=luks2",
      ...NO_QUEUES,
      `--key-slot=${number}`,
      "--key-file=-",
      this.device,
      MAPPED_NAME,
    ];
    return (await this.#run(scope, args, { input: passphraseOf(key), accept: [0, WRONG_KEY] })).code === 0;
  }

  /** Extends the content to the end of a device that has grown. */
  async grow(scope: Scope, key: Uint8Array): Promise<void> {
    await this.#run(scope, ["resize", "--key-file=-", MAPPED_NAME], { input: passphraseOf(key) });
  }

  async close(scope: Scope): Promise<void> {
    await this.#run(scope, ["close", MAPPED_NAME]);
  }

  #writeSlot(scope: Scope, volumeKey: Uint8Array, key: Uint8Array, command: readonly string[]): Promise<void> {
    return withScratch(async (directory) => {
      const file = join(directory, "volume");
      await writeFile(file, volumeKey);
      const args = [...command, ...NO_STRETCHING, `--volume-key-file=${file}`, this.device];
      await this.#run(scope, args, { input: passphraseOf(key) });
    });
  }

  /** Runs cryptsetup, telling it not to wait for udev. */
  #run(scope: Scope, args: readonly string[], options: ExecuteOptions = {}): Promise<Result> {
    return execute(scope, "cryptsetup", ["--batch-mode", ...args], { ...options, env: { DM_DISABLE_UDEV: "1" } });
  }
}
