import { copyFile, mkdir, readFile, rm, stat, truncate, writeFile } from "node:fs/promises";
import { basename, dirname, join } from "node:path";
import { IMAGE_BYTES, SLOT_A } from "../lib/disk-layout.ts";
import { cached, sha256, sources } from "./cache.ts";
import { installInit } from "./code-cache.ts";
import { createEsp } from "./esp.ts";
import { guidFrom, writePartitionTable } from "./partition-table.ts";
import { type Job, run, runFrom } from "./programs.ts";
import { linkTree, MANIFEST_PATH } from "./root.ts";
import { bootLoader, buildUnifiedKernel } from "./unified-kernel.ts";

export interface DiskParts {
  /** The unpacked Debian packages. */
  debian: string;
  /** The root file system, with an empty /init. */
  tree: string;
  initramfs: string;
  init: string;
}

const RECIPE = ["disk", "code-cache", "esp", "partition-table", "unified-kernel"].map((name) => `image/${name}.ts`);

/** Uncompressed: it is made in a second, and a node pages programs in without spending processor time on it. */
async function writeSystem(debian: string, tree: string, image: string, seed: string, job: Job): Promise<void> {
  const system = `${tree}.erofs`;
  const options = ["--quiet", "--all-root", "-b4096", "-x-1", "-T0", `-U${guidFrom(`${seed} system`)}`];
  await runFrom(debian, "usr/bin/mkfs.erofs", [...options, system, tree], job);
  const { size } = await stat(system);
  if (size > SLOT_A.sizeBytes) {
    throw new Error(`The root takes ${size} bytes and a slot holds ${SLOT_A.sizeBytes}. Trim image/packages.txt.`);
  }
  const placement = [`seek=${SLOT_A.startBytes}`, "oflag=seek_bytes", "conv=notrunc,sparse"];
  await run("dd", [`if=${system}`, `of=${image}`, "bs=1M", ...placement], job);
}

/** The cache entry that holds cairn.raw and manifest.json. */
export async function buildDisk(parts: DiskParts, job: Job): Promise<string> {
  const bundle = await readFile(parts.init, "utf8");
  const stages = [parts.tree, parts.initramfs].map((path) => basename(dirname(path)));
  const inputs = [stages, sha256(bundle), await sources("lib/disk-layout.ts", ...RECIPE)];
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
    await writeSystem(parts.debian, tree, image, seed, job);
    const osRelease = join(tree, "usr/lib/os-release");
    const kernel = await buildUnifiedKernel(parts.debian, { osRelease, initramfs: parts.initramfs }, scratch);
    await createEsp(image, { loader: bootLoader(parts.debian), kernel });
    await copyFile(join(tree, MANIFEST_PATH), join(directory, "manifest.json"));
    await rm(scratch, { recursive: true });
  });
}
