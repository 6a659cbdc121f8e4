import { copyFile, mkdir, readdir } from "node:fs/promises";
import { basename, dirname, join } from "node:path";
import { type Job, run, runFrom } from "./programs.ts";

export async function kernelRelease(debian: string): Promise<string> {
  const [release, ...others] = await readdir(join(debian, "usr/lib/modules"));
  if (!release || others.length > 0) throw new Error("image/packages.txt must name exactly one kernel.");
  return release;
}

/** The kernel treats dashes and underscores in a module's name alike. */
export const moduleName = (path: string): string => basename(path).split(".")[0]?.replaceAll("-", "_") ?? "";

async function withDependencies(debian: string, directory: string, wanted: readonly string[]): Promise<string[]> {
  const files = (await readdir(directory, { recursive: true })).filter((path) => path.endsWith(".ko.xz"));
  const byName = new Map(files.map((path) => [moduleName(path), path]));
  const find = (name: string): string[] => {
    const found = name.includes("/")
      ? files.filter((path) => path.startsWith(join("kernel", name, "/")))
      : [byName.get(moduleName(name)) ?? []].flat();
    if (found.length === 0) throw new Error(`The kernel has no module ${name}. Correct image/modules.txt.`);
    return found;
  };
  const chosen = new Set<string>();
  for (let next = wanted.flatMap(find); next.length > 0; ) {
    for (const path of next) chosen.add(path);
    const needs = await runFrom(debian, "usr/sbin/modinfo", ["--field=depends", ...next], { cwd: directory });
    next = [...new Set(needs.match(/[^,\s]+/g)?.flatMap(find))].filter((path) => !chosen.has(path));
  }
  return [...chosen];
}

/**
 * Puts modules into `tree` with those that they depend on. Expanded modules load sooner; compressed ones suit
 * the initramfs, all of which the firmware must read although few are loaded.
 */
export async function installModules(
  debian: string,
  tree: string,
  wanted: readonly string[],
  form: "compressed" | "expanded",
  job: Job,
): Promise<void> {
  const release = await kernelRelease(debian);
  const [from, to] = [join(debian, "usr/lib/modules", release), join(tree, "usr/lib/modules", release)];
  const modules = await withDependencies(debian, from, wanted);
  for (const path of [...modules, "modules.order", "modules.builtin", "modules.builtin.modinfo"]) {
    await mkdir(dirname(join(to, path)), { recursive: true });
    await copyFile(join(from, path), join(to, path));
  }
  if (form === "expanded") await run("xz", ["--decompress", ...modules], { cwd: to, signal: job.signal });
}

/** Writes the tables of dependencies and aliases for the modules in `tree`. */
export async function indexModules(debian: string, tree: string, job: Job): Promise<void> {
  const release = await kernelRelease(debian);
  // An empty configuration keeps the host's depmod.d out of it.
  await runFrom(debian, "usr/sbin/depmod", ["--config=/dev/null", `--basedir=${tree}`, release], job);
}
