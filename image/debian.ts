import { existsSync } from "node:fs";
import { link, mkdir, readdir, readFile, rename, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { type Archive, openArchive, resolveDebian, servedVersions } from "./apt.ts";
import { cached, imageCache, sha256, sources } from "./cache.ts";
import { differences, LOCK_FILE, type LockedPackage, preferLocked, type SourceLock, type Unpacked } from "./lock.ts";
import { type Job, run } from "./programs.ts";

const archiveName = ({ sha256 }: LockedPackage): string => `${sha256}.deb`;

/** Links in what earlier builds downloaded, so that a package is fetched once and goes with the last build to use it. */
async function reuseDownloads(packages: readonly LockedPackage[], downloads: string): Promise<void> {
  const earlier = (await readdir(imageCache("debian"))).map((name) => imageCache("debian", name, "downloads"));
  for (const name of packages.map(archiveName).filter((name) => !existsSync(join(downloads, name)))) {
    const found = earlier.find((directory) => existsSync(join(directory, name)));
    if (found) await link(join(found, name), join(downloads, name));
  }
}

async function download(apt: Archive, packages: readonly LockedPackage[], downloads: string): Promise<void> {
  await apt("apt-get", ["download", ...packages.map(({ name, version }) => `${name}=${version}`)], downloads);
  for (const file of (await readdir(downloads)).filter((name) => name.includes("_"))) {
    await rename(join(downloads, file), join(downloads, `${sha256(await readFile(join(downloads, file)))}.deb`));
  }
  const altered = packages.find((entry) => !existsSync(join(downloads, archiveName(entry))));
  if (altered) {
    throw new Error(
      `Debian's ${altered.name} ${altered.version} does not have the SHA-256 that ${LOCK_FILE} records. ` +
        "A published version never changes: check the mirror and the lock's history.",
    );
  }
}

/** Fetches the locked packages, or their successors where Debian has dropped them, and returns which it took. */
async function fetchPackages(lock: SourceLock, downloads: string, scratch: string, job: Job): Promise<LockedPackage[]> {
  const present = (entry: LockedPackage): boolean => existsSync(join(downloads, archiveName(entry)));
  await reuseDownloads(lock.packages, downloads);
  if (lock.packages.every(present)) return lock.packages;
  const apt = await openArchive(scratch, job);
  const served = await servedVersions(
    apt,
    lock.packages.map(({ name }) => name),
  );
  const obtainable = (entry: LockedPackage): boolean =>
    present(entry) || served.some(({ name, version }) => name === entry.name && version === entry.version);
  const packages = lock.packages.every(obtainable)
    ? lock.packages
    : preferLocked(lock.packages, await resolveDebian(apt, lock.wanted), obtainable);
  await reuseDownloads(packages, downloads);
  const missing = packages.filter((entry) => !present(entry));
  if (missing.length > 0) {
    job.onProgress(`Downloading ${missing.length} Debian packages`);
    await download(apt, missing, downloads);
  }
  return packages;
}

/** With `strict`, a locked version that Debian has dropped is an error instead of a notice. */
export async function unpackDebian(lock: SourceLock, strict: boolean, job: Job): Promise<Unpacked> {
  const entry = await cached("debian", [lock, await sources("image/debian.ts")], job, async (directory) => {
    const [downloads, scratch] = [join(directory, "downloads"), join(directory, "scratch")];
    await Promise.all([mkdir(downloads), mkdir(scratch)]);
    const packages = await fetchPackages(lock, downloads, scratch, job);
    await rm(scratch, { recursive: true });
    job.onProgress(`Unpacking ${packages.length} Debian packages`);
    const owners: Record<string, string> = {};
    for (const entry of packages) {
      const args = ["--vextract", join(downloads, archiveName(entry)), join(directory, "tree")];
      for (const path of (await run("dpkg-deb", args, job)).split("\n")) owners[path.slice(1)] = entry.name;
    }
    await writeFile(join(directory, "contents.json"), JSON.stringify({ packages, owners }));
  });
  const { packages, owners } = JSON.parse(await readFile(join(entry, "contents.json"), "utf8"));
  const replaced = differences(lock.packages, packages);
  if (replaced.length > 0) {
    const notice = `Debian no longer serves some locked versions:\n  ${replaced.join("\n  ")}\n`;
    const remedy = "To lock the served ones, run: cairnctl image lock --upgrade";
    if (strict) throw new Error(`${notice}A strict build takes no others. ${remedy}`);
    job.onProgress(`${notice}Carrying on with the served ones, which the manifest records. ${remedy}`);
  }
  return { source: "debian", tree: join(entry, "tree"), packages, owners };
}
