// The format of a backup. This folder is not a plugin: the backup plugin writes the format, and the consensus plugin
// restores from it.
// Under its encryption, a backup is the gzip of one line of JSON, etcd's snapshot, and a signature. Anyone can encrypt
// to the owner, so only the signature, which the cluster's CA makes, shows where a backup came from.
import { createHash, type Hash, sign, verify, X509Certificate } from "node:crypto";
import { pipeline, Readable, type Transform } from "node:stream";
import { createGunzip } from "node:zlib";
import { claimProof, isNodeId, KEY_BYTES, type KeyPair, publicKeyOf } from "cairn-os/plugin/pki";
import { hasCode } from "cairn-os/plugin/text";
import { BadBackupError, type Bytes, inBatches } from "./bytes.ts";
import { compressed } from "./compression.ts";

const FORMAT = 1;
const SIGNATURE_BYTES = 64;
const MAX_MANIFEST_BYTES = 64 * 1024;
/** This limit is more than etcd can hold. */
const MAX_SNAPSHOT_BYTES = 10 * 1024 ** 3;
const CHUNK_BYTES = 64 * 1024;

/** These are slow to load, and a node that only reads an archive needs neither. */
export const loadAgeKeys = () => import("./age-keys.ts");
export const loadDecryption = () => import("./decryption.ts");

export { BadBackupError, type Bytes, inBatches };

export interface Manifest {
  readonly time: Date;
  /** The member that took it. */
  readonly nodeId: string;
  readonly epoch: number;
  /** In DER. */
  readonly caCertificate: Uint8Array;
  readonly ownerPublicKey: Uint8Array;
  /** See `ownerProof`. */
  readonly proof: Uint8Array;
  /** The values of TpmMode and StorageSecurityPolicy that a node's disk must satisfy for a restore on that node. */
  readonly tpmMode: number;
  readonly storageSecurityPolicy: number;
  readonly snapshotBytes: number;
}

/**
 * Proves to an owner who has lost every context that the CA is theirs. The proof cannot be used in a claim, because no
 * claim accepts a nonce as short as this one.
 */
export function ownerProof(claimSecret: Uint8Array, caCertificate: Uint8Array): Uint8Array {
  return claimSecret.length > 0 ? claimProof(claimSecret, caCertificate, Buffer.from("backup")) : new Uint8Array();
}

/** The prefix keeps the CA's signature on a backup from being mistaken for its signature on a certificate. */
const signed = (hash: Hash): Buffer => Buffer.concat([Buffer.from("cairn backup\0"), hash.digest()]);

/** Pipes `source` through `transform`. The result throws the source's errors, and leaving it early ends the source. */
function through(source: Bytes, transform: Transform): AsyncIterable<Buffer> {
  return pipeline(Readable.from(source, { objectMode: false }), transform, () => {});
}

function renderManifest({ caCertificate, ownerPublicKey, proof, ...plain }: Manifest): Buffer {
  const binary = Object.entries({ caCertificate, ownerPublicKey, proof });
  const texts = binary.map(([name, bytes]) => [name, Buffer.from(bytes).toString("base64")]);
  return Buffer.from(`${JSON.stringify({ format: FORMAT, ...plain, ...Object.fromEntries(texts) })}\n`);
}

const isCount = (value: number, most: number): boolean => Number.isInteger(value) && value >= 0 && value <= most;

/** Returns undefined for a manifest that is not valid. A field of the wrong type may instead throw any error. */
function manifestIn(line: Buffer): Manifest | undefined {
  const { format, time, nodeId, epoch, tpmMode, storageSecurityPolicy, snapshotBytes, ...rest } = JSON.parse(`${line}`);
  if (Number.isInteger(format) && format > FORMAT) {
    throw new BadBackupError(`has format ${format}, and this version of Cairn reads only format ${FORMAT}`);
  }
  const ca = new X509Certificate(Buffer.from(rest.caCertificate, "base64"));
  const keys = { ownerPublicKey: Buffer.from(rest.ownerPublicKey, "base64"), proof: Buffer.from(rest.proof, "base64") };
  const counts = { epoch, tpmMode, storageSecurityPolicy };
  const isSound =
    format === FORMAT &&
    typeof time === "string" &&
    Date.parse(time) >= 0 &&
    typeof nodeId === "string" &&
    isNodeId(nodeId) &&
    publicKeyOf(ca) !== undefined &&
    keys.ownerPublicKey.length === KEY_BYTES &&
    Object.values(counts).every((count) => isCount(count, 2 ** 32 - 2)) &&
    isCount(snapshotBytes, MAX_SNAPSHOT_BYTES);
  if (!isSound) return undefined;
  return { time: new Date(time), nodeId, caCertificate: ca.raw, snapshotBytes, ...keys, ...counts };
}

function parseManifest(line: Buffer): Manifest {
  try {
    const manifest = manifestIn(line);
    if (manifest) return manifest;
  } catch (error) {
    if (error instanceof BadBackupError) throw error;
  }
  throw new BadBackupError("does not begin like a Cairn backup");
}

export function writeArchive(manifest: Manifest, snapshot: Bytes, caKeys: KeyPair): Bytes {
  async function* plain(): AsyncGenerator<Uint8Array> {
    const line = renderManifest(manifest);
    const hash = createHash("sha256").update(line);
    let length = 0;
    yield line;
    for await (const chunk of snapshot) {
      hash.update(chunk);
      length += chunk.length;
      yield chunk;
    }
    if (length !== manifest.snapshotBytes) throw new Error(`etcd sent ${length} of ${manifest.snapshotBytes} bytes`);
    yield sign(null, signed(hash), caKeys.privateKey);
  }
  return compressed(plain());
}

async function* inflated(archive: Bytes): AsyncGenerator<Buffer> {
  try {
    yield* through(archive, createGunzip({ chunkSize: CHUNK_BYTES }));
  } catch (error) {
    throw hasCode(error, "Z_DATA_ERROR", "Z_BUF_ERROR") ? new BadBackupError("is damaged or cut short") : error;
  }
}

/**
 * Reads an archive to its end, and returns its manifest if the CA that it names has signed all of it. Until then, the
 * chunks that `onSnapshot` was given must not be trusted. The caller must check that this CA is the right one.
 */
export async function readArchive(
  archive: Bytes,
  onSnapshot: (chunk: Buffer) => Promise<unknown> | undefined = () => undefined,
): Promise<Manifest> {
  const hash = createHash("sha256");
  let manifest: Manifest | undefined;
  let remaining = 0;
  let pending: Buffer = Buffer.alloc(0);
  for await (const chunk of inflated(archive)) {
    pending = pending.length > 0 ? Buffer.concat([pending, chunk]) : chunk;
    if (!manifest) {
      const line = pending.subarray(0, pending.indexOf("\n") + 1);
      if (line.length === 0 && pending.length <= MAX_MANIFEST_BYTES) continue;
      manifest = parseManifest(line);
      remaining = manifest.snapshotBytes;
      hash.update(line);
      pending = pending.subarray(line.length);
    }
    const part = pending.subarray(0, remaining);
    pending = pending.subarray(part.length);
    remaining -= part.length;
    hash.update(part);
    await onSnapshot(part);
    if (pending.length > SIGNATURE_BYTES) throw new BadBackupError("goes on past its signature");
  }
  if (!manifest || pending.length < SIGNATURE_BYTES) throw new BadBackupError("is cut short");
  if (!verify(null, signed(hash), new X509Certificate(manifest.caCertificate).publicKey, pending)) {
    throw new BadBackupError("is not signed by the cluster that it names");
  }
  return manifest;
}
