import { isDeepStrictEqual } from "node:util";
import { derive, type Runnable, type Scope, Value, watch } from "cairn-os/plugin";
import type { PrivilegedNode } from "cairn-os/plugin/control-plane";
import { writeAtomically } from "cairn-os/plugin/files";
import type { Consensus } from "../consensus/api.ts";
import { KubernetesClient, renewingIdentity } from "../kubernetes-client/api.ts";
import type { KubernetesCluster } from "../kubernetes-cluster/api.ts";
import { API_SERVER_PORT } from "../kubernetes-names/api.ts";
import { type KubernetesNode, kubernetesLifetimeMs } from "../kubernetes-node/api.ts";
import type { KubernetesApi } from "./api.ts";
import { runApiServer } from "./api-server.ts";
import { PORTS } from "./arguments.ts";
import { openGate } from "./authorization-webhook.ts";
import { ElectedProgram } from "./elected-programs.ts";
import { LOOPBACK, type Paths, pathsIn } from "./files.ts";
import { ControllerKeys } from "./keys.ts";
import { authorizationConfiguration } from "./policies.ts";
import { keepRbac } from "./rbac.ts";

/** When memory runs out, these programs are killed after every pod, and before the kubelet and etcd. */
const OOM_SCORE = -998;
const ELECTED = ["controller-manager", "scheduler"] as const;

export interface ControllerNeeds {
  readonly node: PrivilegedNode;
  readonly consensus: Consensus;
  readonly cluster: KubernetesCluster;
  readonly place: KubernetesNode;
  onDrain(work: Runnable): void;
}

/** Keeps the authorization file current, and resolves once it exists. The API server rereads it when it changes. */
async function keepAuthorization(scope: Scope, path: Paths, { briefing }: KubernetesNode): Promise<void> {
  await writeAtomically(path("gate.kubeconfig"), await openGate(scope));
  const barred = derive(scope.signal, [briefing], () => briefing.get().barredNodeIds, isDeepStrictEqual);
  const write = (ids: readonly string[]): Promise<void> =>
    writeAtomically(
      path("authorization.json"),
      JSON.stringify(authorizationConfiguration(ids, path("gate.kubeconfig"))),
    );
  await write(barred.get());
  scope.run("former-workers", async (own) => {
    own.healthy();
    for await (const ids of watch(own.signal, barred)) await write(ids);
  });
}

export async function runController(
  scope: Scope,
  { node, consensus, cluster, place, onDrain }: ControllerNeeds,
  directory: string,
): Promise<KubernetesApi> {
  await consensus.running(scope.signal);
  const [path, keys] = [pathsIn(directory), new ControllerKeys(await cluster.pki())];
  await keepAuthorization(scope, path, place);

  const issuer = () => keys.written.get().cluster;
  const ca = (): string => keys.written.get().clusterCas;
  const lifetimeMs = (): number => kubernetesLifetimeMs(node.view.get()?.configuration);
  const status = new Value({ ready: false }, isDeepStrictEqual);
  const client = new KubernetesClient({
    servers: () => [{ host: LOOPBACK, port: API_SERVER_PORT }],
    ca,
    identity: renewingIdentity(issuer, { commonName: "cairn:controller", organization: "system:masters" }, lifetimeMs),
  });
  scope.defer(() => client.close());

  const etcd = () => consensus.endpoint("kubernetes");
  runApiServer(scope, { node, place, path, keys, consensus, client, status, etcd, oomScore: OOM_SCORE });
  // Kubernetes lets this group read metrics, and nothing else of note.
  const reader = renewingIdentity(
    issuer,
    { commonName: "cairn:metrics", organization: "system:monitoring" },
    lifetimeMs,
  );
  for (const [name, port] of Object.entries({ apiserver: API_SERVER_PORT, ...PORTS })) {
    node.metrics.passThrough(scope, `kube-${name}`, async () => {
      const { certificate: cert, key } = await reader();
      return { protocol: "https:", host: LOOPBACK, port, ca: ca(), cert, key };
    });
  }
  const api = { status, client, keys: keys.written };
  const hasOtherControllers = derive(scope.signal, [place.members], () =>
    place.members.get().some(({ nodeId, controller }) => controller && nodeId !== node.id),
  );
  const elected = {
    view: node.view,
    path,
    ca,
    keys,
    oomScore: OOM_SCORE,
    api,
    metricsReader: reader,
    nodeId: node.id,
    hasOtherControllers,
    isInQuorum: (id: string) => consensus.reachable(id),
  };
  for (const name of ELECTED) {
    const program = new ElectedProgram(scope, name, elected);
    onDrain((own) => program.handOver(own));
  }
  scope.run("keys", (own) => keys.follow(own, node, consensus, ["api-server", ...ELECTED]));
  scope.run("rbac", (own) => keepRbac(own, api));
  return api;
}
