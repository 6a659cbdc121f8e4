import { excerpt } from "../../lib/text/text.ts";
import type { Mount, Process } from "../../proto/generated/index.ts";
import { execute } from "../runtime/processes.ts";
import type { Scope } from "../runtime/scope.ts";

/** Asking any other file system for its size could wait for a server without end. */
const LOCAL_TYPES = "ext4,xfs,erofs,vfat,tmpfs,devtmpfs,iso9660";
const MAX_COMMAND = 1024;
const CGROUP_COLUMNS = 512;

async function findMounts<T>(scope: Scope, ...args: string[]): Promise<(T & { id: number })[]> {
  return JSON.parse((await execute(scope, "findmnt", ["--json", "--list", "--bytes", ...args])).stdout).filesystems;
}

export async function listMounts(scope: Scope): Promise<Mount[]> {
  const all = await findMounts<Record<"target" | "source" | "fstype" | "options", string>>(
    scope,
    "--output=ID,TARGET,SOURCE,FSTYPE,OPTIONS",
  );
  const local = await findMounts<Record<"size" | "used", number | null>>(
    scope,
    "--output=ID,SIZE,USED",
    `--types=${LOCAL_TYPES}`,
  );
  const sizes = new Map(local.map((each) => [each.id, each]));
  return all.map(({ id, target, source, fstype: type, options }) => {
    const { size, used } = sizes.get(id) ?? {};
    return { target, source, type, options, sizeBytes: size ?? 0, usedBytes: used ?? 0 };
  });
}

export async function listProcesses(scope: Scope): Promise<Process[]> {
  const columns = `pid,ppid,uid,stat,nlwp,rss,cputimes,cgroup:${CGROUP_COLUMNS},args`;
  const width = `--cols=${CGROUP_COLUMNS + 2 * MAX_COMMAND}`;
  const { stdout } = await execute(scope, "ps", ["-e", "--no-headers", width, "-o", columns], { env: { LC_ALL: "C" } });
  return stdout.split("\n").flatMap((line) => {
    const [pid, parentPid, uid, state = "", threads, kibibytes, seconds, groups = "", ...words] = line
      .trim()
      .split(/ +/);
    if (!pid) return [];
    return {
      pid: Number(pid),
      parentPid: Number(parentPid),
      uid: Number(uid),
      state,
      threads: Number(threads),
      memoryBytes: Number(kibibytes) * 1024,
      cpuSeconds: Number(seconds),
      cgroup: /(?:^|[;,])0::([^;,]*)/.exec(groups)?.[1] ?? "/",
      command: excerpt(words.join(" "), MAX_COMMAND),
    };
  });
}
