// What the plugins of plugins/list.json need in the image, and which of them `--without` leaves out.
import { readFile } from "node:fs/promises";
import { excerpt } from "../lib/text/text.ts";
import type { EmbeddedImage } from "./container-image.ts";
import { readCorePackages, type WantedPackage } from "./lists.ts";
import { parseCairnObject } from "./manifest.ts";
import { projectPath } from "./project.ts";

export interface BuiltInPlugin {
  readonly name: string;
  readonly packages: readonly WantedPackage[];
  /** Other releases of its conda-forge packages, which need no other libraries. */
  readonly condaAlternatives: readonly string[];
  readonly modules: readonly string[];
  readonly containerImages: readonly EmbeddedImage[];
  /** Its directory of files for the root, if it has one. */
  readonly roots: readonly string[];
  /** Plugins without which it makes no sense, although it imports nothing of theirs. */
  readonly requires: readonly string[];
}

const readJson = async (...path: string[]) => JSON.parse(await readFile(projectPath("plugins", ...path), "utf8"));

/** A built-in plugin may have further keys: its packages are in the lock, and cairnctl is bundled with it. */
async function readBuiltIn(name: string): Promise<BuiltInPlugin> {
  const { cairn } = await readJson(name, "package.json");
  const { conda = {}, containerImages = [], requires = [], modules = [], entry, commands, debian } = cairn;
  const { condaAlternatives = [] } = cairn;
  const { packages } = parseCairnObject({ entry, commands, debian });
  const further: WantedPackage[] = [
    ...Object.entries<string[]>(conda).map(
      ([spec, take]) => ({ source: "conda", spec, section: "root", take }) as const,
    ),
    ...containerImages.map(({ debian }: EmbeddedImage) => ({
      source: "debian",
      spec: debian,
      section: "build",
      take: [],
    })),
  ];
  const roots = cairn.root ? [projectPath("plugins", name, cairn.root)] : [];
  return { name, roots, packages: [...packages, ...further], condaAlternatives, modules, containerImages, requires };
}

export async function readBuiltInPlugins(): Promise<BuiltInPlugin[]> {
  return Promise.all((await readJson("list.json")).map(readBuiltIn));
}

/** The packages of the core and of every built-in plugin, which is what the lock covers. */
export async function readPackages(): Promise<WantedPackage[]> {
  return [...(await readCorePackages()), ...(await readBuiltInPlugins()).flatMap(({ packages }) => packages)];
}

/** The plugins that `--without` names. A name stands for the plugin NAME and for every NAME-... */
export async function pluginsNamedBy(prefixes: readonly string[]): Promise<string[]> {
  const plugins = await readBuiltInPlugins();
  const names = plugins.map(({ name }) => name);
  const covers = (prefix: string, name: string): boolean => `${name}-`.startsWith(`${prefix}-`);
  const unknown = prefixes.find((prefix) => !names.some((name) => covers(prefix, name)));
  if (unknown !== undefined) {
    throw new Error(`--without: no plugin is named "${excerpt(unknown)}". The plugins are ${names.join(", ")}.`);
  }
  const leftOut = names.filter((name) => prefixes.some((prefix) => covers(prefix, name)));
  for (const { name, requires } of plugins.filter(({ name }) => !leftOut.includes(name))) {
    const needed = requires.find((other) => leftOut.includes(other));
    if (needed) throw new Error(`${needed} cannot be left out, because ${name} needs it.`);
  }
  return leftOut;
}
