// A worker's part. Its work is bounded by the number of LoadBalancer Services, and it must be on time, so it runs in init.
import { isDeepStrictEqual } from "node:util";
import {
  derive,
  nextChange,
  type PluginDirectories,
  type Runnable,
  type Scope,
  until,
  Value,
  type Watchable,
  withDeadline,
} from "cairn-os/plugin";
import type { PrivilegedNode } from "cairn-os/plugin/control-plane";
import { messageOf } from "cairn-os/plugin/text";
import { AddressHolder, Announcer } from "../kubernetes-addresses/api.ts";
import {
  checkHealth,
  connect,
  type KubernetesClient,
  type NodeObject,
  nodePath,
  recordEvent,
} from "../kubernetes-client/api.ts";
import { type KubernetesNode, kubernetesSettings } from "../kubernetes-node/api.ts";
import { type KubernetesWorker, PROXY_HEALTH_PORT } from "../kubernetes-worker/api.ts";
import { runBgp } from "./bgp.ts";
import { type Pool, poolFinder } from "./pools.ts";
import { assignedAddresses, LEASE_NAMESPACE, loadBalancerServices, type Service } from "./services.ts";
import settings from "./settings.ts";

const ANNOUNCER = { name: "cairn-load-balancer", routeProtocol: 80, localPorts: [] };
const EXCLUDED = "node.kubernetes.io/exclude-from-external-load-balancers";
const PROBE = { everyMs: 500, deadlineMs: 2000, labelsEveryMs: 10_000 };
/** An API server's restart takes this long without anything being wrong. */
const PATIENCE_MS = 10_000;

interface Context {
  readonly node: PrivilegedNode;
  readonly place: KubernetesNode;
  readonly worker: KubernetesWorker;
  readonly directories: PluginDirectories;
  onDrain(work: Runnable): void;
}

/** Keeps `assigned` as the Services that have an address from Cairn, by that address. */
async function followServices(
  scope: Scope,
  api: KubernetesClient,
  assigned: Value<Map<string, Service>>,
): Promise<void> {
  const services = loadBalancerServices();
  let failingSince: number | undefined;
  const onChange = (): void => {
    failingSince = undefined;
    scope.healthy();
    const entries = services
      .values()
      .flatMap((service) => assignedAddresses(service).map((address) => [address, service] as const));
    assigned.set(new Map(entries));
  };
  await services.keepFollowing(
    scope.signal,
    () => api,
    onChange,
    (error) => {
      failingSince ??= performance.now();
      if (performance.now() - failingSince < PATIENCE_MS) return;
      scope.problem(`cannot follow the LoadBalancer Services: ${messageOf(error)}`);
    },
  );
}

/**
 * Keeps `servable` as the addresses whose traffic this node could deliver. kube-proxy knows that: it answers on a
 * Service's own health port only while the node has a ready pod of it.
 */
async function probeServices(
  scope: Scope,
  { isExcluded, hasProxy }: { isExcluded(): Promise<boolean>; hasProxy(): boolean },
  assigned: Watchable<Map<string, Service>>,
  servable: Value<readonly string[]>,
): Promise<never> {
  const { signal } = scope;
  // What replaces kube-proxy answers on a Service's own port too, but need not on the general one.
  const passes = async (port: number): Promise<boolean> =>
    (port === PROXY_HEALTH_PORT && !hasProxy()) ||
    withDeadline(signal, PROBE.deadlineMs, "kube-proxy", (own) =>
      checkHealth(own, `http://127.0.0.1:${port}/healthz`),
    ).then(
      () => true,
      () => false,
    );
  let labels = { excludes: false, readAt: Number.NEGATIVE_INFINITY };
  for (scope.healthy(); ; await nextChange(signal, [assigned], assigned.get().size > 0 ? PROBE.everyMs : undefined)) {
    const services = [...assigned.get()];
    if (services.length > 0 && performance.now() - labels.readAt > PROBE.labelsEveryMs) {
      const reading = withDeadline(signal, PROBE.deadlineMs, "the Node", isExcluded);
      labels = { excludes: await reading.catch(() => labels.excludes), readAt: performance.now() };
    }
    const ports = new Set(services.map(([, { healthPort = PROXY_HEALTH_PORT }]) => healthPort));
    const passed = new Map(await Promise.all([...ports].map(async (port) => [port, await passes(port)] as const)));
    const working = services.filter(([, { healthPort = PROXY_HEALTH_PORT }]) => passed.get(healthPort));
    servable.set(labels.excludes ? [] : working.map(([address]) => address));
  }
}

export async function runSpeaker(scope: Scope, { node, place, worker, directories, onDrain }: Context): Promise<void> {
  const { signal } = scope;
  const { access, clients } = await until(signal, worker.api, (api) => api);
  const api = await connect(access);
  scope.defer(() => api.close());
  const current = derive(signal, [node.view], () => settings.read(node.view.get()?.configuration), isDeepStrictEqual);
  const assigned = new Value(new Map<string, Service>());
  const servable = new Value<readonly string[]>([], isDeepStrictEqual);
  const announcedBy = (method: Pool["announce"]): Watchable<readonly string[]> => {
    const select = (): string[] => {
      const poolOf = poolFinder(current.get().pools);
      return servable.get().filter((address) => poolOf(address)?.announce === method);
    };
    return derive(signal, [current, servable], select, isDeepStrictEqual);
  };
  const isExcluded = async (): Promise<boolean> =>
    Object.hasOwn((await api.get<NodeObject>(signal, nodePath(place.nodeName))).metadata.labels ?? {}, EXCLUDED);
  const hasProxy = (): boolean => kubernetesSettings.read(node.view.get()?.configuration).kube_proxy;
  scope.run("services", (own) => followServices(own, api, assigned));
  scope.run("probes", (own) => probeServices(own, { isExcluded, hasProxy }, assigned, servable));

  const onAcquired = (address: string): void => {
    const service = assigned.get().get(address);
    const message = `${node.facts.get()?.hostname || node.id} answers for ${address}`;
    if (!service) return;
    recordEvent(signal, api, service, { type: "Normal", reason: "Announcing", message }).catch((error) =>
      scope.log.warn("cannot record an event: %s", messageOf(error)),
    );
  };
  const eligible = announcedBy("layer2");
  const holder = new AddressHolder({ ...ANNOUNCER, node, namespace: LEASE_NAMESPACE, clients, eligible, onAcquired });
  scope.run("layer2", (own) => holder.run(own));
  onDrain((own) => holder.handOver(own.signal));
  const advertised = announcedBy("bgp");
  runBgp(scope, { node, settings: current, advertised, directory: directories.runtime });

  const addresses = () => ({ layer2: holder.held, bgp: advertised.get() });
  node.reports.addStatus(scope, () =>
    Object.fromEntries(Object.entries(addresses()).map(([method, list]) => [method, list.join(", ") || "nothing"])),
  );
  node.metrics.publish(scope, {
    name: "cairn_load_balancer_announced",
    help: "1 for each address of a LoadBalancer Service that this node announces.",
    type: "gauge",
    read: () =>
      Object.entries(addresses()).flatMap(([method, list]) =>
        list.map((address) => ({ labels: { address, method }, value: 1 })),
      ),
  });
}

export const clearAddresses = (scope: Scope): Promise<void> => new Announcer(scope, ANNOUNCER).clear();
