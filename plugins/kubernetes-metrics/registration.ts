// Registers the API with Kubernetes, which sends each request to one of the controllers that serve it. A registered API
// that nobody serves keeps namespaces from being deleted, so the last controller to stop removes the registration.
import { isDeepStrictEqual } from "node:util";
import {
  binding,
  ignoring,
  type KubernetesClient,
  type ManagedObject,
  pathOf,
  READ_VERBS,
  restore,
  role,
  rule,
  subject,
} from "../kubernetes-client/api.ts";
import { SERVICE_NAME_LABEL } from "../kubernetes-names/api.ts";
import { GROUP, PORT, SERVICE, USER, VERSION } from "./names.ts";

const { name, namespace, port } = SERVICE;
const READER = role("cairn:view-metrics", [rule(GROUP, ["nodes", "pods"], READ_VERBS)]);
const SUPPORT: readonly ManagedObject[] = [
  role(USER, [rule("", ["nodes", "pods"], READ_VERBS), rule("", ["nodes/stats"], ["get"])]),
  binding(USER, USER, [subject("User", USER)]),
  { ...READER, metadata: { ...READER.metadata, labels: { "rbac.authorization.k8s.io/aggregate-to-view": "true" } } },
  {
    apiVersion: "v1",
    kind: "Service",
    metadata: { name, namespace },
    spec: { ports: [{ name: "https", port, targetPort: PORT }] },
  },
];

const sliceOf = (addresses: readonly string[]): ManagedObject => ({
  apiVersion: "discovery.k8s.io/v1",
  kind: "EndpointSlice",
  metadata: {
    name,
    namespace,
    labels: { [SERVICE_NAME_LABEL]: name, "endpointslice.kubernetes.io/managed-by": "metrics.cairn.dev" },
  },
  addressType: "IPv4",
  ports: [{ name: "https", protocol: "TCP", port: PORT }],
  endpoints: addresses.map((address) => ({ addresses: [address], conditions: { ready: true } })),
});

/** Before 1.34, API servers find an aggregated API by this object and not by the slice. */
const endpointsOf = (addresses: readonly string[]): ManagedObject => ({
  apiVersion: "v1",
  kind: "Endpoints",
  metadata: { name, namespace, labels: { "endpointslice.kubernetes.io/skip-mirror": "true" } },
  subsets: [{ addresses: addresses.map((ip) => ({ ip })), ports: [{ name: "https", protocol: "TCP", port: PORT }] }],
});

const apiServiceOf = (ca: string): ManagedObject => ({
  apiVersion: "apiregistration.k8s.io/v1",
  kind: "APIService",
  metadata: { name: `${VERSION}.${GROUP}` },
  spec: {
    ...{ group: GROUP, version: VERSION, groupPriorityMinimum: 100, versionPriority: 100 },
    service: SERVICE,
    caBundle: Buffer.from(ca).toString("base64"),
  },
});

interface ApiService {
  readonly spec: { readonly service?: { readonly name: string }; readonly caBundle?: string };
  readonly status?: { readonly conditions?: readonly { readonly status: string; readonly message?: string }[] };
}

export type Registration =
  { readonly by: "cairn"; readonly fault: string | undefined } | { readonly by: "another" | "nobody" };

/** Registers the API at these addresses or, if there are none, removes it. One that an operator made is left alone. */
export async function register(
  signal: AbortSignal,
  api: KubernetesClient,
  ca: string,
  addresses: readonly string[],
): Promise<Registration> {
  const [apiService, slice] = [apiServiceOf(ca), sliceOf(addresses)];
  const found = await api.get<ApiService>(signal, pathOf(apiService)).catch(ignoring(404));
  if (found && found.spec.service?.name !== name) return { by: "another" };
  if (addresses.length === 0) {
    if (found) await api.delete(signal, pathOf(apiService));
    return { by: "nobody" };
  }
  const [available] = found?.status?.conditions ?? [];
  const listed = await api.get<{ endpoints?: { addresses: string[] }[] }>(signal, pathOf(slice)).catch(ignoring(404));
  const isListed = isDeepStrictEqual(
    listed?.endpoints?.flatMap((endpoint) => endpoint.addresses),
    addresses,
  );
  const hasCas = found?.spec.caBundle === Buffer.from(ca).toString("base64");
  if (available?.status === "True" && isListed && hasCas) return { by: "cairn", fault: undefined };
  for (const object of [...SUPPORT, endpointsOf(addresses), slice, apiService]) await restore(signal, api, object);
  return { by: "cairn", fault: available?.message ?? "it is being registered" };
}
