// Makes a delta: an update with only those blocks of a bundle that an earlier bundle lacks.
import { createHash } from "node:crypto";
import { createReadStream } from "node:fs";
import { writeFile } from "node:fs/promises";
import { blocksOf, encodeDifference } from "../lib/bundle/delta.ts";
import { signedHeader } from "../lib/bundle/format.ts";
import { openBundle, type VerifiedChunk } from "../lib/bundle/reader.ts";
import type { KeyPair } from "../lib/pki/identity.ts";
import type { BundleChunk, BundleManifest } from "../proto/generated/index.ts";
import { ZSTD } from "./bundle.ts";
import { type Job, runForBytes } from "./programs.ts";

type Part = VerifiedChunk["part"];

const digestOf = (bytes: Buffer): Buffer => createHash("sha256").update(bytes).digest();
const keyOf = (block: Buffer): string => digestOf(block).toString("latin1");

/** Passes each chunk of a bundle to `take`, verified and unpacked. */
async function unpackEach(
  path: string,
  { signal }: Job,
  take: (part: Part, content: Buffer) => unknown,
): Promise<BundleManifest> {
  const file = createReadStream(path, { signal, highWaterMark: 2 ** 20 });
  try {
    const bundle = await openBundle(file);
    for await (const { part, packed } of bundle.chunks())
      await take(part, await runForBytes("zstd", ["--decompress", "--stdout"], { input: packed, signal }));
    return bundle.manifest;
  } finally {
    file.destroy();
  }
}

/** Writes to `output` what takes a node from the bundle `base` to the bundle `target`. */
export async function writeDelta(
  { base, target, output }: Record<"base" | "target" | "output", string>,
  keys: KeyPair,
  job: Job,
): Promise<void> {
  const places = { system: new Map<string, number>(), kernel: new Map<string, number>() };
  const blocks = { system: 0, kernel: 0 };
  const kernelHash = createHash("sha256");
  const { version } = await unpackEach(base, job, (part, content) => {
    for (const block of blocksOf(content)) places[part].set(keyOf(block), ++blocks[part]);
    if (part === "kernel") kernelHash.update(content);
  });

  const chunks: Record<Part, BundleChunk[]> = { system: [], kernel: [] };
  const frames: Buffer[] = [];
  const manifest = await unpackEach(target, job, async (part, content) => {
    const input = encodeDifference(content, (block) => places[part].get(keyOf(block)) ?? 0);
    const packed = await runForBytes("zstd", [...ZSTD, "--stdout"], { input, signal: job.signal });
    const digests = { sha256: digestOf(packed), contentSha256: digestOf(content) };
    chunks[part].push({ size: content.length, packedSize: packed.length, ...digests });
    frames.push(packed);
  });
  const header = signedHeader({ ...manifest, ...chunks, base: { version, kernelSha256: kernelHash.digest() } }, keys);
  await writeFile(output, [header, ...frames], { signal: job.signal });
}
