import { once } from "node:events";
import { mkdir, rm, symlink, writeFile } from "node:fs/promises";
import { connect } from "node:net";
import { dirname, join } from "node:path";
import {
  execute,
  type Level,
  type LogLine,
  restartOnChange,
  runDaemon,
  type Scope,
  Value,
  type Watchable,
} from "cairn-os/plugin";
import type { PrivilegedNode } from "cairn-os/plugin/control-plane";
import type { RegistryMirror } from "cairn-os/plugin/messages";
import { type Egress, egressEnvironment, egressOf } from "../cairn-machine/api.ts";
import { CLUSTER_DOMAIN } from "../kubernetes-names/api.ts";
import { type KubernetesNode, podRangesOf, serviceRangesOf } from "../kubernetes-node/api.ts";
import { cniConfiguration, containerdConfiguration, registryFiles } from "./containerd-configuration.ts";
import { CONTAINERD_NAMESPACE, CONTAINERD_SOCKET, type WorkerPaths } from "./paths.ts";
import { PAUSE_IMAGE } from "./pause-image.ts";

const LEVELS: Readonly<Record<string, Level>> = { warning: "warn", error: "error", fatal: "error" };

function parseContainerdLine(line: string): LogLine {
  const [, level = "", message = line] = /^time="[^"]*" level=(\w+) (?:msg=)?(.*)$/.exec(line) ?? [];
  return { level: LEVELS[level] ?? "info", message };
}

/** Resolves to the names of the archive's images. */
export async function importImages(scope: Scope, archive: string): Promise<string[]> {
  const where = ["--address", CONTAINERD_SOCKET, "--namespace", CONTAINERD_NAMESPACE];
  const { stdout } = await execute(scope, "ctr", [...where, "images", "import", archive]);
  return [...stdout.matchAll(/^unpacking (\S+)/gm)].map(([, name = ""]) => name);
}

async function render(paths: WorkerPaths, files: ReadonlyMap<string, string>): Promise<void> {
  await Promise.all([paths.registries, paths.cniTools].map((path) => rm(path, { recursive: true, force: true })));
  for (const [path, content] of files) {
    await mkdir(dirname(path), { recursive: true });
    await writeFile(path, content, { mode: 0o600 });
  }
  await mkdir(paths.cniTools);
  for (const name of ["iptables", "ip6tables"])
    await symlink("/usr/sbin/xtables-nft-multi", join(paths.cniTools, name));
}

/**
 * Runs containerd, and restarts it when the mirrors, the proxy or the MTU change, which does not affect containers. The result
 * says whether containerd is ready.
 */
export function runContainerd(
  scope: Scope,
  paths: WorkerPaths,
  place: KubernetesNode,
  node: PrivilegedNode,
): Watchable<boolean> {
  const ready = new Value(false);
  // CNI plugins inherit the environment, and some call the API.
  const direct = [...podRangesOf(place), ...serviceRangesOf(place), ".svc", `.${CLUSTER_DOMAIN}`];
  const read = (): { mtu: number; mirrors: RegistryMirror[]; egress: Egress } | undefined => {
    const mtu = place.mtu.get();
    return mtu === undefined
      ? undefined
      : { mtu, mirrors: place.briefing.get().registryMirrors, egress: egressOf(node) };
  };
  restartOnChange(
    scope,
    "containerd",
    { sources: [place.mtu, place.briefing, node.view], read },
    async (own, { mtu, mirrors, egress }) => {
      const files = registryFiles(paths.registries, mirrors)
        .set(paths.containerdConfiguration, containerdConfiguration(paths, mirrors, node.sandbox, place.hasOwnCni))
        .set(join(paths.cni, "cairn.conflist"), cniConfiguration(paths, place.prefix, mtu, place.prefixV6));
      await render(paths, files);
      let importing: Promise<unknown> | undefined;
      await runDaemon(own, {
        command: "containerd",
        args: ["--config", paths.containerdConfiguration],
        env: {
          PATH: `/usr/sbin:/usr/bin:${paths.cniTools}`,
          ...(await egressEnvironment(egress, paths.trustedCas, direct)),
        },
        parse: parseContainerdLine,
        oomScore: -999,
        async probe(signal) {
          const socket = connect({ path: CONTAINERD_SOCKET, signal });
          await once(socket, "connect").finally(() => socket.destroy());
          importing ??= importImages(own, PAUSE_IMAGE.archive).catch((error) => {
            importing = undefined;
            throw error;
          });
          await importing;
        },
        onReadiness: (isReady) => ready.set(isReady),
      });
    },
  );
  return ready;
}
