// kube-proxy, which makes Services' addresses work on a worker.

import { execute, restartOnChange, type Scope, type Watchable } from "cairn-os/plugin";
import type { PrivilegedNode } from "cairn-os/plugin/control-plane";
import { checkHealth, flags, runProgram } from "../kubernetes-client/api.ts";
import { featureGatesOf, type KubernetesNode, kubernetesSettings } from "../kubernetes-node/api.ts";
import type { Certified } from "./certificates.ts";
import type { ReadyPrograms } from "./key-proof.ts";
import type { WorkerPaths } from "./paths.ts";
import { PROXY_HEALTH_PORT, PROXY_METRICS_PORT } from "./ports.ts";

const PROXY_HEALTH = `127.0.0.1:${PROXY_HEALTH_PORT}`;

export const PROXY_TABLES = ["ip kube-proxy", "ip6 kube-proxy"];

/** kube-proxy takes one range of each family. With more, it knows a pod's traffic by the link that it comes in on. */
function localTraffic({
  podRange,
  podRangeV6,
  extraPodRanges = [],
  hasOwnCni,
}: KubernetesNode): Record<string, string> {
  if (extraPodRanges.length === 0) return { "cluster-cidr": [podRange, podRangeV6].filter(Boolean).join() };
  if (hasOwnCni) return { "detect-local-mode": "NodeCIDR" };
  return { "detect-local-mode": "InterfaceNamePrefix", "pod-interface-name-prefix": "veth" };
}

export function runProxy(
  scope: Scope,
  node: PrivilegedNode,
  paths: WorkerPaths,
  place: KubernetesNode,
  { certified, ready }: { certified: Watchable<Certified | undefined>; ready: ReadyPrograms },
): void {
  const read = () => {
    const [address, configuration] = [node.status.get().externalAddress, node.view.get()?.configuration];
    const { kube_proxy: isOn } = kubernetesSettings.read(configuration);
    // kube-proxy reads its CAs only at its start, and its certificate every five minutes.
    const { ca, renewal } = certified.get() ?? {};
    return address ? { address, isOn, ca, renewal, gates: featureGatesOf(configuration) } : undefined;
  };
  restartOnChange(
    scope,
    "kube-proxy",
    { sources: [node.status, node.view, certified], read },
    async (own, { address, isOn, gates, renewal }) => {
      if (!isOn) {
        const input = PROXY_TABLES.map((table) => `add table ${table}\ndelete table ${table}\n`).join("");
        await execute(own, "nft", ["-f", "-"], { input });
        ready.proxy.set(renewal);
        return own.done();
      }
      await runProgram(own, {
        command: "kube-proxy",
        args: flags({
          kubeconfig: paths.networkKubeconfig,
          "hostname-override": place.nodeName,
          "bind-address": address,
          "proxy-mode": "nftables",
          ...localTraffic(place),
          "nodeport-addresses": place.podRangeV6 ? "0.0.0.0/0,::/0" : "0.0.0.0/0",
          "healthz-bind-address": `0.0.0.0:${PROXY_HEALTH_PORT}`,
          // Otherwise a node that has only IPv6 would serve them on ::1.
          "metrics-bind-address": `127.0.0.1:${PROXY_METRICS_PORT}`,
          ...(gates && { "feature-gates": gates }),
          // In a sandbox, only the host may set the size of the connection tracking table.
          ...(node.sandbox && { "conntrack-max-per-core": 0 }),
        }),
        probe: (signal) => checkHealth(signal, `http://${PROXY_HEALTH}/livez`),
        onReadiness: (isReady) => isReady && ready.proxy.set(renewal),
      });
    },
  );
}
