import { appendFile, chmod, copyFile, mkdir, readdir, rm } from "node:fs/promises";
import { join } from "node:path";
import { installMicrocode } from "./additions/microcode.ts";
import { cached, sources } from "./cache.ts";
import { indexModules, installModules, kernelRelease } from "./kernel.ts";
import { readModules, type WantedPackage } from "./lists.ts";
import { type Job, run, runFrom } from "./programs.ts";
import { projectPath } from "./project.ts";
import { copySelection, link, normaliseModes, type Supply, selectFiles } from "./selection.ts";

/** BusyBox reads only these of depmod's tables. */
const MODULE_FILES = ["kernel", "modules.alias", "modules.dep", "modules.builtin"];

/** The paths of the archives that the kernel is started with. */
export interface BootArchives {
  /** BusyBox, initramfs.sh and the storage drivers. */
  readonly initramfs: string;
  readonly microcode: string;
}

/** Removes `tree` afterwards. */
export async function writeArchive(debian: string, tree: string, archive: string): Promise<void> {
  await normaliseModes(tree);
  const paths = (await run("find", [".", "-mindepth", "1", "-printf", "%P\\n"], { cwd: tree })).trim().split("\n");
  await run("touch", ["--no-dereference", "--date=@0", ...paths], { cwd: tree });
  const cpio = ["--create", "--format=newc", "--reproducible", "--owner=+0:+0", "-O", archive];
  await runFrom(debian, "usr/bin/cpio", cpio, { cwd: tree, input: `${paths.sort().join("\n")}\n` });
  await rm(tree, { recursive: true });
}

export async function buildInitramfs(
  supply: Supply,
  packages: readonly WantedPackage[],
  job: Job,
): Promise<BootArchives> {
  const debian = supply.debian.tree;
  const wanted = packages.filter(({ section }) => section === "initramfs");
  const modules = (await readModules()).initramfs;
  const recipe = await sources(
    "image/initramfs.ts",
    "image/initramfs.sh",
    "image/selection.ts",
    "image/kernel.ts",
    "image/additions/microcode.ts",
  );
  const entry = await cached("initramfs", [supply.debian.packages, wanted, modules, recipe], job, async (directory) => {
    job.onProgress("Building the initramfs");
    const tree = join(directory, "tree");
    await copySelection(supply, await selectFiles(supply, wanted), tree);
    await installModules(debian, tree, modules, "compressed", job);
    await indexModules(debian, tree, job);
    const tables = join(tree, "usr/lib/modules", await kernelRelease(debian));
    for (const name of await readdir(tables)) if (!MODULE_FILES.includes(name)) await rm(join(tables, name));
    // The kernel runs this when one driver asks for another.
    await link(tree, "usr/sbin/modprobe", "../bin/busybox");
    for (const name of ["dev", "proc", "sys", "root", "medium"]) await mkdir(join(tree, name));
    await copyFile(projectPath("image/initramfs.sh"), join(tree, "init"));
    await chmod(join(tree, "init"), 0o755);
    const archive = join(directory, "initramfs.cpio");
    await writeArchive(debian, tree, archive);
    // -l is the only LZ4 framing that the kernel reads.
    await runFrom(debian, "usr/bin/lz4", ["-l", "-9", "--rm", archive, join(directory, "initramfs")], job);
    // That framing has no end of its own. Zeros mark one, ahead of the archives that the EFI stub appends.
    await appendFile(join(directory, "initramfs"), Buffer.alloc(4));
    await installMicrocode(debian, tree);
    await writeArchive(debian, tree, join(directory, "microcode"));
  });
  return { initramfs: join(entry, "initramfs"), microcode: join(entry, "microcode") };
}
