import { createHash } from "node:crypto";
import { DiskRecord } from "../../../proto/generated/index.ts";
import { readAt } from "../limited-read.ts";

/** The size of each of the header's two copies. */
export const METADATA_BYTES = 256 * 1024;

const MAGICS = ["LUKS\xba\xbe", "SKUL\xba\xbe"];
const FIELD = { sequence: 16, checksum: 448, json: 4096 };
const CHECKSUM = { bytes: 32, fieldBytes: 64 };
const TOKEN_TYPE = "cairn";
const FORMAT_VERSION = 1;
export const CIPHER = "aes-xts-plain64";

export interface Header {
  /** The numbers of the key slots that exist. */
  readonly present: readonly number[];
  readonly record: DiskRecord;
}

interface Metadata {
  keyslots: Record<string, unknown>;
  segments: Record<string, { encryption?: string }>;
  digests: Record<string, object>;
  tokens: Record<string, { type: string; format: number; record: string }>;
}

export function renderToken(record: DiskRecord): string {
  const encoded = DiskRecord.encode(record).toString("base64");
  return JSON.stringify({ type: TOKEN_TYPE, keyslots: [], format: FORMAT_VERSION, record: encoded });
}

/** Anyone who has the disk can name a cipher that encrypts nothing, and so feed the node data or read what it writes. */
function checkCipher(device: string, { segments }: Metadata): void {
  if (Object.values(segments ?? {}).some((segment) => segment?.encryption !== CIPHER))
    throw new Error(`the LUKS2 header of ${device} names another cipher than ${CIPHER}, so it has been tampered with`);
}

/** A digest, in hex, of all in the metadata that decides which volume key opens the data. Changes of slots keep it. */
export function volumeIdIn(device: string, json: string): string {
  const metadata: Metadata = JSON.parse(json);
  checkCipher(device, metadata);
  const digests = Object.values(metadata.digests).map((digest) =>
    Object.entries(digest)
      .filter(([name]) => name !== "keyslots")
      .sort(),
  );
  return createHash("sha256")
    .update(JSON.stringify([Object.keys(metadata.segments), digests]))
    .digest("hex");
}

function isIntact(copy: Buffer): boolean {
  const hash = createHash("sha256")
    .update(copy.subarray(0, FIELD.checksum))
    .update(Buffer.alloc(CHECKSUM.fieldBytes))
    .update(copy.subarray(FIELD.checksum + CHECKSUM.fieldBytes));
  return hash.digest().equals(copy.subarray(FIELD.checksum, FIELD.checksum + CHECKSUM.bytes));
}

/** An intact header may still hold a token that was edited by hand. */
function parseMetadata(device: string, json: string): Header {
  const unreadable = (): Error => new Error(`the record of keys in the LUKS2 header of ${device} is damaged`);
  const orUnreadable = <T>(read: () => T): T => {
    try {
      return read();
    } catch {
      throw unreadable();
    }
  };
  const { present, token } = orUnreadable(() => {
    const { keyslots, tokens }: Metadata = JSON.parse(json);
    const token = Object.values(tokens).find(({ type }) => type === TOKEN_TYPE);
    return { present: Object.keys(keyslots).map(Number), token };
  });
  checkCipher(device, JSON.parse(json));
  if (!token) throw new Error(`${device} is encrypted, but its header does not say where its keys are`);
  if (![token.format, ...present].every(Number.isInteger)) throw unreadable();
  if (token.format > FORMAT_VERSION) {
    throw new Error(`the keys of ${device} are in format ${token.format}: boot the newer version that wrote them`);
  }
  const record = orUnreadable(() => DiskRecord.decode(Buffer.from(token.record, "base64")));
  if (!record.node) throw unreadable();
  return { present, record };
}

/**
 * A device's LUKS2 header, or undefined if it has none. Like cryptsetup, it takes the newer of the copies that are
 * intact. Every boot needs this, so it is read here rather than by a program; writing is left to cryptsetup.
 */
export async function readHeader(device: string): Promise<Header | undefined> {
  const both = await readAt(device, 0, MAGICS.length * METADATA_BYTES);
  const copies = MAGICS.flatMap((magic, index) => {
    const copy = both.subarray(index * METADATA_BYTES, (index + 1) * METADATA_BYTES);
    return copy.toString("latin1", 0, magic.length) === magic ? [copy] : [];
  });
  if (copies.length === 0) return undefined;
  const sequence = (copy: Buffer): bigint => copy.readBigUInt64BE(FIELD.sequence);
  const newest = copies.sort((a, b) => Number(sequence(b) - sequence(a))).find(isIntact);
  if (!newest) throw new Error(`both copies of the LUKS2 header of ${device} are damaged`);
  return parseMetadata(device, newest.toString("utf8", FIELD.json, newest.indexOf(0, FIELD.json)));
}
