// A volume's content as it travels: in pieces, each with its place in the whole.
import { open } from "node:fs/promises";
import type { Bytes } from "cairn-os/plugin/files";
import type { VolumePiece } from "cairn-os/plugin/messages";
import { Code, RpcError } from "cairn-os/plugin/rpc";
import { formatSize } from "cairn-os/plugin/text";
import { MIB } from "../names.ts";

export const PIECE_BYTES = 256 * 1024;
const ZEROS = Buffer.alloc(PIECE_BYTES);
/** A reader hears at least this often how far a run of zeros reaches. */
const SILENT_BYTES = 256 * MIB;
const TAR_END = ZEROS.subarray(0, 1024);

export type Piece = Pick<VolumePiece, "data" | "offset">;

export async function* withoutZeros(content: Bytes): AsyncGenerator<Piece> {
  let told = 0;
  for await (const { data, offset } of numbered(content)) {
    const isZero = ZEROS.equals(data);
    if (isZero && offset - told < SILENT_BYTES) continue;
    told = offset;
    yield { data: isZero ? new Uint8Array() : data, offset };
  }
}

export async function* dataOf(pieces: AsyncIterable<Piece>): Bytes {
  for await (const { data } of pieces) yield data;
}

export async function* numbered(content: Bytes): AsyncGenerator<Piece> {
  let offset = 0;
  for await (const data of content) {
    yield { data, offset };
    offset += data.length;
  }
}

export async function writePieces(image: string, sizeBytes: number, pieces: AsyncIterable<Piece>): Promise<void> {
  const file = await open(image, "r+");
  try {
    for await (const { data, offset } of pieces) {
      if (!(offset >= 0 && offset + data.length <= sizeBytes)) {
        throw new RpcError(Code.INVALID_ARGUMENT, `it is larger than the volume's ${formatSize(sizeBytes)}`);
      }
      const { bytesWritten } = await file.write(data, 0, data.length, offset);
      if (bytesWritten < data.length) throw new Error("its disk is full");
    }
  } finally {
    await file.close();
  }
}

/** tar takes an archive that stops between two files for a whole one. A whole one ends with two blocks of zeros. */
export async function* toItsEnd(archive: Bytes): Bytes {
  let tail = Buffer.alloc(0);
  for await (const data of archive) {
    tail = Buffer.concat([tail, data.subarray(-TAR_END.length)]).subarray(-TAR_END.length);
    yield data;
  }
  if (!tail.equals(TAR_END)) throw new RpcError(Code.INVALID_ARGUMENT, "it is not a whole, uncompressed tar archive");
}
