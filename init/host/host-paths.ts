import { chmod, mkdir, symlink } from "node:fs/promises";
import { join } from "node:path";
import { hasCode } from "../../lib/text/errors.ts";
import type { Machine } from "../machine/machine.ts";
import { mountPoints } from "../machine/mounts.ts";
import { LEASE_DIRECTORY } from "../network/dhcp.ts";

/** The paths that are kept on the data partition. The rest of the root is read-only, but for /run, /tmp and /dev. */
const MOUNTED = ["/var", "/opt", "/etc/cni", "/etc/cdi"];
const DIRECTORIES = [...MOUNTED, "/var/lib", "/var/log", "/var/mnt", "/var/tmp"];
/** The image's own /var has the first two as well, for the programs that run before the data partition is open. */
const LINKS = { "/var/run": "../run", "/var/lib/dhcpcd": LEASE_DIRECTORY, "/var/lock": "../run/lock" };

/** Whether a path is, or holds, one of the directories and links that are made below `top`. */
export function holdsHostLayout(top: string, path: string): boolean {
  return [...DIRECTORIES, ...Object.keys(LINKS)].some((each) => join(top, each, "/").startsWith(join(path, "/")));
}

/** Mounts each path from the directory of the same name below `top`. It can be repeated after a failure. */
export async function mountHostPaths(machine: Pick<Machine, "mount">, top: string): Promise<void> {
  await mkdir(top, { recursive: true, mode: 0o700 });
  for (const path of DIRECTORIES) await mkdir(join(top, path), { recursive: true, mode: 0o755 });
  await chmod(join(top, "/var/tmp"), 0o1777);
  await mkdir("/run/lock", { recursive: true });
  for (const [path, target] of Object.entries(LINKS)) {
    await symlink(target, join(top, path)).catch((error) => hasCode(error, "EEXIST") || Promise.reject(error));
  }
  const mounted = mountPoints();
  for (const target of MOUNTED.filter((path) => !mounted.includes(path))) {
    await machine.mount({ source: join(top, target), target, flags: ["bind"] });
    // The mount gets its own peer group. Otherwise whatever is mounted below it would also appear under its source.
    await machine.mount({ source: "none", target, flags: ["private"] });
    await machine.mount({ source: "none", target, flags: ["rshared"] });
  }
}
