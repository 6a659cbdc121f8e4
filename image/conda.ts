import { readdir, readFile } from "node:fs/promises";
import { join } from "node:path";
import { cached, imageCache, sources } from "./cache.ts";
import { LOCK_FILE, type LockedPackage, type SourceLock, type Unpacked } from "./lock.ts";
import { type Job, run } from "./programs.ts";

/** Where conda-forge's programs live in the image, apart from Debian's builds of the same libraries. */
export const CONDA_PREFIX = "/usr/lib/conda";

interface CondaRecord {
  name: string;
  version: string;
  build: string;
  sha256: string;
  files: string[];
}

const toLocked = ({ name, version, build, sha256 }: CondaRecord): LockedPackage => ({
  name,
  version: `${version}=${build}`,
  sha256,
});

function create(prefix: string, args: readonly string[], { signal }: Job): Promise<string> {
  const where = ["--root-prefix", imageCache("micromamba"), "--prefix", prefix, "--platform", "linux-64"];
  return run("micromamba", ["create", "--yes", ...where, "--override-channels", "--channel", "conda-forge", ...args], {
    signal,
    // Packages are chosen for the image's C library, not the host's.
    env: { CONDA_OVERRIDE_GLIBC: "2.41", MAMBA_REGISTER_ENVS: "false" },
  });
}

export async function resolveConda(wanted: readonly string[], scratch: string, job: Job): Promise<LockedPackage[]> {
  job.onProgress("Reading conda-forge's package index");
  const plan = JSON.parse(await create(join(scratch, "conda"), ["--dry-run", "--json", ...wanted], job));
  return plan.actions.LINK.map(toLocked);
}

async function installed(prefix: string): Promise<CondaRecord[]> {
  const names = (await readdir(join(prefix, "conda-meta"))).filter((name) => name.endsWith(".json"));
  return Promise.all(names.map(async (name) => JSON.parse(await readFile(join(prefix, "conda-meta", name), "utf8"))));
}

export async function unpackConda({ packages }: SourceLock, job: Job): Promise<Unpacked> {
  const entry = await cached("conda", [packages, await sources("image/conda.ts")], job, async (directory) => {
    job.onProgress(`Fetching ${packages.length} conda-forge packages`);
    const prefix = join(directory, "tree", CONDA_PREFIX);
    const specs = packages.map(({ name, version }) => `${name}=${version}`);
    // Without relocation, the build host's cache path would be written into the libraries.
    await create(prefix, ["--quiet", "--no-deps", "--relocate-prefix", CONDA_PREFIX, ...specs], job);
    const hashes = new Set((await installed(prefix)).map(({ sha256 }) => sha256));
    const altered = packages.find(({ sha256 }) => !hashes.has(sha256));
    if (altered) {
      throw new Error(
        `conda-forge's ${altered.name} ${altered.version} does not have the SHA-256 that ${LOCK_FILE} records. ` +
          "A published build never changes: check the mirror and the lock's history.",
      );
    }
  });
  const tree = join(entry, "tree");
  const records = await installed(join(tree, CONDA_PREFIX));
  const owners = records.flatMap(({ name, files }) => files.map((file) => [join(CONDA_PREFIX, file), name]));
  return { source: "conda", tree, packages, owners: Object.fromEntries(owners) };
}
