// How the leader drains a worker before an update, within the pods' disruption budgets.
import type { Evacuation } from "cairn-os/plugin";
import { messageOf } from "cairn-os/plugin/text";
import { KubernetesCluster } from "../kubernetes-cluster/api.ts";
import { CONTROLLER_ROLE, WORKER_ROLE } from "../kubernetes-names/api.ts";

const loadClient = () => import("../kubernetes-client/api.ts");

export const evacuation: Evacuation = {
  /** Without any controller there is no budget to ask, and nothing that would start a pod elsewhere. */
  isNeeded: ({ roles, retiringRoles }, nodes) =>
    (WORKER_ROLE in roles || WORKER_ROLE in retiringRoles) && nodes().some((node) => CONTROLLER_ROLE in node.roles),

  async advance(signal, nodeId, use) {
    const { cordon, describeRemaining, evict } = await loadClient();
    try {
      const leadership = await use(KubernetesCluster).leadership();
      const [{ api }, name] = [leadership, leadership.nameOf(nodeId)];
      const { cordonFault } = await cordon(signal, api, name, "update");
      if (cordonFault) return { awaited: cordonFault, remaining: Number.POSITIVE_INFINITY };
      const { held } = await evict(signal, api, name, "update");
      const awaited = describeRemaining({ held, stopping: [] });
      return awaited === undefined ? undefined : { awaited, remaining: held.length };
    } catch (error) {
      signal.throwIfAborted();
      return { awaited: `the Kubernetes API: ${messageOf(error)}`, remaining: Number.POSITIVE_INFINITY };
    }
  },

  async cancel(signal, nodeId, use) {
    const { liftCordon } = await loadClient();
    const leadership = await use(KubernetesCluster).leadership();
    await liftCordon(signal, leadership.api, leadership.nameOf(nodeId), "update");
  },
};
