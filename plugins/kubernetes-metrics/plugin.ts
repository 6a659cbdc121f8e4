// Serves the metrics.k8s.io API on each controller. metrics-api.ts runs server.ts, which asks the kubelets when it is
// asked (usage.ts). registration.ts tells Kubernetes which controllers serve it.

import { definePlugin } from "cairn-os/plugin";
import { PrivilegedNode } from "cairn-os/plugin/control-plane";
import { KubernetesCluster } from "../kubernetes-cluster/api.ts";
import { KubernetesApi } from "../kubernetes-controller/api.ts";
import { CONTROLLER_ROLE } from "../kubernetes-names/api.ts";
import { KubernetesNode } from "../kubernetes-node/api.ts";
import { PORT } from "./names.ts";
import settings from "./settings.ts";

export default definePlugin({
  name: "kubernetes-metrics",
  needs: { node: PrivilegedNode, place: KubernetesNode, cluster: KubernetesCluster, api: KubernetesApi },
  settings,
  // When it is turned off it still runs, to remove its registration.
  select: ({ roles }, _cluster, { metrics_api }) => (roles.has(CONTROLLER_ROLE) ? { isOn: metrics_api } : undefined),
  ports: ({ isOn }) =>
    isOn ? [{ protocol: "tcp", port: PORT, purpose: "the metrics API", from: "control-plane" }] : [],
  start: async (scope, context) => (await import("./metrics-api.ts")).runMetricsApi(scope, context),
});
