import { mkdir, writeFile } from "node:fs/promises";
import { join } from "node:path";
import type { LockedPackage } from "./lock.ts";
import { type Job, run } from "./programs.ts";

const SUITE = "trixie";

/** Needed only by installation scripts, which never run. Apt is told that they are there, so they stay out of the lock. */
const ASSUMED = [
  ...["adduser", "debconf", "init-system-helpers", "libpam-modules", "libpam-runtime", "linux-base"],
  ...["initramfs-tools", "openssl", "tzdata", "ucf"],
];

/** Runs one of apt's programs against Debian 13's package index, apart from the host's own. */
export type Archive = (program: "apt-get" | "apt-cache", args: readonly string[], cwd?: string) => Promise<string>;

/** Has mmdebstrap, which knows Debian's mirrors and keys, fetch and verify the index into `directory`. */
export async function openArchive(directory: string, { onProgress, signal }: Job): Promise<Archive> {
  onProgress("Reading Debian's package index");
  const root = join(directory, "apt");
  const options = ["--mode=chrootless", "--variant=extract", "--architectures=amd64", "--format=directory"];
  const components = "--components=main,non-free-firmware";
  const skipped = ["--skip=cleanup", "--skip=check/chrootless", '--aptopt=APT::Sandbox::User "root"'];
  await run("mmdebstrap", [...options, components, ...skipped, SUITE, root], { signal });
  const provides = ASSUMED.map((name) => `${name} (= 99:0)`).join(", ");
  const status = `Package: assumed\nStatus: install ok installed\nVersion: 1\nArchitecture: amd64\nProvides: ${provides}\n`;
  await mkdir(join(root, "var/lib/dpkg"), { recursive: true });
  await writeFile(join(root, "var/lib/dpkg/status"), status);
  const config = join(directory, "apt.conf");
  const settings = {
    Dir: root,
    "Dir::State::status": join(root, "var/lib/dpkg/status"),
    "APT::Architecture": "amd64",
    "APT::Install-Recommends": "false",
    "Acquire::Retries": "3",
  };
  await writeFile(
    config,
    Object.entries(settings).map(([key, value]) => `${key} "${value}";\n`),
  );
  return (program, args, cwd = directory) => run(program, args, { env: { APT_CONFIG: config }, cwd, signal });
}

/** Every served version of the named packages. */
export async function servedVersions(apt: Archive, names: readonly string[]): Promise<LockedPackage[]> {
  return (await apt("apt-cache", ["show", ...names])).split("\n\n").flatMap((stanza) => {
    const [name, version, sha256] = ["Package", "Version", "SHA256"].map(
      (field) => new RegExp(`^${field}: (.*)$`, "m").exec(stanza)?.[1],
    );
    return name && version && sha256 ? [{ name, version, sha256 }] : [];
  });
}

/** The packages and all that they depend on, at the versions that apt would install today. */
export async function resolveDebian(apt: Archive, wanted: readonly string[]): Promise<LockedPackage[]> {
  const plan = await apt("apt-get", ["--simulate", "install", ...wanted]);
  const chosen = [...plan.matchAll(/^Inst (\S+) \((\S+)/gm)].map(([, name, version]) => `${name}=${version}`);
  return [...new Map((await servedVersions(apt, chosen)).map((entry) => [entry.name, entry])).values()];
}
