// Joins the pod network on a node with either Kubernetes role. Controllers join too, so that they reach webhooks and
// aggregated APIs that run in pods. membership.ts follows and stores the members, mesh.ts renders the routes and rules,
// and pod-network.ts applies them. settings.ts has the settings that several plugins read.

import { definePlugin } from "cairn-os/plugin";
import { PrivilegedNode } from "cairn-os/plugin/control-plane";
import { PodNetwork } from "cairn-os/plugin/messages";
import { CONTROLLER_ROLE, WORKER_ROLE } from "../kubernetes-names/api.ts";
import { KubernetesNode } from "./api.ts";
import { WIREGUARD_PORT } from "./mesh.ts";
import { clusterNetworkOf, KUBERNETES_SECTIONS, nodeNameOf } from "./settings.ts";

const isMesh = (podNetwork: PodNetwork): boolean => podNetwork === PodNetwork.POD_NETWORK_WIREGUARD;

export default definePlugin({
  name: "kubernetes-node",
  needs: { node: PrivilegedNode },
  provides: [KubernetesNode],
  settings: KUBERNETES_SECTIONS,
  select(node, cluster) {
    if (!node.roles.has(CONTROLLER_ROLE) && !node.roles.has(WORKER_ROLE)) return undefined;
    return { ...clusterNetworkOf(cluster), nodeName: nodeNameOf(cluster, node) };
  },
  ports: ({ podNetwork }) =>
    isMesh(podNetwork) ? [{ protocol: "udp", port: WIREGUARD_PORT, purpose: "WireGuard" }] : [],
  modules: ({ podNetwork }) => (isMesh(podNetwork) ? ["wireguard"] : []),
  async start(scope, { node, config, directories, provide }) {
    const { runPodNetwork } = await import("./pod-network.ts");
    await runPodNetwork(scope, node, config, directories, (place) => provide(scope, KubernetesNode, place));
  },
  retire: async (scope, { directories }) => (await import("./pod-network.ts")).leavePodNetwork(scope, directories),
});
