import { copyFile, mkdir, readFile, rename, rm, truncate, writeFile } from "node:fs/promises";
import { basename, dirname, join, relative } from "node:path";
import { IMAGE_BYTES, SLOT_A } from "../lib/formats/disk-layout.ts";
import {
  BOOT_LOADER_PATH,
  ENROLLING_CONFIGURATION,
  ENROLMENT_DIRECTORY,
  LOADER_CONFIGURATION,
  SIGNED_ESP_DIRECTORY,
  SIGNED_ESP_FILES,
} from "../lib/formats/disk-setup.ts";
import { cached, sha256, sources } from "./cache.ts";
import { INIT_FILES, installInit } from "./code-cache.ts";
import { createEsp, putFileOnEsp } from "./esp.ts";
import type { BootArchives } from "./initramfs.ts";
import { writePartitionTable } from "./partition-table.ts";
import { type Job, run } from "./programs.ts";
import { linkTree, MANIFEST_PATH, OS_RELEASE_PATH } from "./root.ts";
import { type Signer, signProgram, writeEnrolment } from "./signing.ts";
import { buildSystem } from "./system.ts";
import { bootLoader, buildUnifiedKernel } from "./unified-kernel.ts";

export interface DiskParts {
  /** The unpacked Debian packages. */
  debian: string;
  /** The root file system, with an empty /init. */
  tree: string;
  /** A file system with all of `tree` that is the same in every version. */
  base: string;
  version: string;
  archives: BootArchives;
  init: string;
  signer: Signer | undefined;
}

const RECIPE = ["disk", "code-cache", "esp", "partition-table", "signing", "system", "unified-kernel"].map(
  (name) => `image/${name}.ts`,
);

/** Puts what a signed image's ESP needs into the root, from where a node can install it. Gives the files' paths. */
async function addSignedEsp(debian: string, { key }: Signer, tree: string): Promise<string[]> {
  const top = join(tree, SIGNED_ESP_DIRECTORY);
  await mkdir(dirname(join(top, BOOT_LOADER_PATH)), { recursive: true });
  await signProgram(key, bootLoader(debian), join(top, BOOT_LOADER_PATH));
  await writeEnrolment(key, join(top, ENROLMENT_DIRECTORY));
  await writeFile(join(top, LOADER_CONFIGURATION.path), ENROLLING_CONFIGURATION);
  return SIGNED_ESP_FILES.map((path) => join(SIGNED_ESP_DIRECTORY, path));
}

/** The cache entry that holds cairn.raw, kernel.efi, manifest.json and system.json. */
export async function buildDisk(parts: DiskParts, job: Job): Promise<string> {
  const bundle = await readFile(parts.init, "utf8");
  const stages = [parts.tree, parts.archives.initramfs].map((path) => basename(dirname(path)));
  const { signer } = parts;
  const inputs = [
    stages,
    sha256(bundle),
    await sources("lib/formats/disk-layout.ts", "lib/formats/slot-entries.ts", "lib/formats/disk-setup.ts", ...RECIPE),
    signer && [sha256(signer.key.certificate), sha256(signer.endorsement), await sources("lib/pki/boot-policy.ts")],
  ];
  return cached("disk", inputs, job, async (directory) => {
    job.onProgress("Building the disk image");
    const [image, scratch] = [join(directory, "cairn.raw"), join(directory, "scratch")];
    const tree = join(scratch, "tree");
    const seed = JSON.stringify(inputs);
    await mkdir(scratch);
    await linkTree(parts.tree, tree);
    await installInit(tree, bundle, job);
    await writeFile(image, "");
    await truncate(image, IMAGE_BYTES);
    await writePartitionTable(image, seed);
    const slot = join(scratch, "slot");
    const signed = signer ? await addSignedEsp(parts.debian, signer, tree) : [];
    const additions = [...INIT_FILES, MANIFEST_PATH, OS_RELEASE_PATH, ...signed];
    const system = await buildSystem(parts.debian, { base: parts.base, tree, additions }, slot, job);
    const placement = [`seek=${SLOT_A.startBytes}`, "oflag=seek_bytes", "conv=notrunc,sparse"];
    await run("dd", [`if=${slot}`, `of=${image}`, "bs=1M", ...placement], job);
    const kernel = await buildUnifiedKernel(parts.debian, { system, signer, ...parts.archives }, scratch);
    await createEsp(image, parts.version, { loader: bootLoader(parts.debian), kernel });
    for (const path of signed)
      await putFileOnEsp(image, relative(SIGNED_ESP_DIRECTORY, path), await readFile(join(tree, path)));
    await rename(kernel, join(directory, "kernel.efi"));
    await writeFile(join(directory, "system.json"), JSON.stringify(system));
    await copyFile(join(tree, MANIFEST_PATH), join(directory, "manifest.json"));
    await rm(scratch, { recursive: true });
  });
}
