// The kube-dns Service, which charts name as their resolver. It leads each pod to the name server of its own worker.
import { changes, Notifier, type Scope } from "cairn-os/plugin";
import {
  hasStatus,
  ignoring,
  type KubernetesClient,
  keepInStep,
  MANAGED_BY,
  type Metadata,
} from "../kubernetes-client/api.ts";
import { DNS_PORT, NAME_SERVER_PORT, SERVICE_NAME_LABEL } from "../kubernetes-names/api.ts";
import { addressForPods, type ClusterNetwork, dnsServiceAddress } from "../kubernetes-node/api.ts";
import type { Leadership } from "./api.ts";
import type { PodNetworkMembers } from "./members.ts";

const NAME = "kube-dns";
const SERVICES = "/api/v1/namespaces/kube-system/services";
const SLICES = "/apis/discovery.k8s.io/v1/namespaces/kube-system/endpointslices";
const SLICE_MANAGED_BY = "endpointslice.kubernetes.io/managed-by";
const SLICE_MANAGER = "dns.cairn.dev";
const PORTS = [
  { name: "dns", protocol: "UDP", port: DNS_PORT },
  { name: "dns-tcp", protocol: "TCP", port: DNS_PORT },
];

/** A worker, with the address at which pods reach its name server. */
interface Worker {
  readonly nodeName: string;
  readonly prefix: string;
  readonly address: string;
}

function service(clusterIP: string | undefined): object {
  const ports = PORTS.map((port) => ({ ...port, targetPort: DNS_PORT }));
  return {
    apiVersion: "v1",
    kind: "Service",
    metadata: { name: NAME, labels: { "k8s-app": NAME, [MANAGED_BY]: "cairn" } },
    spec: { clusterIP, ports, internalTrafficPolicy: "Local" },
  };
}

/**
 * The EndpointSlices by name. There is one for each /16 of the pod range, so that none has more than 256 endpoints of
 * the 1,000 allowed.
 */
export function dnsSlices(workers: readonly Worker[], port = DNS_PORT): Map<string, object> {
  const endpoints = new Map<string, object[]>();
  for (const { nodeName, prefix, address } of workers) {
    const name = [NAME, ...prefix.split(".", 2)].join("-");
    const endpoint = { addresses: [address], nodeName, conditions: { ready: true } };
    endpoints.set(name, [...(endpoints.get(name) ?? []), endpoint]);
  }
  const labels = { [SERVICE_NAME_LABEL]: NAME, [SLICE_MANAGED_BY]: SLICE_MANAGER };
  const common = {
    apiVersion: "discovery.k8s.io/v1",
    kind: "EndpointSlice",
    addressType: "IPv4",
    ports: PORTS.map((each) => ({ ...each, port })),
  };
  return new Map(
    [...endpoints].map(([name, own]) => [name, { ...common, metadata: { name, labels }, endpoints: own }]),
  );
}

/** Resolves to whether the Service is Cairn's. One that an operator made is left as it is. */
async function restoreService(signal: AbortSignal, api: KubernetesClient, serviceRange: string): Promise<boolean> {
  const path = `${SERVICES}/${NAME}`;
  const found = await api.get<{ metadata: Metadata; spec: { clusterIP?: string } }>(signal, path).catch(ignoring(404));
  if (found && found.metadata.labels?.[MANAGED_BY] !== "cairn") return false;
  try {
    await api.apply(signal, path, service(found ? found.spec.clusterIP : dnsServiceAddress(serviceRange)));
  } catch (error) {
    if (found || !hasStatus(error, 422)) throw error;
    // Another Service has the usual address.
    await api.apply(signal, path, service(undefined));
  }
  return true;
}

async function restoreSlices(signal: AbortSignal, api: KubernetesClient, wanted: Map<string, object>): Promise<void> {
  for (const [name, slice] of wanted) await api.apply(signal, `${SLICES}/${name}`, slice);
  const ours = `${SLICES}?labelSelector=${encodeURIComponent(`${SLICE_MANAGED_BY}=${SLICE_MANAGER}`)}`;
  for (const { metadata } of (await api.get<{ items: { metadata: Metadata }[] }>(signal, ours)).items) {
    if (!wanted.has(metadata.name)) await api.delete(signal, `${SLICES}/${metadata.name}`);
  }
}

/** Keeps the Service and its slices correct. Applying a correct object writes nothing, so this does not wake itself. */
export function keepDnsService(
  scope: Scope,
  leadership: Pick<Leadership, "api" | "hasApiServer" | "nameOf">,
  members: Pick<PodNetworkMembers, "changed" | "workers">,
  network: ClusterNetwork,
): Promise<never> {
  const { api } = leadership;
  return keepInStep(scope, leadership, `the ${NAME} Service`, async (signal, correct) => {
    const edits = new Notifier();
    const following = async (collection: string): Promise<void> => {
      for await (const { metadata } of api.follow(signal, collection)) {
        if (metadata.name.startsWith(NAME)) edits.notify();
      }
    };
    const restore = async (): Promise<undefined> => {
      const isOurs = await restoreService(signal, api, network.serviceRange);
      const workers = (isOurs ? members.workers() : []).map((member) => ({
        nodeName: leadership.nameOf(member.nodeId),
        prefix: member.prefix,
        address: addressForPods(network, member),
      }));
      await restoreSlices(signal, api, dnsSlices(workers, network.hasOwnCni ? NAME_SERVER_PORT : DNS_PORT));
    };
    const restoring = async (): Promise<void> => {
      for await (const _ of changes(signal, edits, members.changed)) await correct(restore);
    };
    await Promise.race([following(SERVICES), following(SLICES), restoring()]);
  });
}
