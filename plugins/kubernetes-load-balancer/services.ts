// LoadBalancer Services, reduced to the fields that matter here.
import { Collection, type EventSubject, type Metadata } from "../kubernetes-client/api.ts";

export const CLASS = "cairn.dev/load-balancer";
export const ANNOTATIONS = { address: "cairn.dev/address", pool: "cairn.dev/pool" } as const;
/** Cairn's condition in a Service's status. It tells Cairn's addresses from those of another load balancer. */
export const CONDITION = "cairn.dev/AddressAssigned";
export const LEASE_NAMESPACE = "cairn-system";

export interface Condition {
  readonly type: string;
  readonly status: string;
  readonly reason: string;
  readonly message: string;
}

interface ApiService {
  readonly metadata: Metadata;
  readonly spec: {
    readonly loadBalancerClass?: string;
    readonly loadBalancerIP?: string;
    readonly healthCheckNodePort?: number;
    readonly ipFamilies?: readonly string[];
  };
  readonly status?: {
    readonly loadBalancer?: { readonly ingress?: readonly { readonly ip?: string; readonly hostname?: string }[] };
    readonly conditions?: readonly Condition[];
  };
}

export interface Service extends EventSubject {
  readonly class: string | undefined;
  /** In the order of its addresses. IPv4 alone if this is absent. */
  readonly families?: readonly (4 | 6)[];
  /** One of each family may be given, with a comma between them. */
  readonly requestedAddress: string | undefined;
  readonly requestedPool: string | undefined;
  /** Where kube-proxy says whether the node has a ready pod. Only with `externalTrafficPolicy: Local`. */
  readonly healthPort: number | undefined;
  /** The addresses or names in its status, whoever put them there. */
  readonly ingress: readonly string[];
  readonly conditions: readonly Condition[];
}

function serviceOf({ metadata, spec, status }: ApiService): Service {
  const { name, namespace, uid, resourceVersion, creationTimestamp, annotations = {} } = metadata;
  return {
    apiVersion: "v1",
    kind: "Service",
    metadata: { name, namespace, uid, resourceVersion, creationTimestamp },
    class: spec.loadBalancerClass,
    families: (spec.ipFamilies ?? ["IPv4"]).map((name) => (name === "IPv6" ? 6 : 4)),
    requestedAddress: annotations[ANNOTATIONS.address] || spec.loadBalancerIP,
    requestedPool: annotations[ANNOTATIONS.pool] || undefined,
    healthPort: spec.healthCheckNodePort,
    ingress: (status?.loadBalancer?.ingress ?? []).map(({ ip, hostname }) => ip ?? hostname ?? ""),
    conditions: status?.conditions ?? [],
  };
}

export const loadBalancerServices = (): Collection<ApiService, Service> =>
  new Collection("/api/v1/services?fieldSelector=spec.type%3DLoadBalancer", serviceOf);

export const conditionOf = ({ conditions }: Service): Condition | undefined =>
  conditions.find(({ type }) => type === CONDITION);

/** The addresses that Cairn gave the Service. */
export const assignedAddresses = (service: Service): readonly string[] =>
  conditionOf(service)?.status === "True" ? service.ingress : [];

export const nameOf = ({ metadata }: Service): string => `${metadata.namespace}/${metadata.name}`;
