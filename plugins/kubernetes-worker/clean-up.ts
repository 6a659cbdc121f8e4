import { readdir, readFile, rm } from "node:fs/promises";
import { basename, join } from "node:path";
import { execute, type PluginDirectories, type Scope } from "../../init/plugin.ts";
import { hasCode } from "../../lib/errors.ts";
import { unmountBelow } from "./mounts.ts";
import { CONTAINERD_NAMESPACE, CONTAINERD_STATE, KUBELET_ROOT, POD_LOGS } from "./paths.ts";

const RUNC_STATE = `${CONTAINERD_STATE}/runc/${CONTAINERD_NAMESPACE}`;
/** kube-proxy's, and the one in which the portmap plugin keeps host ports. */
const TABLES = ["ip kube-proxy", "ip6 kube-proxy", "ip nat"];
const LEFT_BEHIND = [KUBELET_ROOT, POD_LOGS, "/var/log/containers", "/var/lib/cni", CONTAINERD_STATE, "/run/netns"];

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

/** The kernel would remove them along with the pods' namespaces, but in its own time. */
async function deletePodLinks(scope: Scope): Promise<void> {
  const links: { ifname: string }[] = JSON.parse((await execute(scope, "ip", ["-json", "link", "show"])).stdout);
  const commands = links
    .filter(({ ifname }) => /^veth[0-9a-f]{8}$/.test(ifname))
    .map(({ ifname }) => `link delete ${ifname}\n`);
  await execute(scope, "ip", ["-force", "-batch", "-"], { input: commands.join(""), accept: [0, 1] });
}

/** Removes every container and all that the worker has mounted, linked, ruled or stored. Its programs must be stopped. */
export async function cleanUp(scope: Scope, { persistent, runtime }: PluginDirectories): Promise<void> {
  for (const id of await namesIn(RUNC_STATE))
    await execute(scope, "runc", ["--root", RUNC_STATE, "delete", "--force", id]);
  await killShims();
  await deletePodLinks(scope);
  await execute(scope, "nft", ["-f", "-"], {
    input: TABLES.map((table) => `add table ${table}\ndelete table ${table}\n`).join(""),
  });
  await unmountBelow(scope, [...LEFT_BEHIND, persistent]);
  for (const directory of [...LEFT_BEHIND, runtime, persistent]) {
    for (const name of await namesIn(directory)) await rm(join(directory, name), { recursive: true, force: true });
  }
}
