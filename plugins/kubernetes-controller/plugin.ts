// Runs Kubernetes' API server, controller manager and scheduler, and keeps only audit logs on disk. api-server.ts
// runs the first, and elected-programs.ts the other two. arguments.ts, files.ts and policies.ts make their configuration,
// rbac.ts keeps Cairn's own roles and bindings, and keys.ts follows a rotation.

import { definePlugin } from "cairn-os/plugin";
import { PrivilegedNode } from "cairn-os/plugin/control-plane";
import { CONSENSUS_ROLE, Consensus } from "../consensus/api.ts";
import { admitToPodNetwork, KubernetesCluster } from "../kubernetes-cluster/api.ts";
import { API_SERVER_PORT, CONTROLLER_ROLE } from "../kubernetes-names/api.ts";
import { KubernetesNode } from "../kubernetes-node/api.ts";
import { guardApiServer } from "./address-guard.ts";
import { KubernetesApi } from "./api.ts";
import settings from "./settings.ts";

export default definePlugin({
  name: CONTROLLER_ROLE,
  role: {
    requires: [CONSENSUS_ROLE],
    exporters: ["kube-apiserver", "kube-controller-manager", "kube-scheduler"],
    admit: admitToPodNetwork,
  },
  needs: { node: PrivilegedNode, consensus: Consensus, cluster: KubernetesCluster, place: KubernetesNode },
  provides: [KubernetesApi],
  settings,
  ports: [{ protocol: "tcp", port: API_SERVER_PORT, purpose: "Kubernetes' API" }],
  select: ({ roles }) => (roles.has(CONTROLLER_ROLE) ? true : undefined),
  async start(scope, { provide, directories, ...needs }) {
    const { runController } = await import("./controller.ts");
    const api = await runController(scope, needs, directories.runtime);
    guardApiServer(scope, needs.node, api);
    provide(scope, KubernetesApi, api);
  },
  retire: async (_scope, { directories }) => (await import("./files.ts")).removeFiles(directories.runtime),
});
