import { existsSync } from "node:fs";
import { readdir, readFile, rm, rmdir } from "node:fs/promises";
import { basename, join } from "node:path";
import { execute, type PluginDirectories, type Scope } from "cairn-os/plugin";
import { hasCode } from "cairn-os/plugin/text";
import { DNS_TABLE } from "./dns/ports.ts";
import { unmountBelow } from "./mounts.ts";
import { CNI_CACHE, CONTAINERD_NAMESPACE, CONTAINERD_STATE, KUBELET_ROOT, POD_LOGS } from "./paths.ts";
import { PROXY_TABLES } from "./service-network.ts";

const RUNC_STATE = `${CONTAINERD_STATE}/runc/${CONTAINERD_NAMESPACE}`;
const POD_CGROUPS = "/sys/fs/cgroup/kubepods";
/** The CNI library names each pod's network namespace so. */
const POD_NAMESPACES = { directory: "/run/netns", prefix: "cni-" };
const LEFT_BEHIND = [KUBELET_ROOT, POD_LOGS, "/var/log/containers", CNI_CACHE, CONTAINERD_STATE];

const namesIn = (directory: string): Promise<string[]> =>
  readdir(directory).catch((error) => (hasCode(error, "ENOENT") ? [] : Promise.reject(error)));

/** Shims outlive containerd on purpose, so no runnable owns them. */
async function killShims(): Promise<void> {
  for (const pid of (await readdir("/proc")).filter((name) => /^\d+$/.test(name))) {
    const [program = ""] = (await readFile(`/proc/${pid}/cmdline`, "utf8").catch(() => "")).split("\0");
    try {
      if (basename(program) === "containerd-shim-runc-v2") process.kill(Number(pid), "SIGKILL");
    } catch (error) {
      if (!hasCode(error, "ESRCH")) throw error;
    }
  }
}

/** The kernel would remove the links along with the pods' namespaces, but not at once. */
async function deletePodLinks(scope: Scope): Promise<void> {
  const links: { ifname: string }[] = JSON.parse((await execute(scope, "ip", ["-json", "link", "show"])).stdout);
  const commands = links
    .filter(({ ifname }) => /^veth[0-9a-f]{8}$/.test(ifname))
    .map(({ ifname }) => `link delete ${ifname}\n`);
  await execute(scope, "ip", ["-force", "-batch", "-"], { input: commands.join(""), accept: [0, 1] });
}

/** Other plugins may have rules in the table that iptables shares, so it is deleted only if it has host ports. */
async function deleteRules(scope: Scope): Promise<void> {
  const tables = [...PROXY_TABLES, DNS_TABLE];
  for (const family of ["ip", "ip6"]) {
    const { stdout } = await execute(scope, "nft", ["list", "chains", family]);
    if (stdout.includes("CNI-HOSTPORT")) tables.push(`${family} nat`);
  }
  await execute(scope, "nft", ["-f", "-"], {
    input: tables.map((table) => `add table ${table}\ndelete table ${table}\n`).join(""),
  });
}

async function removeCgroup(path: string): Promise<void> {
  if (!existsSync(path)) return;
  for (const entry of await readdir(path, { withFileTypes: true })) {
    if (entry.isDirectory()) await removeCgroup(join(path, entry.name));
  }
  await rmdir(path);
}

/** Removes every container, and the worker's mounts, links, rules and files. The worker's programs must be stopped. */
export async function cleanUp(scope: Scope, { persistent, runtime }: PluginDirectories): Promise<void> {
  for (const id of await namesIn(RUNC_STATE)) {
    await execute(scope, "runc", ["--root", RUNC_STATE, "delete", "--force", id]);
  }
  await killShims();
  await Promise.all([deletePodLinks(scope), deleteRules(scope), removeCgroup(POD_CGROUPS)]);
  const pathsIn = async (directory: string, prefix = ""): Promise<string[]> =>
    (await namesIn(directory)).filter((name) => name.startsWith(prefix)).map((name) => join(directory, name));
  const namespaces = await pathsIn(POD_NAMESPACES.directory, POD_NAMESPACES.prefix);
  await unmountBelow(scope, [...LEFT_BEHIND, ...namespaces, persistent]);
  const contents = await Promise.all([...LEFT_BEHIND, runtime, persistent].map((directory) => pathsIn(directory)));
  for (const path of [...namespaces, ...contents.flat()]) await rm(path, { recursive: true, force: true });
}
