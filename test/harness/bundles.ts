// Update bundles for tests: small made-up ones, which no machine could boot.
import { execFileSync } from "node:child_process";
import { createHash } from "node:crypto";
import { machine } from "node:os";
import { signedHeader } from "../../lib/bundle/format.ts";
import type { Init } from "../../lib/formats/protobuf.ts";
import type { KeyPair } from "../../lib/pki/identity.ts";
import type { BundleManifest } from "../../proto/generated/index.ts";

export const SYSTEM = ["first block, ".repeat(300), "second block"];
export const KERNEL = "a kernel";

const zstd = (input: Buffer | string, ...flags: string[]): Buffer => execFileSync("zstd", ["-c", ...flags], { input });

/** The host's Node may have no Zstandard of its own. */
export const unpackWithProgram = async (packed: Buffer): Promise<Buffer> => zstd(packed, "-d");

/** `change` may alter the manifest before it is signed. The last of `contents` is the kernel. */
export function smallBundle(
  keys: KeyPair,
  change: (manifest) => Init<BundleManifest> = (same) => same,
  contents: readonly (string | Buffer)[] = [...SYSTEM, KERNEL],
): Buffer {
  const packed = contents.map((text) => ({ size: text.length, bytes: zstd(text) }));
  const chunks = packed.map(({ size, bytes }) => {
    return { size, packedSize: bytes.length, sha256: createHash("sha256").update(bytes).digest() };
  });
  const manifest = { version: "2", architecture: machine(), system: chunks.slice(0, -1), kernel: chunks.slice(-1) };
  return Buffer.concat([signedHeader(change(manifest), keys), ...packed.map(({ bytes }) => bytes)]);
}

export async function* inPieces(bytes: Buffer, size = 100): AsyncGenerator<Buffer> {
  for (let at = 0; at < bytes.length; at += size) yield bytes.subarray(at, at + size);
}
