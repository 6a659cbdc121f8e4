import { existsSync } from "node:fs";
import { mkdir, readFile, rm, writeFile } from "node:fs/promises";
import { createRequire } from "node:module";
import { join, resolve } from "node:path";
import { readUserText } from "../lib/files/user-file.ts";
import { messageOf } from "../lib/text/errors.ts";
import { excerpt } from "../lib/text/text.ts";
import { openArchive, resolveDebian } from "./apt.ts";
import { cached, imageCache, sha256 } from "./cache.ts";
import { specsOf, type WantedPackage } from "./lists.ts";
import type { LockedPackage, SourceLock } from "./lock.ts";
import { type PluginManifest, parsePluginManifest } from "./manifest.ts";
import type { Job } from "./programs.ts";
import { projectPath } from "./project.ts";

const MAX_PLUGINS = 32;
const MAX_MANIFEST_BYTES = 256 * 1024;
const MAX_PROTO_BYTES = 256 * 1024;

const bundler = () => createRequire(import.meta.url)(projectPath("image/load-bundler.cjs"))();

async function readPlugin(directory: string): Promise<PluginManifest> {
  const path = join(directory, "package.json");
  const text = await readUserText(path, MAX_MANIFEST_BYTES);
  const find = (key: string, file: string): string => {
    if (existsSync(resolve(directory, file))) return resolve(directory, file);
    throw new Error(`there is no ${excerpt(file)}; name the file in cairn.${key}`);
  };
  try {
    const { entry, commands, root, ...needs } = parsePluginManifest(text);
    const files = { commands: commands && find("commands", commands), root: root && find("root", root) };
    return { entry: find("entry", entry), ...files, ...needs };
  } catch (error) {
    throw new Error(`${path}: ${messageOf(error)}`, { cause: error });
  }
}

/** Writes generated.ts from the plugin's .proto files. Gives its path, or undefined if there are none. */
export async function generateCode(directory: string): Promise<string | undefined> {
  await readPlugin(directory);
  return (await bundler()).generatePluginCode(directory, (path: string) => readUserText(path, MAX_PROTO_BYTES));
}

/** The plugin's commands as one CommonJS text. */
export async function bundleCommands(directory: string): Promise<string> {
  const { commands } = await readPlugin(directory);
  if (!commands) throw new Error(`${join(directory, "package.json")} names no file in cairn.commands.`);
  await generateCode(directory);
  return (await bundler()).bundleCommands(commands);
}

/** An init with other plugins than the usual, and what the image needs for it. */
export interface PluginChoice {
  /** A CommonJS bundle to run as PID 1. Defaults to dist/init. */
  init?: string | undefined;
  /** Debian packages beyond those in the lock. */
  extra?: readonly WantedPackage[] | undefined;
  extraModules?: readonly string[] | undefined;
  /** Directories of files for the root. */
  extraRoots?: readonly string[] | undefined;
  /** Built-in plugins whose packages and modules are left out. */
  leftOut?: readonly string[] | undefined;
}

/** Bundles init with the plugins in these directories, and without the built-in ones in `leftOut`. */
export async function bundlePlugins(
  directories: readonly string[],
  leftOut: readonly string[] = [],
): Promise<PluginChoice & { init: string }> {
  if (directories.length > MAX_PLUGINS) throw new Error(`An image takes at most ${MAX_PLUGINS} plugins.`);
  const found = await Promise.all(directories.map(readPlugin));
  const plugins = found.map(({ entry }) => entry);
  for (const directory of directories) await generateCode(directory);
  const outfile = imageCache("plugins", sha256([projectPath(), ...plugins, ...leftOut].join("\0")).slice(0, 20));
  return {
    init: await (await bundler()).bundleInit({ plugins, leftOut, outfile }),
    extra: found.flatMap(({ packages }) => packages),
    extraModules: found.flatMap(({ modules = [] }) => modules),
    extraRoots: found.flatMap(({ root }) => root ?? []),
    leftOut,
  };
}

/** The lock, with the plugins' packages at the versions that were served when they were first asked for. */
export async function extendLock(lock: SourceLock, extra: readonly WantedPackage[], job: Job): Promise<SourceLock> {
  const isLocked = (name: string): boolean => lock.packages.some((entry) => entry.name === name);
  const specs = specsOf(extra, "debian").filter((name) => !isLocked(name));
  if (specs.length === 0) return lock;
  const entry = await cached("plugin-locks", [lock, specs], job, async (directory) => {
    await mkdir(join(directory, "index"));
    const apt = await openArchive(join(directory, "index"), job);
    await writeFile(join(directory, "packages.json"), JSON.stringify(await resolveDebian(apt, specs)));
    await rm(join(directory, "index"), { recursive: true });
  });
  const resolved: LockedPackage[] = JSON.parse(await readFile(join(entry, "packages.json"), "utf8"));
  const packages = [...lock.packages, ...resolved.filter(({ name }) => !isLocked(name))];
  return { wanted: [...lock.wanted, ...specs].sort(), packages };
}
