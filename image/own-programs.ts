// Programs of the user's own that take the place of packaged ones: `image build --component NAME=FILE`.
import { createHash } from "node:crypto";
import { createReadStream } from "node:fs";
import { chmod, copyFile, stat } from "node:fs/promises";
import { basename, dirname, join } from "node:path";
import { pipeline } from "node:stream/promises";
import { componentsOf } from "../lib/bundle/components.ts";
import { COMPONENT_PACKAGES } from "../lib/compatibility/updates.ts";
import { messageOf } from "../lib/text/errors.ts";
import { excerpt } from "../lib/text/text.ts";
import type { LockedPackage } from "./lock.ts";
import { type Job, runFrom } from "./programs.ts";
import { isElf, type Selection, type Supply } from "./selection.ts";

const MAX_BYTES = 512 * 1024 * 1024;
const VERSION_MS = 30_000;
/** Init is compiled for its Node, and the kernel is no program. */
const FIXED = ["nodejs", "linux"];

export interface OwnProgram {
  readonly name: string;
  readonly file: string;
  readonly sha256: string;
}

/** Reads the values of `--component`. */
export async function readOwnPrograms(values: readonly string[]): Promise<OwnProgram[]> {
  const programs: OwnProgram[] = [];
  for (const value of values) {
    const [, name, file] = /^([\w.-]+)=(.+)$/s.exec(value) ?? [];
    if (!name || !file) throw new Error(`--component takes NAME=FILE, such as runc=./runc, not "${excerpt(value)}".`);
    if (programs.some((other) => other.name === name)) throw new Error(`--component names ${name} twice.`);
    const status = await stat(file).catch((error) => {
      throw new Error(`--component ${name}: ${messageOf(error)}`, { cause: error });
    });
    if (!status.isFile() || status.size > MAX_BYTES || !(await isElf(file))) {
      throw new Error(`--component ${name}: ${file} must be a Linux program (ELF) of at most 512 MiB, not an archive.`);
    }
    const hash = createHash("sha256");
    await pipeline(createReadStream(file), hash);
    programs.push({ name, file, sha256: hash.digest("hex") });
  }
  return programs;
}

/** The selected programs that belong to a component which can be replaced. */
function replaceable(supply: Supply, selection: Selection) {
  return [...selection].flatMap(([path, source]) => {
    const owner = supply[source].owners[path] ?? "";
    const [component] = Object.entries(COMPONENT_PACKAGES).find(([, pattern]) => pattern.test(owner)) ?? [];
    const isProgram = /\/s?bin$/.test(dirname(path));
    return component && !FIXED.includes(component) && isProgram
      ? [{ name: basename(path), path, owner, component }]
      : [];
  });
}

/** Starting it with the image's libraries also shows that it has all that it needs there. */
async function versionOf(tree: string, path: string, job: Job): Promise<string> {
  const name = basename(path);
  const signal = AbortSignal.any([AbortSignal.timeout(VERSION_MS), ...(job.signal ? [job.signal] : [])]);
  const said = await runFrom(tree, path, [name.includes("-shim-") ? "-v" : "--version"], { signal }).catch((error) => {
    throw new Error(`--component ${name} does not start in the image; a static build would. ${messageOf(error)}`);
  });
  const [version] = /\d{1,6}\.\d{1,6}\.\d{1,6}/.exec(said) ?? [];
  if (!version) throw new Error(`--component ${name} does not tell its version, but says: ${excerpt(said)}`);
  return version;
}

const minorOf = (version = ""): string => version.split(".").slice(0, 2).join(".");

/** Puts the programs into a tree. Gives its packages with their versions, on which the rules for updates rest. */
export async function installOwnPrograms<Package extends LockedPackage>(
  programs: readonly OwnProgram[],
  { supply, selection, tree, packages }: { supply: Supply; selection: Selection; tree: string; packages: Package[] },
  job: Job,
): Promise<Package[]> {
  const known = replaceable(supply, selection);
  const versions = new Map<string, string>();
  for (const { name, file } of programs) {
    const { path } = known.find((each) => each.name === name) ?? {};
    if (!path) {
      const names = known.map((each) => each.name).sort();
      throw new Error(`--component: the image has no "${excerpt(name)}" to replace. It has ${names.join(", ")}.`);
    }
    await copyFile(file, join(tree, path));
    await chmod(join(tree, path), 0o755);
    versions.set(name, await versionOf(tree, path, job));
  }
  const packaged = componentsOf({ packages });
  for (const component of new Set(known.map((each) => each.component))) {
    const members = known.filter((each) => each.component === component);
    const minors = members.map(({ name }) => [name, minorOf(versions.get(name) ?? packaged[component])]);
    if (new Set(minors.map(([, minor]) => minor)).size > 1) {
      const list = minors.map((pair) => pair.join(" ")).join(", ");
      throw new Error(`--component: the programs of ${component} must have one minor version, but are ${list}.`);
    }
  }
  return packages.map((entry) => {
    const own = known.find(({ name, owner }) => owner === entry.name && versions.has(name));
    return own ? { ...entry, version: `${versions.get(own.name)}+own` } : entry;
  });
}
