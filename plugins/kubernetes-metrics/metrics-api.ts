// Init's part on a controller: the server's certificate, its process and its registration.
import { join } from "node:path";
import {
  nextChange,
  type PluginDirectories,
  type Runnable,
  restartOnChange,
  type Scope,
  tcpProbe,
  until,
  Value,
  withDeadline,
  writeAtomically,
} from "cairn-os/plugin";
import type { PrivilegedNode } from "cairn-os/plugin/control-plane";
import { messageOf } from "cairn-os/plugin/text";
import { caBundle, identityFile, RENEWAL_CHECK_MS, renewingIdentity, runAgent } from "../kubernetes-client/api.ts";
import type { KubernetesCluster } from "../kubernetes-cluster/api.ts";
import type { KubernetesApi } from "../kubernetes-controller/api.ts";
import { API_SERVER_PORT } from "../kubernetes-names/api.ts";
import { addressForPods, type KubernetesNode, kubernetesLifetimeMs } from "../kubernetes-node/api.ts";
import { PORT, SERVICE, USER } from "./names.ts";
import { type Registration, register } from "./registration.ts";
import type { ServerSettings } from "./server.ts";
import program from "./server.ts?program";

const LOOK_AGAIN_MS = 5000;
const PROBE_MS = 2000;
const WITHDRAWAL_MS = 3000;
/** The server's start and Kubernetes' first look at it take this long on a slow machine. */
const PATIENCE_MS = 60_000;
const OOM_SCORE = -997;

interface Context {
  readonly node: PrivilegedNode;
  readonly place: KubernetesNode;
  readonly cluster: KubernetesCluster;
  readonly api: KubernetesApi;
  readonly config: { readonly isOn: boolean };
  readonly directories: PluginDirectories;
  onDrain(work: Runnable): void;
}

const ownAddress = (place: KubernetesNode): string | undefined =>
  place.hasOwnCni ? place.addresses.get()[0] : place.gateway;

/** Runs the server once the API server is ready, and restarts it with each new certificate or CA. */
async function runServer(scope: Scope, { node, place, api, directories }: Context): Promise<never> {
  const path = (name: string): string => join(directories.runtime, name);
  const server = { host: "127.0.0.1", port: API_SERVER_PORT };
  const access = { server, caFile: path("ca.crt"), identityFile: path("server.pem") };
  const aggregationCaFile = path("aggregation-ca.crt");
  await until(scope.signal, api.status, ({ ready }) => ready);
  const profile = { commonName: USER, dnsNames: [`${SERVICE.name}.${SERVICE.namespace}.svc`] };
  const identity = renewingIdentity(
    () => api.keys.get().cluster,
    profile,
    () => kubernetesLifetimeMs(node.view.get()?.configuration),
  );
  const files = async (): Promise<Record<string, string>> => {
    const { clusterCas, aggregation, otherAggregationCas } = api.keys.get();
    return {
      [access.caFile]: clusterCas,
      [aggregationCaFile]: caBundle(aggregation.certificate, otherAggregationCas),
      [access.identityFile]: identityFile(await identity()),
    };
  };
  const current = new Value(await files());
  const read = () => {
    const address = ownAddress(place);
    return address ? { address, made: current.get() } : undefined;
  };
  restartOnChange(scope, "server", { sources: [current, place.addresses], read }, async (own, { address, made }) => {
    const settings: ServerSettings = { access, address, aggregationCaFile };
    for (const [file, content] of Object.entries(made)) await writeAtomically(file, content);
    await runAgent(own, { program, path: path("server.cjs"), settings, oomScore: OOM_SCORE });
  });
  for (scope.healthy(); ; current.set(await files()))
    await nextChange(scope.signal, [node.view, api.keys], RENEWAL_CHECK_MS);
}

/** The addresses of the controllers whose servers answer. One of an older version has none. */
async function servingAddresses(signal: AbortSignal, place: KubernetesNode): Promise<string[]> {
  const addresses = place.members.get().flatMap((member) => (member.controller ? addressForPods(place, member) : []));
  const answering = addresses.map((host) =>
    withDeadline(signal, PROBE_MS, host, tcpProbe(PORT, host)).then(
      () => host,
      () => [],
    ),
  );
  return (await Promise.all(answering)).flat();
}

async function keepRegistered(
  scope: Scope,
  context: Context,
  ca: () => string,
  state: Value<Registration>,
): Promise<void> {
  const { place, api, config } = context;
  const { signal } = scope;
  const look = async (): Promise<string | undefined> => {
    const addresses = config.isOn ? await servingAddresses(signal, place) : [];
    if (config.isOn && !addresses.includes(ownAddress(place) ?? "")) return "this controller's server does not answer";
    const registration = await register(signal, api.client, ca(), addresses);
    state.set(registration);
    return registration.by === "cairn" ? registration.fault : undefined;
  };
  for (let wellAt: number | undefined; ; ) {
    await until(signal, api.status, ({ ready }) => ready);
    wellAt ??= performance.now();
    const fault = await look().catch(messageOf);
    if (!fault && !config.isOn) return scope.done();
    if (!fault) {
      wellAt = performance.now();
      scope.healthy();
    } else if (performance.now() - wellAt > PATIENCE_MS) {
      scope.problem(
        `the metrics API is not available: ${fault}`,
        `"kubectl describe apiservice v1beta1.metrics.k8s.io" says more`,
      );
    }
    await nextChange(
      signal,
      [place.members],
      fault ? Math.min(LOOK_AGAIN_MS, 200 + (performance.now() - wellAt) / 4) : LOOK_AGAIN_MS,
    );
  }
}

export async function runMetricsApi(scope: Scope, context: Context): Promise<void> {
  const { node, place, cluster, api, config, onDrain } = context;
  const pki = await cluster.pki();
  const ca = (): string => pki.get().clusterCas;
  const state = new Value<Registration>({ by: "nobody" });
  const registration = scope.run("registration", (own) => keepRegistered(own, context, ca, state));
  if (!config.isOn) return;
  const server = scope.run("api", (own) => runServer(own, context));
  onDrain(async ({ signal }) => {
    await Promise.all([registration.stop(), server.stop()]);
    if (!api.status.get().ready) return;
    await withDeadline(signal, WITHDRAWAL_MS, "the metrics API's withdrawal", async (limited) =>
      register(limited, api.client, ca(), await servingAddresses(limited, place)),
    );
  });
  node.reports.addStatus(scope, () => ({ "registered by": state.get().by }));
  node.metrics.publish(scope, {
    name: "cairn_metrics_api_available",
    help: "1 while Kubernetes finds Cairn's metrics API available.",
    type: "gauge",
    read() {
      const now = state.get();
      return Number(now.by === "cairn" && !now.fault);
    },
  });
}
