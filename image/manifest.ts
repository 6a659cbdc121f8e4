// The "cairn" object in a plugin's package.json: the plugin's files, and what it needs in the image.
import { excerpt } from "../lib/text/text.ts";
import type { WantedPackage } from "./lists.ts";

const MAX_PACKAGES = 64;
const MAX_MODULES = 64;
const DEFAULT_ENTRY = "plugin.ts";

export interface PluginManifest {
  readonly entry: string;
  /** The file with its cairnctl commands, if it has any. */
  readonly commands?: string;
  readonly packages: readonly WantedPackage[];
  /** Kernel modules that the image must carry. */
  readonly modules?: readonly string[];
  /** A directory whose files go into the root file system, at their paths below it. */
  readonly root?: string;
}

const isObject = (value: unknown): value is Record<string, unknown> =>
  typeof value === "object" && value !== null && !Array.isArray(value);
const isTakeable = (item: unknown): item is string =>
  typeof item === "string" && /^(\/[\w.+@-]+)+$|^[\w.+-]+$/.test(item) && !item.split("/").includes("..");
const isModule = (item: unknown): item is string => typeof item === "string" && /^\w[\w-]{0,63}$/.test(item);

function parseDebian(debian: unknown): WantedPackage[] {
  if (!isObject(debian) || Object.keys(debian).length > MAX_PACKAGES) {
    throw new Error(
      `cairn.debian must be an object of up to ${MAX_PACKAGES} packages, such as { "haproxy": ["haproxy"] }`,
    );
  }
  return Object.entries(debian).map(([spec, take]): WantedPackage => {
    if (!/^[a-z0-9][a-z0-9.+-]{1,99}$/.test(spec)) throw new Error(`"${excerpt(spec)}" cannot name a Debian package`);
    if (!Array.isArray(take) || take.length === 0 || !take.every(isTakeable)) {
      throw new Error(`cairn.debian.${spec} must list what to take from the package: programs by name, files by path`);
    }
    return { source: "debian", spec, section: "root", take };
  });
}

function parseModules(modules: unknown): string[] {
  if (Array.isArray(modules) && modules.length <= MAX_MODULES && modules.every(isModule)) return modules;
  throw new Error(`cairn.modules must list up to ${MAX_MODULES} kernel modules by name, such as ["nbd"]`);
}

/** Checks the keys that any plugin may have. */
export function parseCairnObject(own: unknown): PluginManifest {
  if (!isObject(own)) throw new Error('it must be an object, and so must "cairn" in it');
  const { entry = DEFAULT_ENTRY, commands, debian = {}, modules, root, ...others } = own;
  const [unknown] = Object.keys(others);
  if (unknown !== undefined) {
    throw new Error(`cairn has no key "${excerpt(unknown)}"; it takes entry, commands, debian, modules and root`);
  }
  if (typeof entry !== "string") throw new Error("cairn.entry must be a file's path");
  if (commands !== undefined && typeof commands !== "string") throw new Error("cairn.commands must be a file's path");
  if (root !== undefined && typeof root !== "string") throw new Error("cairn.root must be a directory's path");
  return {
    entry,
    ...(root === undefined ? {} : { root }),
    ...(commands === undefined ? {} : { commands }),
    packages: parseDebian(debian),
    ...(modules === undefined ? {} : { modules: parseModules(modules) }),
  };
}

export function parsePluginManifest(text: string): PluginManifest {
  const manifest: unknown = JSON.parse(text);
  return parseCairnObject(isObject(manifest) ? (manifest.cairn ?? {}) : undefined);
}
