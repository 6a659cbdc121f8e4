import { promisify } from "node:util";
import { constants, gzip } from "node:zlib";
import { type Bytes, inBatches } from "./bytes.ts";

const SAMPLES = 8;
const SAMPLE_BYTES = 512;
/** More than gzip adds to bytes that it cannot shrink, so that its output is one buffer. */
const OVERHEAD_BYTES = 1024;

const pack = (bytes: Uint8Array, level: number): Promise<Buffer> =>
  promisify(gzip)(bytes, { level, chunkSize: bytes.length + OVERHEAD_BYTES });

/** Gzip is slowest on bytes that it cannot shrink, such as encrypted Secrets. A sample of the batch finds those. */
async function levelFor(batch: Uint8Array): Promise<number> {
  const starts = Array.from({ length: SAMPLES }, (_, index) => Math.floor((index * batch.length) / SAMPLES));
  const sample = Buffer.concat(starts.map((start) => batch.subarray(start, start + SAMPLE_BYTES)));
  const packed = await pack(sample, constants.Z_BEST_SPEED);
  return packed.length < sample.length ? constants.Z_BEST_SPEED : constants.Z_NO_COMPRESSION;
}

/** Gives one gzip member for each batch. A reader of gzip takes a series of members as one stream. */
export async function* compressed(bytes: Bytes): Bytes {
  for await (const batch of inBatches(bytes)) yield await pack(batch, await levelFor(batch));
}
