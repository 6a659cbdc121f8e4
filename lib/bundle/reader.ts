// Reads and verifies an update bundle as it streams in. `format.ts` defines its layout, `pieces.ts` carries it in
// messages, and `components.ts` and `version-skew.ts` decide whether a node may change to its versions.

import { createPublicKey, verify, webcrypto } from "node:crypto";
import { machine } from "node:os";
import { type BundleChunk, BundleHeader, BundleManifest } from "../../proto/generated/index.ts";
import { SLOT_A } from "../formats/disk-layout.ts";
import { type Codec, sameBytes } from "../formats/protobuf.ts";
import { VERSION_PATTERN } from "../formats/slot-entries.ts";
import { isSoundPublicKey, publicKeyInfo } from "../pki/identity.ts";
import { Code, RpcError } from "../rpc/status.ts";
import { excerpt, printable } from "../text/text.ts";
import { componentFaults } from "./components.ts";
import {
  CHUNK_BYTES,
  DELTA_FORMAT,
  FORMAT,
  MAGIC,
  MAX_HEADER_BYTES,
  MAX_KERNEL_BYTES,
  PREAMBLE_BYTES,
  signedBytes,
} from "./format.ts";

export interface VerifiedChunk {
  readonly part: "system" | "kernel";
  readonly size: number;
  readonly packed: Buffer;
  /** Empty unless the bundle is a delta. */
  readonly contentSha256: Uint8Array;
}

/** A bundle whose manifest is valid and signed by `publicKey`. `checkFit` decides whether to trust that key. */
export interface Bundle {
  readonly manifest: BundleManifest;
  readonly publicKey: Uint8Array;
  /** The bytes that came before the chunks. */
  readonly header: Buffer;
  /**
   * Reads the rest. It yields only chunks that match the manifest, and throws unless the bundle ends where it should.
   */
  chunks(): AsyncGenerator<VerifiedChunk>;
}

export function refusal(cause: string): RpcError {
  return new RpcError(Code.INVALID_ARGUMENT, `the bundle is refused: ${cause}`);
}

/** Unlike createHash, this works off the event loop. */
export async function hasDigest(bytes: Uint8Array, sha256: Uint8Array): Promise<boolean> {
  return sameBytes(new Uint8Array(await webcrypto.subtle.digest("SHA-256", bytes)), sha256);
}

/** Cuts a stream of pieces of any size into those that are asked for. */
class Cutter {
  position = 0;
  readonly #pieces: AsyncIterator<Uint8Array>;
  #rest: Uint8Array = Buffer.alloc(0);

  constructor(pieces: AsyncIterable<Uint8Array>) {
    this.#pieces = pieces[Symbol.asyncIterator]();
  }

  /** Returns fewer bytes only at the end of the stream. */
  async take(length: number): Promise<Buffer> {
    const taken = Buffer.allocUnsafe(length);
    let filled = 0;
    while (filled < length) {
      if (this.#rest.length === 0) {
        const next = await this.#pieces.next();
        if (next.done) break;
        this.#rest = next.value;
      }
      const part = this.#rest.subarray(0, length - filled);
      taken.set(part, filled);
      filled += part.length;
      this.#rest = this.#rest.subarray(part.length);
    }
    this.position += filled;
    return taken.subarray(0, filled);
  }
}

function decode<T>(codec: Codec<T>, bytes: Uint8Array): T {
  try {
    return codec.decode(bytes);
  } catch {
    throw refusal("its header is damaged");
  }
}

const total = (chunks: readonly BundleChunk[], field: "size" | "packedSize"): number =>
  chunks.reduce((sum, chunk) => sum + chunk[field], 0);

function checkManifest({ version, system, kernel, components, base }: BundleManifest): void {
  for (const name of base ? [version, base.version] : [version])
    if (!VERSION_PATTERN.test(name)) throw refusal(`"${printable(excerpt(name))}" is not a version`);
  const [fault] = componentFaults(components);
  if (fault) throw refusal(`its ${fault}`);
  for (const [part, chunks, limit] of [
    ["system", system, SLOT_A.sizeBytes],
    ["kernel", kernel, MAX_KERNEL_BYTES],
  ] as const) {
    const size = total(chunks, "size");
    if (size === 0) throw refusal(`it has no ${part}`);
    if (size > limit) throw refusal(`it is too large: its ${part} takes ${size} bytes, and there is room for ${limit}`);
    // Packing makes what it cannot shrink a little larger.
    if (chunks.some(({ size, packedSize }) => size > CHUNK_BYTES || packedSize > size + size / 128 + 128)) {
      throw refusal(`it is too large: a chunk of its ${part} is over the limit of ${CHUNK_BYTES} bytes`);
    }
  }
}

/** The bytes that the whole bundle takes. */
export const lengthOf = ({ header, manifest }: Bundle): number =>
  header.length + total([...manifest.system, ...manifest.kernel], "packedSize");

async function* readChunks(source: Cutter, { system, kernel }: BundleManifest): AsyncGenerator<VerifiedChunk> {
  const whole = source.position + total([...system, ...kernel], "packedSize");
  for (const [part, chunks] of [
    ["system", system],
    ["kernel", kernel],
  ] as const) {
    for (const { size, packedSize, sha256, contentSha256 } of chunks) {
      const start = source.position;
      const packed = await source.take(packedSize);
      if (packed.length < packedSize) throw refusal(`it is truncated: it has ${source.position} of ${whole} bytes`);
      if (!(await hasDigest(packed, sha256))) {
        throw refusal(`it has been altered: bytes ${start} to ${source.position} do not have their signed digest`);
      }
      yield { part, size, packed, contentSha256 };
    }
  }
  if ((await source.take(1)).length > 0) throw refusal(`it is too large: it goes on past its signed ${whole} bytes`);
}

/** Opens a bundle and verifies its header, without reading any further. */
export async function openBundle(pieces: AsyncIterable<Uint8Array>): Promise<Bundle> {
  const source = new Cutter(pieces);
  const preamble = await source.take(PREAMBLE_BYTES);
  if (preamble.length === 0) throw refusal("it is empty");
  if (!MAGIC.subarray(0, preamble.length).equals(preamble.subarray(0, MAGIC.length))) {
    throw refusal('it is not a Cairn update bundle; use the .bundle file that "cairnctl image build" makes');
  }
  if (preamble.length < PREAMBLE_BYTES) throw refusal("it is truncated within its header");
  const [format, length] = [preamble.readUInt32BE(MAGIC.length), preamble.readUInt32BE(MAGIC.length + 4)];
  if (format !== FORMAT && format !== DELTA_FORMAT)
    throw refusal(`it has format ${format}, and this version of Cairn reads formats ${FORMAT} and ${DELTA_FORMAT}`);
  if (length > MAX_HEADER_BYTES) throw refusal(`it is too large: its header is over ${MAX_HEADER_BYTES} bytes`);
  const encoded = await source.take(length);
  if (encoded.length < length) throw refusal("it is truncated within its header");

  const { manifest: signed, publicKey, signature } = decode(BundleHeader, encoded);
  if (signature.length === 0) throw refusal("it is not signed");
  const key =
    isSoundPublicKey(publicKey) && createPublicKey({ key: publicKeyInfo(publicKey), format: "der", type: "spki" });
  if (!key || !verify(null, signedBytes(signed, format), key, signature)) {
    throw refusal("it has been altered: its signature does not match its manifest");
  }
  const manifest = decode(BundleManifest, signed);
  checkManifest(manifest);
  return {
    manifest,
    publicKey,
    header: Buffer.concat([preamble, encoded]),
    chunks: () => readChunks(source, manifest),
  };
}

/** Throws unless a node with these trusted keys may run the bundle. */
export function checkFit({ manifest, publicKey }: Bundle, trustedKeys: readonly Uint8Array[]): void {
  if (!trustedKeys.some((key) => sameBytes(key, publicKey))) {
    const key = Buffer.from(publicKey).toString("base64");
    throw refusal(`it is signed by ${key}, which is not among the cluster's update_config.trusted_keys`);
  }
  if (manifest.architecture !== machine()) {
    throw refusal(`it is for the architecture ${printable(excerpt(manifest.architecture))}, not ${machine()}`);
  }
}
