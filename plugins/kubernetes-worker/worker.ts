import { writeFile } from "node:fs/promises";
import { isDeepStrictEqual } from "node:util";
import { derive, Notifier, type PluginDirectories, type Scope, until, Value } from "cairn-os/plugin";
import type { PrivilegedNode } from "cairn-os/plugin/control-plane";
import type { StoredWorker } from "cairn-os/plugin/messages";
import { type Endpoint, formatEndpoint } from "cairn-os/plugin/network";
import { type Identity, KubernetesClient, programKubeconfig } from "../kubernetes-client/api.ts";
import { API_SERVER_PORT } from "../kubernetes-names/api.ts";
import type { KubernetesNode } from "../kubernetes-node/api.ts";
import type { KubernetesWorker, WorkerApi } from "./api.ts";
import { Balancer } from "./balancer.ts";
import { type Certified, keepCertified, newWorker, workerFile } from "./certificates.ts";
import { cleanUp } from "./clean-up.ts";
import { runContainerd } from "./containerd.ts";
import { runDns } from "./dns/dns.ts";
import { exportMetrics } from "./exporters.ts";
import { serveImageUploads } from "./image-upload.ts";
import { proveKeys, type ReadyPrograms } from "./key-proof.ts";
import { runKubelet } from "./kubelet.ts";
import { bindDirectories, shadowTunables } from "./mounts.ts";
import { watchReadiness } from "./node-readiness.ts";
import { workerPaths } from "./paths.ts";
import { countDeletions } from "./registration.ts";
import { runProxy } from "./service-network.ts";
import { PodShutdown } from "./shutdown/shutdown.ts";

const BALANCER: Endpoint = { host: "127.0.0.1", port: 7837 };

export interface WorkerContext {
  readonly node: PrivilegedNode;
  readonly place: KubernetesNode;
  readonly config: { readonly grant: string };
  readonly directories: PluginDirectories;
}

/**
 * Loads the worker's state. State from an earlier grant of the role is cleaned up first, because its containers no
 * longer belong to any pod.
 */
async function openWorker(scope: Scope, { place, config, directories }: WorkerContext): Promise<StoredWorker> {
  const file = workerFile(workerPaths(directories));
  const incarnation = `${config.grant} ${place.prefix}`;
  const stored = await file.read();
  if (stored?.incarnation === incarnation) return stored;
  if (stored) await cleanUp(scope, directories);
  const fresh = newWorker(incarnation);
  await file.write(fresh);
  return fresh;
}

function clientsByHost(
  scope: Scope,
  ca: () => string,
  identity: () => Identity,
): (endpoint: Endpoint) => KubernetesClient {
  const clients = new Map<string, KubernetesClient>();
  scope.defer(() => {
    for (const client of clients.values()) client.close();
  });
  return (endpoint) => {
    const client = clients.get(endpoint.host) ?? new KubernetesClient({ servers: () => [endpoint], ca, identity });
    clients.set(endpoint.host, client);
    return client;
  };
}

/** Starts the worker's programs. Stopping them stops no pod. */
export async function runWorker(
  scope: Scope,
  context: WorkerContext,
  offer: (worker: KubernetesWorker) => void,
): Promise<void> {
  const { node, place, directories } = context;
  const paths = workerPaths(directories);
  const shutdown = new PodShutdown(scope, context);
  const [api, holdsPodsBack] = [new Value<WorkerApi | undefined>(undefined), new Value(false)];
  offer({ api, holdsPodsBack });
  const stored = await openWorker(scope, context);
  const certified = new Value<Certified | undefined>(undefined);
  scope.run("certificates", (own) => keepCertified(own, context, paths, stored, certified));
  const containerd = runContainerd(scope, paths, place, node);
  const server = `https://${formatEndpoint(BALANCER)}`;
  await Promise.all([
    bindDirectories(scope, paths),
    node.sandbox && shadowTunables(scope),
    serveImageUploads(scope, node, paths.upload, containerd),
    writeFile(paths.kubeletKubeconfig, programKubeconfig(server, paths.ca, paths.kubeletIdentity)),
    writeFile(paths.networkKubeconfig, programKubeconfig(server, paths.ca, paths.networkIdentity)),
  ]);

  const first = await until(scope.signal, certified, (current) => current);
  const ca = (): string => (certified.get() ?? first).ca;
  const clientOf = clientsByHost(scope, ca, () => (certified.get() ?? first).kubelet);
  const networkClientOf = clientsByHost(scope, ca, () => (certified.get() ?? first).network);
  const apiServers = (): Endpoint[] =>
    place.members
      .get()
      .flatMap(({ controller, address: host }) => (controller && host ? [{ host, port: API_SERVER_PORT }] : []));
  const servers = derive(scope.signal, [place.members], apiServers, isDeepStrictEqual);
  const probe = (signal: AbortSignal, endpoint: Endpoint): Promise<void> => clientOf(endpoint).check(signal, "/readyz");
  const balancer = new Balancer({ listen: BALANCER, servers, probe });
  scope.run("balancer", (own) => balancer.run(own));
  shutdown.connect(clientOf(BALANCER));
  const access = { server: BALANCER, caFile: paths.ca, identityFile: paths.networkIdentity };
  runDns(scope, { node, place, directories, access });

  // The rest can do nothing without an API server, and on a small machine its retries keep one from starting.
  await balancer.untilReady(scope.signal);
  api.set({ access, clients: () => servers.get().map(networkClientOf) });
  await until(scope.signal, holdsPodsBack, (holds) => !holds);
  const deletions = new Notifier();
  scope.run("registration", (own) => countDeletions(own, node, place.nodeName, clientOf(BALANCER), deletions));
  const ready: ReadyPrograms = {
    kubelet: new Value<string | undefined>(undefined),
    proxy: new Value<string | undefined>(undefined),
  };
  shutdown.startKubelet(() => runKubelet(scope, node, paths, place, { containerd, certified, deletions, ready }));
  runProxy(scope, node, paths, place, { certified, ready });
  scope.run("keys", (own) => proveKeys(own, node.reports, certified, ready));
  exportMetrics(scope, node, paths);
  scope.run("standing", async (own) => {
    await watchReadiness(own, node, place, clientOf(BALANCER));
    own.done();
  });
}
