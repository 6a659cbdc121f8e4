// A delta's chunk unpacks to a table and then new bytes. The table has a big-endian 32-bit number for each block of the
// chunk: 0 if the block is among the new bytes, and otherwise its place, counted from 1, in the same part of the base.

/** The root file system and its hash tree both have blocks of this size, so a file that only moves is not sent again. */
export const BLOCK_BYTES = 4096;
const ENTRY_BYTES = 4;

/** Fills `into` with the base's bytes from `position` on. */
export type ReadBase = (into: Buffer, position: number) => Promise<unknown>;

export const tableBytes = (chunkBytes: number): number => Math.ceil(chunkBytes / BLOCK_BYTES) * ENTRY_BYTES;

export function* blocksOf(bytes: Buffer): Generator<Buffer> {
  for (let at = 0; at < bytes.length; at += BLOCK_BYTES) yield bytes.subarray(at, at + BLOCK_BYTES);
}

/** `placeOf` gives a block's place in the base, or 0. */
export function encodeDifference(content: Buffer, placeOf: (block: Buffer) => number): Buffer {
  const table = Buffer.alloc(tableBytes(content.length));
  const fresh: Buffer[] = [];
  let entry = 0;
  for (const block of blocksOf(content)) {
    const place = placeOf(block);
    entry = table.writeUInt32BE(place, entry);
    if (place === 0) fresh.push(block);
  }
  return Buffer.concat([table, ...fresh]);
}

/** The result is sound only if it has the chunk's signed digest. Neighbouring blocks of the base are read together. */
export async function applyDifference(difference: Buffer, size: number, readBase: ReadBase): Promise<Buffer> {
  const content = Buffer.alloc(size);
  const table = difference.subarray(0, tableBytes(size));
  const places = Array.from({ length: table.length / ENTRY_BYTES }, (_, at) => table.readUInt32BE(at * ENTRY_BYTES));
  let fresh = difference.subarray(table.length);
  for (let first = 0, count = 1; first < places.length; first += count) {
    const place = places[first] ?? 0;
    for (count = 1; place > 0 && places[first + count] === place + count; ) count++;
    const run = content.subarray(first * BLOCK_BYTES, (first + count) * BLOCK_BYTES);
    if (place > 0) await readBase(run, (place - 1) * BLOCK_BYTES);
    else fresh = fresh.subarray(fresh.copy(run));
  }
  return content;
}
