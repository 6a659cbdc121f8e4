import { existsSync } from "node:fs";
import { copyFile, lstat, mkdir, open, readdir, readlink, symlink } from "node:fs/promises";
import { dirname, join, resolve } from "node:path";
import { CONDA_PREFIX } from "./conda.ts";
import type { Source, WantedPackage } from "./lists.ts";
import type { Unpacked } from "./lock.ts";
import { LIBRARY_DIRECTORY, run } from "./programs.ts";

export type Supply = Record<Source, Unpacked>;

/** The files of an image, each with the source it is taken from. */
export type Selection = Map<string, Source>;

const PROGRAM_DIRECTORIES = { debian: ["/usr/bin", "/usr/sbin"], conda: [`${CONDA_PREFIX}/bin`] };

export async function isElf(path: string): Promise<boolean> {
  const file = await open(path);
  try {
    return (await file.read(Buffer.alloc(4), 0, 4, 0)).buffer.toString("latin1") === "\x7fELF";
  } finally {
    await file.close();
  }
}

async function hasSymbols(path: string): Promise<boolean> {
  return (await isElf(path)) && / SYMTAB /.test(await run("readelf", ["--sections", "--wide", path]));
}

/** The names of a file's shared libraries, and the directories in which it has the loader look first. */
async function neededLibraries(path: string): Promise<{ names: string[]; runPath: string[] }> {
  const dynamic = (await isElf(path)) ? await run("readelf", ["--dynamic", path]) : "";
  const names = [...dynamic.matchAll(/\(NEEDED\).*\[(.+)\]/g)].map(([, name]) => name ?? "");
  return { names, runPath: /\(RUNPATH\).*\[(.+)\]/.exec(dynamic)?.[1]?.split(":") ?? [] };
}

/** Follows the wanted files to all they need: the contents of directories, the targets of links, shared libraries. */
export async function selectFiles(supply: Supply, wanted: readonly WantedPackage[]): Promise<Selection> {
  const selection: Selection = new Map();
  const has = (source: Source, path: string): boolean => existsSync(join(supply[source].tree, path));

  async function addLibrary(source: Source, name: string, user: string, runPath: readonly string[]): Promise<void> {
    const own = join(CONDA_PREFIX, "lib", name);
    if (source === "conda" && has("conda", own)) return add("conda", own);
    const places = [...runPath, LIBRARY_DIRECTORY].map((directory) => join(directory, name));
    const system = places.find((place) => has("debian", place));
    if (system) return add("debian", system);
    throw new Error(`${user} needs ${name}, which no locked package has. Add its package to image/packages.txt.`);
  }

  async function add(source: Source, path: string): Promise<void> {
    if (selection.has(path)) return;
    const file = join(supply[source].tree, path);
    const status = await lstat(file);
    if (status.isDirectory()) {
      for (const name of await readdir(file)) await add(source, join(path, name));
      return;
    }
    selection.set(path, source);
    if (status.isSymbolicLink()) return add(source, resolve(dirname(path), await readlink(file)));
    const { names, runPath } = await neededLibraries(file);
    for (const name of names) await addLibrary(source, name, path, runPath);
  }

  for (const { source, spec, take } of wanted) {
    for (const item of take) {
      const places = item.startsWith("/") ? [item] : PROGRAM_DIRECTORIES[source].map((place) => join(place, item));
      const path = places.find((place) => has(source, place));
      if (!path)
        throw new Error(`${source}:${spec} has no ${item}. Correct image/packages.txt, or the plugin's package.json.`);
      await add(source, path);
    }
  }
  return selection;
}

export async function link(tree: string, path: string, target: string): Promise<void> {
  await mkdir(dirname(join(tree, path)), { recursive: true });
  await symlink(target, join(tree, path));
}

export async function copyFiles(supply: Supply, selection: Selection, tree: string): Promise<void> {
  for (const [path, source] of selection) {
    const [from, to] = [join(supply[source].tree, path), join(tree, path)];
    await mkdir(dirname(to), { recursive: true });
    if ((await lstat(from)).isSymbolicLink()) await symlink(await readlink(from), to);
    // Debian strips its programs; conda-forge only some, and strip refuses what it has done to those.
    else if (source === "conda" && (await hasSymbols(from))) await run("strip", ["--strip-unneeded", "-o", to, from]);
    else await copyFile(from, to);
    if (dirname(path) === `${CONDA_PREFIX}/bin`) await link(tree, path.replace(CONDA_PREFIX, "/usr"), `../..${path}`);
  }
}

/** Copies a selection into a new tree with a merged /usr. */
export async function copySelection(supply: Supply, selection: Selection, tree: string): Promise<void> {
  await copyFiles(supply, selection, tree);
  for (const name of ["bin", "sbin", "lib", "lib64"]) {
    await mkdir(join(tree, "usr", name), { recursive: true });
    await link(tree, name, `usr/${name}`);
  }
  await link(tree, "usr/lib64/ld-linux-x86-64.so.2", `../..${LIBRARY_DIRECTORY}/ld-linux-x86-64.so.2`);
}

/** Makes modes independent of the builder's umask, and drops set-user-ID bits. */
export async function normaliseModes(tree: string): Promise<void> {
  await run("chmod", ["-R", "u=rwX,go=rX,a-s", tree]);
}
