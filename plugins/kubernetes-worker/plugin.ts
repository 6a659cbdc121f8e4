// Runs pods. worker.ts starts the parts: containerd, the kubelet, kube-proxy, cluster DNS (dns/), and a balancer that
// leads them to the API servers. shutdown/ drains and stops the pods when the node goes down. evacuation.ts and
// removal.ts run on the leader, and drain a worker for a rollout and for the removal of its role.

import { randomBytes } from "node:crypto";
import { definePlugin, describeCall } from "cairn-os/plugin";
import { PrivilegedNode } from "cairn-os/plugin/control-plane";
import { KubernetesWorkerRpc } from "cairn-os/plugin/messages";
import { entryOf } from "cairn-os/plugin/rpc";
import { admitToPodNetwork } from "../kubernetes-cluster/api.ts";
import { KUBELET_PORT, WORKER_ROLE } from "../kubernetes-names/api.ts";
import { KubernetesNode, MAX_SHUTDOWN_GRACE_SECONDS } from "../kubernetes-node/api.ts";
import { KubernetesWorker } from "./api.ts";
import { evacuation } from "./evacuation.ts";
import { NODE_PORTS, PROXY_HEALTH_PORT } from "./ports.ts";
import settings from "./settings.ts";

export default definePlugin({
  name: WORKER_ROLE,
  role: {
    exporters: ["kubelet", "cadvisor", "kube-proxy"],
    admit: admitToPodNetwork,
    // The data differs for each grant, so that a node notices if it lost and regained the role while it was away.
    async grant(_scope, { node, publish }) {
      if (!entryOf(node.roles, WORKER_ROLE)?.data.length) await publish(randomBytes(8));
    },
    revoke: async (scope, assignment) => (await import("./removal.ts")).removeWorker(scope, assignment),
    evacuation,
  },
  needs: { node: PrivilegedNode, place: KubernetesNode },
  provides: [KubernetesWorker],
  settings,
  ports: [
    { protocol: "tcp", port: KUBELET_PORT, purpose: "the kubelet", from: "control-plane" },
    { protocol: "tcp", port: PROXY_HEALTH_PORT, purpose: "kube-proxy's health" },
    ...(["tcp", "udp"] as const).map((protocol) => ({ protocol, ...NODE_PORTS, purpose: "NodePorts" })),
  ],
  events: [describeCall(KubernetesWorkerRpc.loadImage, () => ["image.load"], { notes: ({ images }) => images })],
  select({ roles }) {
    const data = roles.get(WORKER_ROLE);
    return data && { grant: Buffer.from(data).toString("hex") };
  },
  start: async (scope, context) =>
    (await import("./worker.ts")).runWorker(scope, context, (worker) =>
      context.provide(scope, KubernetesWorker, worker),
    ),
  drain: async (scope, needs) => (await import("./shutdown/shutdown.ts")).waitForPods(scope, needs),
  drainDeadlineMs: MAX_SHUTDOWN_GRACE_SECONDS * 1000 + 60_000,
  // Pods' shims go on while containerd and the kubelet restart.
  keepsProcesses: true,
  retire: async (scope, { directories }) => (await import("./clean-up.ts")).cleanUp(scope, directories),
});
