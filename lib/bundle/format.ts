// An update bundle is MAGIC, the format and the header's length as big-endian 32-bit numbers, a BundleHeader, and then
// the chunks that its signed manifest lists: the system's, then the kernel's. Each can be checked as it arrives.
// A delta is laid out alike under a format number of its own, and `delta.ts` says what its chunks hold.
import { sign } from "node:crypto";
import { BundleHeader, BundleManifest } from "../../proto/generated/index.ts";
import type { Init } from "../formats/protobuf.ts";
import type { KeyPair } from "../pki/identity.ts";

export const MAGIC = Buffer.from("CAIRNUP\n");
export const FORMAT = 1;
export const DELTA_FORMAT = 2;
export const PREAMBLE_BYTES = MAGIC.length + 8;
export const MAX_HEADER_BYTES = 64 * 1024;
export const CHUNK_BYTES = 4 * 1024 * 1024;
/** The ESP has room for both slots' kernels at this size. */
export const MAX_KERNEL_BYTES = 96 * 1024 * 1024;

/** The prefix keeps a signature that the key made for any other purpose, or for the other format, from passing. */
export function signedBytes(manifest: Uint8Array, format: number): Buffer {
  return Buffer.concat([Buffer.from(`cairn update ${format === DELTA_FORMAT ? "delta" : "bundle"}\0`), manifest]);
}

/** All that comes before the chunks. */
export function encodeHeader(header: Init<BundleHeader>, format = FORMAT): Buffer {
  const encoded = BundleHeader.encode(header);
  const numbers = Buffer.alloc(8);
  numbers.writeUInt32BE(encoded.length, numbers.writeUInt32BE(format));
  return Buffer.concat([MAGIC, numbers, encoded]);
}

export function signedHeader(contents: Init<BundleManifest>, { publicKey, privateKey }: KeyPair): Buffer {
  const manifest = BundleManifest.encode(contents);
  const format = contents.base ? DELTA_FORMAT : FORMAT;
  return encodeHeader(
    { manifest, publicKey, signature: sign(null, signedBytes(manifest, format), privateKey) },
    format,
  );
}
