// What a sandbox uses of memory, descriptors and disk, as the host sees it.
import { readdir, readFile, readlink } from "node:fs/promises";
import { run } from "../../image/programs.ts";
import type { Machine } from "../../local/cluster.ts";

const MIB = 1024 * 1024;

/** The processes of the sandbox's own PID namespace. Pods have namespaces of their own. */
async function processesOf({ pid }: Machine): Promise<string[]> {
  const own = await readlink(`/proc/${pid}/ns/pid`);
  const pids = (await readdir("/proc")).filter((name) => /^\d+$/.test(name));
  const namespaces = await Promise.all(pids.map((each) => readlink(`/proc/${each}/ns/pid`).catch(() => "")));
  return pids.filter((_, index) => namespaces[index] === own);
}

async function usageOfProcess(pid: string) {
  const status = await readFile(`/proc/${pid}/status`, "utf8");
  return {
    isNode: (await readlink(`/proc/${pid}/exe`)).endsWith("/node"),
    // Pages of files come and go with the host's page cache.
    mebibytes: Number(/^RssAnon:\s+(\d+)/m.exec(status)[1]) / 1024,
    descriptors: (await readdir(`/proc/${pid}/fd`)).length,
  };
}

/** A file may go while `du` walks, which it reports with its exit status alone. */
async function mebibytesIn(...args: string[]): Promise<number> {
  const output = await run("sh", ["-c", 'du --one-file-system -scB1 "$@" 2>/dev/null | tail -n 1', "du", ...args]);
  return Number.parseInt(output, 10) / MIB;
}

export async function usageOf(machine: Machine) {
  const init = await usageOfProcess(String(machine.pid));
  const others = (await processesOf(machine)).filter((pid) => pid !== String(machine.pid));
  const settled = await Promise.allSettled(others.map(usageOfProcess));
  const children = settled.flatMap((each) => (each.status === "fulfilled" ? [each.value] : []));
  const sum = (list, key) => list.reduce((total, each) => total + each[key], 0);
  const [own, foreign] = [children.filter(({ isNode }) => isNode), children.filter(({ isNode }) => !isNode)];
  const root = `/proc/${machine.pid}/root`;
  const wal = await run("find", [`${root}/data/plugins/consensus`, "-name", "wal", "-prune"]);
  return {
    initMiB: init.mebibytes,
    initDescriptors: init.descriptors,
    ownProgramsMiB: sum(own, "mebibytes"),
    otherProgramsMiB: sum(foreign, "mebibytes"),
    otherDescriptors: sum(children, "descriptors"),
    processes: children.length,
    mounts: (await readFile(`/proc/${machine.pid}/mounts`, "utf8")).split("\n").length,
    runMiB: await mebibytesIn(`${root}/run/`),
    dataMiB: await mebibytesIn("--exclude=wal", `--exclude=${root}/data/logs`, `${root}/data/`),
    logsMiB: await mebibytesIn(`${root}/data/logs`),
    walMiB: await mebibytesIn(wal.trim()),
  };
}
