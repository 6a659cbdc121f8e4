// A web server with a replica on each of two nodes, and a client that asks both, as a balancer outside the cluster does.
import { setTimeout as sleep } from "node:timers/promises";
import { testTool } from "../../setup/test-tools.mjs";
import type { RunningCluster } from "./cluster.ts";
import { type Kubectl, webPod } from "./kubernetes.ts";
import type { Owner } from "./machines.ts";

const NODE_PORT = 30080;
const [metadata, labels] = [{ name: "serving" }, { app: "serving" }];
const selector = { matchLabels: labels };

export async function deployReplicas(kubectl: Kubectl, image: string): Promise<void> {
  const apart = { labelSelector: selector, topologyKey: "kubernetes.io/hostname" };
  const affinity = { podAntiAffinity: { requiredDuringSchedulingIgnoredDuringExecution: [apart] } };
  const readinessProbe = { tcpSocket: { port: 8080 }, timeoutSeconds: 10 };
  const template = { metadata: { labels }, spec: webPod({ image, readinessProbe }, { affinity }) };
  const ports = [{ port: 8080, nodePort: NODE_PORT }];
  await kubectl.apply(
    { apiVersion: "apps/v1", kind: "Deployment", metadata, spec: { replicas: 2, selector, template } },
    { apiVersion: "policy/v1", kind: "PodDisruptionBudget", metadata, spec: { minAvailable: 1, selector } },
    {
      apiVersion: "v1",
      kind: "Service",
      metadata,
      spec: { type: "NodePort", externalTrafficPolicy: "Local", selector: labels, ports },
    },
  );
  await kubectl.readyPods("app=serving", 2);
}

/** The name of the pod that answers first, at any node. */
export function askAnyNode({ local, nodes }: RunningCluster): Promise<string> {
  const get = `printf 'GET / HTTP/1.0\\r\\n\\r\\n' | timeout 15 "$0" nc -w 15 "$1" ${NODE_PORT} | grep ^serving-`;
  return Promise.any(
    nodes.map(({ nics }) => local.runInFabric(["sh", "-c", get, testTool("busybox"), nics[0].address])),
  );
}

/** Asks every second until `t` ends. */
export function keepAsking(t: Owner, cluster: RunningCluster): { pods: Set<string>; unanswered: Date[] } {
  const [pods, unanswered] = [new Set<string>(), [] as Date[]];
  let isOver = false;
  const asking = (async () => {
    for (; !isOver; await sleep(1000)) {
      await askAnyNode(cluster).then(
        (pod) => pods.add(pod.trim()),
        () => unanswered.push(new Date()),
      );
    }
  })();
  t.teardown(() => {
    isOver = true;
    return asking;
  });
  return { pods, unanswered };
}
