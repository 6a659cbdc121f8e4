import { mkdir, mkdtemp, rename, rm } from "node:fs/promises";
import { join } from "node:path";
import type { KeyPair } from "../lib/pki/identity.ts";
import type { BuiltImage } from "./build.ts";
import { writeBundle } from "./bundle.ts";
import { writeDelta } from "./delta.ts";
import { writeIso } from "./media/iso.ts";
import { type Job, run } from "./programs.ts";

export interface ExportedImage {
  version: string;
  raw: string;
  qcow2: string;
  iso: string;
  bundle: string;
  delta?: string;
  manifest: string;
}

/** Copies a file with its holes. The copy is the caller's to change. */
export async function copySparse(from: string, to: string, { signal }: Job): Promise<void> {
  await run("cp", ["--sparse=always", "--no-preserve=mode", "--", from, to], { signal });
}

/**
 * Puts an image into the absolute path `directory` in all its forms, with a delta if `base` names an earlier bundle. Each
 * file appears whole.
 */
export async function exportImage(
  image: BuiltImage,
  signer: KeyPair,
  directory: string,
  job: Job,
  base?: string,
): Promise<ExportedImage> {
  const { version } = image;
  const named = (extension: string): string => join(directory, `cairn-${version}.${extension}`);
  const files = {
    raw: named("raw"),
    qcow2: named("qcow2"),
    iso: named("iso"),
    bundle: named("bundle"),
    ...(base && { delta: named("delta") }),
    manifest: named("manifest.json"),
  };
  job.onProgress(`Writing the raw, qcow2 and ISO images and the update bundle to ${directory}`);
  await mkdir(directory, { recursive: true });
  const scratch = await mkdtemp(join(directory, ".cairn-"));
  try {
    await copySparse(image.raw, join(scratch, "raw"), job);
    await run("qemu-img", ["convert", "-f", "raw", "-O", "qcow2", image.raw, join(scratch, "qcow2")], job);
    await writeIso(image.raw, join(scratch, "iso"), job);
    await writeBundle(image, signer, join(scratch, "bundle"), job);
    if (base) {
      job.onProgress(`Comparing it with ${base}`);
      await writeDelta({ base, target: join(scratch, "bundle"), output: join(scratch, "delta") }, signer, job);
    }
    await copySparse(image.manifest, join(scratch, "manifest"), job);
    for (const [name, path] of Object.entries(files)) await rename(join(scratch, name), path);
  } finally {
    await rm(scratch, { recursive: true });
  }
  return { version, ...files };
}
