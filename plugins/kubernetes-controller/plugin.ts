import { definePlugin, LocalNode, until } from "../../init/plugin.ts";
import { CONTROLLER_ROLE } from "../../lib/kubernetes/names.ts";
import { CONSENSUS_ROLE, Consensus } from "../consensus/api.ts";
import { admitToPodNetwork, KubernetesCluster } from "../kubernetes-cluster/api.ts";
import { KubernetesNode, SHUTDOWN_DRAIN_MS } from "../kubernetes-node/api.ts";
import { KubernetesApi } from "./api.ts";

/** Runs Kubernetes' API server, controller manager and scheduler. It keeps nothing on disk. */
export default definePlugin({
  name: CONTROLLER_ROLE,
  role: {
    requires: [CONSENSUS_ROLE],
    exporters: ["kube-apiserver", "kube-controller-manager", "kube-scheduler"],
    admit: admitToPodNetwork,
  },
  needs: { node: LocalNode, consensus: Consensus, cluster: KubernetesCluster, place: KubernetesNode },
  provides: [KubernetesApi],
  select: ({ roles }) => (roles.has(CONTROLLER_ROLE) ? true : undefined),
  async start(scope, { provide, directories, ...needs }) {
    const { runController } = await import("./controller.ts");
    provide(scope, KubernetesApi, await runController(scope, needs, directories.runtime));
  },
  /** This may be the only API server, and a worker on the same node needs one for its own drain. */
  async drain({ signal }, { node, place }) {
    if (node.powerAction.get()) await until(signal, place.hasPods, (hasPods) => !hasPods);
  },
  drainDeadlineMs: SHUTDOWN_DRAIN_MS + 10_000,
  retire: async (_scope, { directories }) => (await import("./files.ts")).removeFiles(directories.runtime),
});
