import { mkdir, readFile, symlink } from "node:fs/promises";
import { execute, type Scope } from "../../init/plugin.ts";
import { hasCode } from "../../lib/errors.ts";
import { parseMountPoints } from "../../lib/mount-table.ts";
import type { WorkerPaths } from "./paths.ts";

const mountPoints = async (): Promise<string[]> => parseMountPoints(await readFile("/proc/self/mounts", "utf8"));

/** Each gets a peer group of its own, or every volume mounted in it would appear a second time under its source. */
export async function bindDirectories(scope: Scope, { binds }: WorkerPaths): Promise<void> {
  await symlink("/run", "/var/run").catch((error) => hasCode(error, "EEXIST") || Promise.reject(error));
  const mounted = await mountPoints();
  for (const [target, source] of Object.entries(binds).filter(([point]) => !mounted.includes(point))) {
    await Promise.all([source, target].map((path) => mkdir(path, { recursive: true })));
    await execute(scope, "mount", ["--bind", "--make-private", "--make-shared", source, target]);
  }
}

/** Unmounts these directories and all below them. It throws unless none is left: what is mounted may be a user's data. */
export async function unmountBelow(scope: Scope, directories: readonly string[]): Promise<void> {
  const isBelow = (point: string): boolean => directories.some((top) => point === top || point.startsWith(`${top}/`));
  const points = (await mountPoints()).filter(isBelow).reverse();
  // 32: one of them went along with another.
  if (points.length > 0)
    await execute(scope, "umount", ["--lazy", "--no-canonicalize", ...points], { accept: [0, 32, 64] });
  const left = (await mountPoints()).find(isBelow);
  if (left) throw new Error(`${left} could not be unmounted`);
}
