// Gives LoadBalancer Services their addresses, and announces them. On the leader, allocator.ts writes what
// allocation.ts decides into each Service's status. On workers, speaker.ts announces the addresses that the node can
// serve: on layer 2 under a lease, or through BIRD (bgp.ts). kube-proxy carries the traffic on to the pods.

import { definePlugin } from "cairn-os/plugin";
import { PrivilegedNode } from "cairn-os/plugin/control-plane";
import { untilKubernetes } from "../kubernetes-cluster/api.ts";
import { WORKER_ROLE } from "../kubernetes-names/api.ts";
import { KubernetesNode } from "../kubernetes-node/api.ts";
import { KubernetesWorker } from "../kubernetes-worker/api.ts";
import settings from "./settings.ts";

export default definePlugin({
  name: "kubernetes-load-balancer",
  needs: { node: PrivilegedNode, place: KubernetesNode, worker: KubernetesWorker },
  settings,
  // The speaker follows the settings by itself, because a restart would move its addresses.
  select: ({ roles }, _cluster, { pools }) => (roles.has(WORKER_ROLE) && pools.length > 0) || undefined,
  start: async (scope, context) => (await import("./speaker.ts")).runSpeaker(scope, context),
  retire: async (scope) => (await import("./speaker.ts")).clearAddresses(scope),
  leader: {
    async start(scope, context) {
      const { leadership } = await untilKubernetes(scope, context);
      (await import("./allocator.ts")).runAllocator(scope, context, leadership);
    },
  },
});
