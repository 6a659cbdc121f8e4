export type Bytes = AsyncIterable<Uint8Array>;

/** The bytes are not a whole backup that this version can read. The message completes "it ...". */
export class BadBackupError extends Error {}

const BATCH_BYTES = 512 * 1024;

/** Joins small chunks, because each costs init as much to pass on as a large one. */
export async function* inBatches(bytes: Bytes): Bytes {
  let [batch, length] = [[] as Uint8Array[], 0];
  for await (const chunk of bytes) {
    batch.push(chunk);
    length += chunk.length;
    if (length < BATCH_BYTES) continue;
    yield Buffer.concat(batch);
    [batch, length] = [[], 0];
  }
  if (length > 0) yield Buffer.concat(batch);
}
