import { mkdir, mkdtemp, rm } from "node:fs/promises";
import { writeAtomically } from "../lib/files/files.ts";
import { openArchive, resolveDebian } from "./apt.ts";
import { readBuiltInPlugins, readPackages } from "./built-in-plugins.ts";
import { imageCache } from "./cache.ts";
import { resolveConda } from "./conda.ts";
import { type Source, specsOf } from "./lists.ts";
import { covers, differences, LOCK_FILE, type Lock, readLock, type SourceLock } from "./lock.ts";
import type { Job } from "./programs.ts";
import { projectPath } from "./project.ts";

/** Locks the newest versions served, for each source whose list changed or, with `upgrade`, for both. */
export async function relock(upgrade: boolean, job: Job): Promise<string[]> {
  const [wanted, old] = await Promise.all([readPackages(), readLock()]);
  await mkdir(imageCache(), { recursive: true });
  const scratch = await mkdtemp(imageCache("relock-"));
  const lockSource = async (source: Source): Promise<SourceLock> => {
    if (old && !upgrade && covers(old, wanted, source)) return old[source];
    const specs = specsOf(wanted, source);
    const packages = await (source === "conda"
      ? resolveConda(specs, scratch, job)
      : resolveDebian(await openArchive(scratch, job), specs));
    return { wanted: specs, packages: packages.toSorted((a, b) => (a.name < b.name ? -1 : 1)) };
  };
  try {
    const alternatives: Lock["alternatives"] = {};
    for (const spec of (await readBuiltInPlugins()).flatMap(({ condaAlternatives }) => condaAlternatives)) {
      const kept = upgrade ? undefined : old?.alternatives?.[spec];
      const entry = kept ?? (await resolveConda([spec], scratch, job)).find(({ name }) => spec.startsWith(`${name}=`));
      if (entry) alternatives[spec] = entry;
    }
    const lock: Lock = { debian: await lockSource("debian"), conda: await lockSource("conda"), alternatives };
    await writeAtomically(projectPath(LOCK_FILE), `${JSON.stringify(lock, null, 2)}\n`, 0o644);
    return (["debian", "conda"] as const).flatMap((source) =>
      differences(old?.[source]?.packages ?? [], lock[source].packages).map((line) => `${source}:${line}`),
    );
  } finally {
    await rm(scratch, { recursive: true, force: true });
  }
}
