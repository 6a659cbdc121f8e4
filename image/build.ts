import { existsSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { basename, dirname, join, resolve } from "node:path";
import { VERSION_PATTERN } from "../lib/formats/slot-entries.ts";
import { excerpt } from "../lib/text/text.ts";
import { firmwarePackages } from "./additions/firmware.ts";
import { readPluginFiles } from "./additions/plugin-files.ts";
import { pluginsNamedBy, readBuiltInPlugins, readPackages } from "./built-in-plugins.ts";
import { hold } from "./cache.ts";
import { unpackConda } from "./conda.ts";
import { unpackDebian } from "./debian.ts";
import { buildDisk } from "./disk.ts";
import { buildInitramfs } from "./initramfs.ts";
import { readCorePackages, readModules, type WantedPackage } from "./lists.ts";
import { readCurrentLock, withAlternatives } from "./lock.ts";
import type { OwnProgram } from "./own-programs.ts";
import { bundlePlugins, extendLock, type PluginChoice } from "./plugins.ts";
import { type Job, run } from "./programs.ts";
import { projectPath } from "./project.ts";
import { buildBase, buildTree } from "./root.ts";
import type { Supply } from "./selection.ts";
import type { Signer } from "./signing.ts";
import { buildBaseSystem, type System } from "./system.ts";

export interface BuildOptions extends Job, PluginChoice {
  /** Defaults to the package's version. */
  version?: string | undefined;
  /** Programs to leave out. */
  without?: readonly string[] | undefined;
  /** Other releases of conda-forge's packages, as the plugins' `condaAlternatives` name them. */
  alternatives?: readonly string[] | undefined;
  ownPrograms?: readonly OwnProgram[] | undefined;
  /** Debian packages, all of whose firmware the image is to carry. */
  firmware?: readonly string[] | undefined;
  /** Signs the image for Secure Boot. */
  signer?: Signer | undefined;
  /** Refuse, instead of carrying on, when a locked version is no longer served. */
  strict?: boolean | undefined;
  /** A path, such as a local cluster's directory. While it exists, the result is not pruned from the cache. */
  heldBy?: string | undefined;
}

/** The files are the cache's own: copy or overlay them, and never write to them. */
export interface BuiltImage {
  version: string;
  raw: string;
  manifest: string;
  /** The unified kernel image. */
  kernel: string;
  /** How much of slot A is in use. */
  systemBytes: number;
  /** The file system that the slot's is an extension of. */
  base: string;
}

export interface BuiltRoot {
  /** The root file system as a directory. Its /init is empty, for the bundle to be bound over. */
  tree: string;
  init: string;
}

interface Foundation {
  version: string;
  init: string;
  wanted: WantedPackage[];
  supply: Supply;
  base: string;
  root: string;
}

/** Why a text cannot be a version, if it cannot. */
export function versionProblem(version: string): string | undefined {
  if (VERSION_PATTERN.test(version)) return undefined;
  return `"${excerpt(version)}" is not a version. Use up to 64 letters, digits and . _ ~ -, such as 1.4.0.`;
}

/**
 * Brings init up to date with the source, with the plugins in these directories and without the built-in ones that
 * `without` names. Gives the options that build with it.
 */
export async function rebundleInit(
  { signal }: Job,
  plugins: readonly string[] = [],
  without: readonly string[] = [],
): Promise<PluginChoice> {
  const leftOut = await pluginsNamedBy(without);
  // An installed package comes built, and may not be writable.
  const isInstalled = basename(dirname(projectPath())) === "node_modules";
  if (!isInstalled) await run(process.execPath, [projectPath("esbuild.config.mjs"), "init"], { signal });
  return plugins.length + leftOut.length > 0 ? bundlePlugins(plugins, leftOut) : {};
}

async function buildFoundation(options: BuildOptions): Promise<Foundation> {
  const version: string = options.version ?? JSON.parse(await readFile(projectPath("package.json"), "utf8")).version;
  const problem = versionProblem(version);
  if (problem) throw new Error(problem);
  const init = resolve(options.init ?? projectPath("dist/init"));
  if (!existsSync(init)) throw new Error(`The init bundle ${init} does not exist. Run: node esbuild.config.mjs`);
  const extra = [...(options.extra ?? []), ...firmwarePackages(options.firmware ?? [])];
  const { extraModules = [], extraRoots = [], without = [], leftOut = [], ownPrograms = [] } = options;
  const plugins = (await readBuiltInPlugins()).filter(({ name }) => !leftOut.includes(name));
  const listed = [...(await readCorePackages()), ...plugins.flatMap(({ packages }) => packages)];
  const wanted = [...listed, ...extra].map((each) => ({
    ...each,
    take: each.take.filter((name) => !without.includes(name)),
  }));
  const lock = await readCurrentLock(await readPackages());
  const debian = await unpackDebian(await extendLock(lock.debian, extra, options), options.strict ?? false, options);
  const supply = { debian, conda: await unpackConda(withAlternatives(lock, options.alternatives ?? []), options) };
  const modules = [...(await readModules()).root, ...plugins.flatMap((each) => each.modules), ...extraModules];
  const containerImages = plugins.flatMap((each) => each.containerImages);
  const roots = [...plugins.flatMap((each) => each.roots), ...extraRoots];
  const pluginFiles = (await Promise.all(roots.map(readPluginFiles))).flat();
  const base = await buildBase(supply, { wanted, modules, containerImages, ownPrograms, pluginFiles }, options);
  return { version, init, wanted, supply, base, root: await buildTree(base, version, options) };
}

/** The tree of Debian's locked packages, for a program that is not in the image. */
export async function unpackedDebian(job: Job): Promise<string> {
  return (await unpackDebian((await readCurrentLock(await readPackages())).debian, false, job)).tree;
}

/** Builds the root file system for the sandbox, or finds it in the cache. Several processes may call this at once. */
export async function buildRoot(options: BuildOptions): Promise<BuiltRoot> {
  const { root, init } = await buildFoundation(options);
  if (options.heldBy) await hold(root, options.heldBy);
  return { tree: join(root, "tree"), init };
}

/** Builds the disk image, or finds it in the cache. Several processes may call this at once. */
export async function buildImage(options: BuildOptions): Promise<BuiltImage> {
  const foundation = await buildFoundation(options);
  const { version, init, wanted, supply, root } = foundation;
  const debian = supply.debian.tree;
  const base = await buildBaseSystem(debian, foundation.base, options);
  const archives = await buildInitramfs(supply, wanted, options);
  const parts = { debian, tree: join(root, "tree"), base, version, archives, init, signer: options.signer };
  const disk = await buildDisk(parts, options);
  if (options.heldBy) await hold(disk, options.heldBy);
  const system: System = JSON.parse(await readFile(join(disk, "system.json"), "utf8"));
  const files = {
    raw: join(disk, "cairn.raw"),
    manifest: join(disk, "manifest.json"),
    kernel: join(disk, "kernel.efi"),
  };
  return { version, ...files, systemBytes: system.bytes, base };
}
