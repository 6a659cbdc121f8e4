import { readIfPresent } from "../lib/files/files.ts";
import { messageOf } from "../lib/text/errors.ts";
import { type Source, specsOf, type WantedPackage } from "./lists.ts";
import { projectPath } from "./project.ts";

export interface LockedPackage {
  name: string;
  /** For a conda package, VERSION=BUILD. */
  version: string;
  sha256: string;
}

export interface SourceLock {
  /** What packages.txt asked for when the lock was made. */
  wanted: string[];
  packages: LockedPackage[];
}

export type Lock = Record<Source, SourceLock> & {
  /** Other releases of conda-forge's packages that a build may choose, by their specifications. */
  alternatives?: Record<string, LockedPackage>;
};

/** A source's packages, unpacked in the cache. */
export interface Unpacked {
  source: Source;
  tree: string;
  packages: LockedPackage[];
  /** The package that each path came from. */
  owners: Record<string, string>;
}

export const LOCK_FILE = "image/packages.lock.json";

export async function readLock(): Promise<Lock | undefined> {
  const text = await readIfPresent(projectPath(LOCK_FILE));
  try {
    return text && JSON.parse(text.toString());
  } catch (error) {
    throw new Error(
      `${LOCK_FILE} is damaged (${messageOf(error)}). Restore it, or delete it and run: cairnctl image lock`,
    );
  }
}

export function covers(lock: Lock | undefined, wanted: readonly WantedPackage[], source: Source): boolean {
  return lock?.[source]?.wanted.join() === specsOf(wanted, source).join();
}

export async function readCurrentLock(wanted: readonly WantedPackage[]): Promise<Lock> {
  const lock = await readLock();
  if (lock && covers(lock, wanted, "debian") && covers(lock, wanted, "conda")) return lock;
  throw new Error(`${LOCK_FILE} does not match image/packages.txt and the plugins' packages. Run: cairnctl image lock`);
}

/** The conda-forge packages, with these releases in place of the usual. Naming a usual release changes nothing. */
export function withAlternatives({ conda, alternatives = {} }: Lock, specs: readonly string[]): SourceLock {
  const chosen = specs
    .filter((spec) => !conda.wanted.includes(spec))
    .map((spec) => {
      if (alternatives[spec]) return alternatives[spec];
      throw new Error(`${LOCK_FILE} has no ${spec}. Run: cairnctl image lock`);
    });
  return { ...conda, packages: conda.packages.map((entry) => chosen.find(({ name }) => name === entry.name) ?? entry) };
}

/** What is served today, except that each locked version that can still be had stays. */
export function preferLocked(
  locked: readonly LockedPackage[],
  served: readonly LockedPackage[],
  obtainable: (entry: LockedPackage) => boolean,
): LockedPackage[] {
  return served.map((entry) => locked.find((old) => old.name === entry.name && obtainable(old)) ?? entry);
}

/** One line for each package that differs. */
export function differences(before: readonly LockedPackage[], after: readonly LockedPackage[]): string[] {
  const names = [...new Set([...before, ...after].map(({ name }) => name))].sort();
  return names.flatMap((name) => {
    const [old, now] = [before, after].map((list) => list.find((entry) => entry.name === name));
    return old?.version === now?.version ? [] : [`${name}: ${old?.version ?? "none"} -> ${now?.version ?? "none"}`];
  });
}
