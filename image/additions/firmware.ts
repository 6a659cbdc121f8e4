// Chooses the firmware that drivers load into devices.
import { readdir } from "node:fs/promises";
import { join } from "node:path";
import { excerpt } from "../../lib/text/text.ts";
import type { WantedPackage } from "../lists.ts";
import type { Unpacked } from "../lock.ts";
import { runFrom } from "../programs.ts";

const DIRECTORY = "/usr/lib/firmware";
const MAX_PACKAGES = 32;

/** The packages that `--firmware` names. */
export function firmwarePackages(names: readonly string[]): WantedPackage[] {
  if (names.length > MAX_PACKAGES) throw new Error(`--firmware takes at most ${MAX_PACKAGES} packages.`);
  return names.map((spec) => {
    if (/^[a-z0-9][a-z0-9.+-]{1,99}$/.test(spec)) return { source: "debian", spec, section: "firmware", take: [] };
    throw new Error(`--firmware: "${excerpt(spec)}" cannot name a Debian package, such as firmware-myricom.`);
  });
}

/** The files that the modules in `tree` name, as far as any unpacked package has them, and all those of `whole`. */
export async function chooseFirmware(
  { tree: debian, owners }: Unpacked,
  tree: string,
  whole: readonly WantedPackage[],
): Promise<WantedPackage> {
  // dpkg-deb lists a link together with its target.
  const available = Object.entries(owners)
    .map(([entry, owner]) => ({ path: entry.replace(/ -> .*/, ""), owner }))
    .filter(({ path }) => path.startsWith(`${DIRECTORY}/`) && !path.endsWith("/"));
  const asked = whole.map(({ spec }) => spec);
  const empty = asked.find((name) => !available.some(({ owner }) => owner === name));
  if (empty) throw new Error(`--firmware: Debian's ${empty} has no file in ${DIRECTORY}.`);
  const cwd = join(tree, "usr/lib/modules");
  const modules = (await readdir(cwd, { recursive: true })).filter((path) => /\.ko(\.\w+)?$/.test(path));
  const named = (await runFrom(debian, "usr/sbin/modinfo", ["--field=firmware", ...modules], { cwd })).split("\n");
  const chosen = available.filter(
    ({ path, owner }) => asked.includes(owner) || named.includes(path.slice(DIRECTORY.length + 1)),
  );
  return { source: "debian", spec: "firmware", section: "root", take: chosen.map(({ path }) => path) };
}
