import { type FileHandle, open } from "node:fs/promises";
import { promisify } from "node:util";
import zlib from "node:zlib";
import { applyDifference, type ReadBase, tableBytes } from "../../lib/bundle/delta.ts";
import { type Bundle, hasDigest, refusal, type VerifiedChunk } from "../../lib/bundle/reader.ts";
import { messageOf } from "../../lib/text/errors.ts";

/** Syncing at this interval keeps a large backlog of dirty pages from holding up etcd's own syncs. */
const SYNC_EVERY_BYTES = 32 * 1024 * 1024;

/** Unpacks one chunk to no more than `size` bytes. */
export type Unpack = (packed: Buffer, size: number) => Promise<Buffer>;

/**
 * The image's Node has Zstandard. The cast is needed because the types are those of the oldest Node that runs cairnctl,
 * which lacks it.
 */
export const unpackZstandard: Unpack = (packed, size) => {
  const { zstdDecompress } = zlib as unknown as { zstdDecompress: typeof zlib.brotliDecompress };
  return promisify(zstdDecompress)(packed, { maxOutputLength: size, chunkSize: size + zlib.constants.Z_MIN_CHUNK });
};

/** What the node runs, from which a delta takes the blocks that it leaves out. */
export interface RunningSystem {
  readonly device: string;
  readonly kernel: Buffer;
}

async function contentOf(chunk: VerifiedChunk, unpack: Unpack, readBase: ReadBase | undefined): Promise<Buffer> {
  const { part, size, packed, contentSha256 } = chunk;
  const bytes = await unpack(packed, readBase ? size + tableBytes(size) : size).catch((error: unknown) => {
    throw refusal(`a chunk of its ${part} cannot be unpacked: ${messageOf(error)}`);
  });
  if (!readBase) {
    if (bytes.length === size) return bytes;
    throw refusal(`a chunk of its ${part} does not have the size that its manifest gives`);
  }
  const content = await applyDifference(bytes, size, readBase);
  if (await hasDigest(content, contentSha256)) return content;
  throw refusal(`it is a delta, and with the running ${part} it does not make what was signed; use the .bundle file`);
}

/**
 * Writes a bundle's system to a slot, a chunk at a time, and returns its kernel once all of the bundle has passed. Only a
 * delta is given a `base`.
 */
export async function writeSlot(
  bundle: Bundle,
  device: string,
  unpack: Unpack,
  base?: RunningSystem,
): Promise<Buffer[]> {
  const kernel: Buffer[] = [];
  const slot = await open(device, "r+");
  let running: FileHandle | undefined;
  try {
    running = base && (await open(base.device));
    const readers: Record<VerifiedChunk["part"], ReadBase> | undefined = base && {
      system: async (into, position) => running?.read(into, 0, into.length, position),
      kernel: async (into, position) => base.kernel.subarray(position).copy(into),
    };
    let unsynced = 0;
    for await (const chunk of bundle.chunks()) {
      const bytes = await contentOf(chunk, unpack, readers?.[chunk.part]);
      if (chunk.part === "kernel") kernel.push(bytes);
      else await slot.writeFile(bytes);
      unsynced = (unsynced + chunk.size) % SYNC_EVERY_BYTES;
      if (unsynced < chunk.size) await slot.datasync();
    }
    await slot.sync();
  } finally {
    await Promise.all([slot.close(), running?.close()]);
  }
  return kernel;
}
