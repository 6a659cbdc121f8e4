// Enforces NetworkPolicies. On each worker, enforcement.ts runs agent.ts, which follows the API and the node's pods.
// compiler.ts turns them into nftables sets and chains, and ruleset.ts makes the transaction that swaps those in.
// leader.ts decides whether enforcement may begin, and lets the workers read what they need.

import { definePlugin, LocalNode, until } from "cairn-os/plugin";
import { PrivilegedNode } from "cairn-os/plugin/control-plane";
import { untilKubernetes } from "../kubernetes-cluster/api.ts";
import { WORKER_ROLE } from "../kubernetes-names/api.ts";
import { clusterNetworkOf, KubernetesNode, MAX_SHUTDOWN_GRACE_SECONDS } from "../kubernetes-node/api.ts";
import { KubernetesWorker } from "../kubernetes-worker/api.ts";
import settings from "./settings.ts";

export default definePlugin({
  name: "kubernetes-network-policy",
  needs: { node: LocalNode, place: KubernetesNode, worker: KubernetesWorker },
  settings,
  select: ({ roles }, cluster, { network_policy }) =>
    (roles.has(WORKER_ROLE) && network_policy !== false && !clusterNetworkOf(cluster).hasOwnCni) || undefined,
  async start(scope, context) {
    context.worker.holdsPodsBack.set(true);
    await (await import("./enforcement.ts")).enforce(scope, context);
  },
  // A worker that loses its role stops its pods, which must not be open meanwhile.
  async drain({ signal }, { node, place, worker }) {
    if (node.facts.get()?.roles.has(WORKER_ROLE)) worker.holdsPodsBack.set(false);
    else await until(signal, place.hasPods, (hasPods) => !hasPods);
  },
  drainDeadlineMs: MAX_SHUTDOWN_GRACE_SECONDS * 1000 + 60_000,
  retire: async (scope, { directories }) => (await import("./enforcement.ts")).stopEnforcing(scope, directories),
  leader: {
    async start(scope, context) {
      const { leadership, isNew } = await untilKubernetes(scope, context);
      if (clusterNetworkOf(context.use(PrivilegedNode).view.get()?.configuration).hasOwnCni) return;
      (await import("./leader.ts")).governEnforcement(scope, context, leadership, isNew);
    },
  },
});
