import { existsSync } from "node:fs";
import { mkdtemp, open, readFile, rm, stat, writeFile } from "node:fs/promises";
import { availableParallelism, tmpdir } from "node:os";
import { basename, dirname, join } from "node:path";
import { componentsOf } from "../lib/bundle/components.ts";
import { CHUNK_BYTES, signedHeader } from "../lib/bundle/format.ts";
import { SLOT_A } from "../lib/formats/disk-layout.ts";
import type { Init } from "../lib/formats/protobuf.ts";
import { credentialsInKernel } from "../lib/pki/boot-policy.ts";
import type { KeyPair } from "../lib/pki/identity.ts";
import type { BundleChunk } from "../proto/generated/index.ts";
import type { BuiltImage } from "./build.ts";
import { cached, sha256, sources } from "./cache.ts";
import { type Job, run } from "./programs.ts";

/**
 * Machine code repeats in short runs. Only the optimal parser takes matches of three bytes, and this is its quickest
 * search. It saves 3% over level 10 in four times its time.
 */
const LEVEL = ["-10", "--zstd=minMatch=3,strategy=7,searchLog=1,targetLength=12,chainLog=20,hashLog=20"];
/** The manifest has a digest of each frame, so its own checksum would only cost the node time. */
export const ZSTD = [...LEVEL, "--single-thread", "--no-check", "--quiet"];

interface Extent {
  path: string;
  start: number;
  bytes: number;
}

interface PackedChunk {
  path: string;
  size: number;
}

const wholeFile = async (path: string): Promise<Extent> => ({ path, start: 0, bytes: (await stat(path)).size });

/** Packs an extent's chunks into `directory`, each named by its digest, except those that `earlier` already has. */
async function pack(extent: Extent, directory: string, earlier: string, { signal }: Job): Promise<PackedChunk[]> {
  const chunks: PackedChunk[] = [];
  const fresh = new Set<string>();
  const buffer = Buffer.alloc(CHUNK_BYTES);
  const file = await open(extent.path);
  try {
    for (let at = 0; at < extent.bytes; at += CHUNK_BYTES) {
      const { bytesRead: size } = await file.read(
        buffer,
        0,
        Math.min(CHUNK_BYTES, extent.bytes - at),
        extent.start + at,
      );
      const name = sha256(buffer.subarray(0, size));
      const known = existsSync(join(earlier, `${name}.zst`));
      chunks.push({ path: join(known ? earlier : directory, `${name}.zst`), size });
      if (known) continue;
      await writeFile(join(directory, name), buffer.subarray(0, size));
      fresh.add(name);
    }
  } finally {
    await file.close();
  }
  const zstd = ["zstd", ...ZSTD, "--force", "--rm"];
  const sharing = ["--no-run-if-empty", "--max-args=2", `--max-procs=${availableParallelism()}`];
  await run("xargs", [...sharing, ...zstd], { cwd: directory, input: [...fresh].join("\n"), signal });
  return chunks;
}

async function describe(chunks: readonly PackedChunk[]): Promise<Init<BundleChunk>[]> {
  const described: Init<BundleChunk>[] = [];
  for (const { path, size } of chunks) {
    const packed = await readFile(path);
    described.push({ size, packedSize: packed.length, sha256: Buffer.from(sha256(packed), "hex") });
  }
  return described;
}

/** Writes an image's update bundle to `output`. Only the chunks in which it differs from its base are packed anew. */
export async function writeBundle(image: BuiltImage, keys: KeyPair, output: string, job: Job): Promise<void> {
  const inputs = [basename(dirname(image.base)), CHUNK_BYTES, await sources("image/bundle.ts")];
  const packedBase = await cached("packed", inputs, job, async (directory) => {
    job.onProgress("Compressing the root for update bundles");
    await pack(await wholeFile(image.base), directory, directory, job);
  });
  const scratch = await mkdtemp(join(tmpdir(), "cairn-bundle-"));
  try {
    const slot = { path: image.raw, start: SLOT_A.startBytes, bytes: image.systemBytes };
    const system = await pack(slot, scratch, packedBase, job);
    const kernel = await pack(await wholeFile(image.kernel), scratch, packedBase, job);
    const { version, architecture, packages } = JSON.parse(await readFile(image.manifest, "utf8"));
    const components = componentsOf({ packages });
    const manifest = {
      version,
      architecture,
      components,
      secureBootCertificate: credentialsInKernel(await readFile(image.kernel))?.certificate,
      system: await describe(system),
      kernel: await describe(kernel),
    };
    async function* contents(): AsyncGenerator<Buffer> {
      yield signedHeader(manifest, keys);
      for (const { path } of [...system, ...kernel]) yield await readFile(path);
    }
    await writeFile(output, contents(), { signal: job.signal });
  } finally {
    await rm(scratch, { recursive: true });
  }
}
