import { randomUUID } from "node:crypto";
import { chmod, type FileHandle, mkdtemp, open, rename, rm, stat, truncate } from "node:fs/promises";
import { tmpdir } from "node:os";
import { dirname, join, resolve } from "node:path";
import { syncDirectory } from "../lib/files/files.ts";
import { ESP, ESP_PARAMETERS_PATH, IMAGE_BYTES, SECTOR_BYTES } from "../lib/formats/disk-layout.ts";
import { formatSize } from "../lib/text/sizes.ts";
import { putFileOnEsp, reformatEsp } from "./esp.ts";
import { copySparse } from "./export.ts";
import { imageProblem, writePartitionTable } from "./partition-table.ts";
import { type Job, run } from "./programs.ts";
import { claimDisk, type Target } from "./target.ts";

const CHUNK_BYTES = 8 * 2 ** 20;
const CHUNKS_PER_REPORT = 32;

/** Throws unless the file is a whole raw Cairn image that has never been booted. */
export async function checkImage(path: string): Promise<void> {
  const remedy = "Use the .raw file that cairnctl image build makes.";
  const status = await stat(path).catch(() => undefined);
  if (!status?.isFile()) throw new Error(`There is no image file ${path}. ${remedy}`);
  const problem = await imageProblem(resolve(path));
  if (problem) throw new Error(`${path} ${problem}. ${remedy}`);
}

async function writeAll(disk: FileHandle, bytes: Uint8Array, position: number): Promise<void> {
  for (let done = 0; done < bytes.length; ) {
    done += (await disk.write(bytes, done, bytes.length - done, position + done)).bytesWritten;
  }
}

/** Zeros are written too: what the disk held before must not show through in a slot or in the data partition. */
async function copyToDisk(image: FileHandle, disk: FileHandle, { onProgress, signal }: Job): Promise<void> {
  const buffer = Buffer.alloc(CHUNK_BYTES);
  // The partition table is erased first and written last, so that a half-written disk does not boot.
  await writeAll(disk, buffer, 0);
  const chunks = Math.ceil(IMAGE_BYTES / CHUNK_BYTES);
  for (let count = 1; count <= chunks; count++) {
    signal?.throwIfAborted();
    const position = (count % chunks) * CHUNK_BYTES;
    const { bytesRead } = await image.read(buffer, 0, CHUNK_BYTES, position);
    if (position === 0) await disk.sync();
    await writeAll(disk, buffer.subarray(0, bytesRead), position);
    if (count % CHUNKS_PER_REPORT === 0) {
      // Progress is what has reached the disk, not the page cache.
      await disk.datasync();
      onProgress(`Written ${formatSize(count * CHUNK_BYTES)} of ${formatSize(IMAGE_BYTES)}`);
    }
  }
  await disk.sync();
}

async function writeDisk(image: FileHandle, path: string, job: Job): Promise<void> {
  const disk = await claimDisk(path);
  try {
    await copyToDisk(image, disk, job);
    // The backup GPT belongs at the disk's end, where an earlier table may have left its own.
    await run("sfdisk", ["--quiet", "--no-reread", "--no-tell-kernel", "--relocate", "gpt-bak-std", path]);
    await disk.sync();
  } finally {
    await disk.close();
  }
  // Only so that this host shows the new partitions; some devices cannot have any.
  await run("blockdev", ["--rereadpt", path]).catch(() => {});
}

/** Gives a copy of an image GUIDs of its own, and lays it out for sectors of this size. */
export async function individualise(image: string, sectorBytes = SECTOR_BYTES): Promise<void> {
  if (sectorBytes !== SECTOR_BYTES) {
    const file = await open(image, "r+");
    // The earlier table's copies are at other places than the new one's.
    for (const position of [0, IMAGE_BYTES - ESP.startBytes])
      await writeAll(file, Buffer.alloc(ESP.startBytes), position);
    await file.close();
    await reformatEsp(image, sectorBytes);
  }
  await writePartitionTable(image, randomUUID(), sectorBytes);
}

/**
 * Writes an image with a node's parameters and GUIDs of its own. The whole result is prepared aside first, where only
 * its owner can read the secrets in it, so the target is not touched unless that worked.
 */
export async function writeImage(image: string, parameters: Uint8Array, target: Target, job: Job): Promise<void> {
  const scratch = await mkdtemp(join(target.kind === "file" ? dirname(target.path) : tmpdir(), ".cairn-"));
  try {
    job.onProgress("Adding the parameters to the image");
    const prepared = join(scratch, "cairn.raw");
    await copySparse(image, prepared, job);
    await chmod(prepared, 0o600);
    await truncate(prepared, IMAGE_BYTES);
    await individualise(prepared, target.sectorBytes);
    await putFileOnEsp(prepared, ESP_PARAMETERS_PATH, parameters);
    const file = await open(prepared);
    await (target.kind === "disk" ? writeDisk(file, target.path, job) : file.sync()).finally(() => file.close());
    if (target.kind === "file") {
      job.signal?.throwIfAborted();
      await rename(prepared, target.path);
      await syncDirectory(dirname(target.path));
    }
  } finally {
    await rm(scratch, { recursive: true });
  }
}
