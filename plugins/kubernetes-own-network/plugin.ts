// Prepares a worker for a CNI of the operator's own: the BPF file system, and the reference plugins where containerd looks
// for them. Its package.json names the kernel modules that Cilium, Calico, Multus and Istio ask for. The kernel loads
// those when they are used.

import { definePlugin, LocalNode } from "cairn-os/plugin";
import { WORKER_ROLE } from "../kubernetes-names/api.ts";
import { clusterNetworkOf } from "../kubernetes-node/api.ts";

export default definePlugin({
  name: "kubernetes-own-network",
  needs: { node: LocalNode },
  select: ({ roles }, cluster) => (roles.has(WORKER_ROLE) && clusterNetworkOf(cluster).hasOwnCni) || undefined,
  // A network built on a bridge reaches Services only if its packets pass netfilter.
  modules: ["br_netfilter"],
  start: async (scope, { node, directories }) => (await import("./host.ts")).prepareHost(scope, node, directories),
});
