// The Kubernetes objects that rules are made from, reduced to the fields that matter.
import type { Metadata } from "../kubernetes-client/api.ts";

export const POLICIES = "/apis/networking.k8s.io/v1/networkpolicies";

export type Labels = Readonly<Record<string, string>>;

export interface Selector {
  readonly matchLabels?: Labels;
  readonly matchExpressions?: readonly {
    readonly key: string;
    readonly operator: "In" | "NotIn" | "Exists" | "DoesNotExist";
    readonly values?: readonly string[];
  }[];
}

export interface IpBlock {
  readonly cidr: string;
  readonly except?: readonly string[];
}

export interface Peer {
  readonly podSelector?: Selector;
  readonly namespaceSelector?: Selector;
  readonly ipBlock?: IpBlock;
}

export type Protocol = "TCP" | "UDP" | "SCTP";

export interface PolicyPort {
  readonly protocol: Protocol;
  /** A number, or the name of a port of the pod that is connected to. Without it, all ports. */
  readonly port?: number | string;
  readonly endPort?: number;
}

/** An empty list allows everything. */
export interface Rule {
  readonly peers: readonly Peer[];
  readonly ports: readonly PolicyPort[];
}

export type Direction = "ingress" | "egress";

/** A direction is undefined if the policy says nothing about it, and empty if the policy allows nothing. */
export interface Policy extends Readonly<Record<Direction, readonly Rule[] | undefined>> {
  readonly namespace: string;
  readonly name: string;
  readonly selector: Selector;
}

export interface Pod {
  readonly uid: string;
  readonly namespace: string;
  readonly labels: Labels;
  /** Undefined until the pod's node has reported it. */
  readonly address: string | undefined;
  readonly addressV6?: string;
  readonly namedPorts: readonly { readonly name: string; readonly protocol: Protocol; readonly port: number }[];
}

export interface Namespace {
  readonly name: string;
  readonly labels: Labels;
}

interface ApiRule {
  readonly from?: readonly Peer[];
  readonly to?: readonly Peer[];
  readonly ports?: readonly PolicyPort[];
}

export interface ApiPolicy {
  readonly metadata: Metadata;
  readonly spec: Partial<Record<Direction, readonly ApiRule[]>> & {
    readonly podSelector?: Selector;
    readonly policyTypes: readonly string[];
  };
}

interface ApiContainer {
  readonly restartPolicy?: string;
  readonly ports?: readonly { readonly name?: string; readonly protocol: Protocol; readonly containerPort: number }[];
}

interface ApiPod {
  readonly metadata: Metadata;
  readonly spec: {
    readonly hostNetwork?: boolean;
    readonly containers: readonly ApiContainer[];
    readonly initContainers?: readonly ApiContainer[];
  };
  readonly status: {
    readonly phase?: string;
    readonly podIP?: string;
    readonly podIPs?: readonly { readonly ip: string }[];
  };
}

export function policyOf({ metadata: { namespace = "", name }, spec }: ApiPolicy): Policy {
  const rulesFor = (type: string, rules: readonly ApiRule[] = []): Rule[] | undefined =>
    spec.policyTypes.includes(type)
      ? rules.map(({ from, to, ports = [] }) => ({ peers: from ?? to ?? [], ports }))
      : undefined;
  const [ingress, egress] = [rulesFor("Ingress", spec.ingress), rulesFor("Egress", spec.egress)];
  return { namespace, name, selector: spec.podSelector ?? {}, ingress, egress };
}

export function byFamily(addresses: readonly string[]): Pick<Pod, "address" | "addressV6"> {
  const addressV6 = addresses.find((each) => each.includes(":"));
  return { address: addresses.find((each) => !each.includes(":")), ...(addressV6 && { addressV6 }) };
}

/** Undefined for a pod without an address of its own: one on the host's network, or one that has ended. */
export function podOf({ metadata: { uid = "", namespace = "", labels = {} }, spec, status }: ApiPod): Pod | undefined {
  if (spec.hostNetwork || status.phase === "Succeeded" || status.phase === "Failed") return undefined;
  const sidecars = (spec.initContainers ?? []).filter(({ restartPolicy }) => restartPolicy === "Always");
  const namedPorts = [...spec.containers, ...sidecars]
    .flatMap(({ ports = [] }) => ports)
    .flatMap(({ name, protocol, containerPort: port }) => (name ? [{ name, protocol, port }] : []));
  const addresses = status.podIPs?.map(({ ip }) => ip) ?? (status.podIP ? [status.podIP] : []);
  return { uid, namespace, labels, ...byFamily(addresses), namedPorts };
}

export const namespaceOf = ({ metadata: { name, labels = {} } }: { metadata: Metadata }): Namespace => ({
  name,
  labels,
});

export function selects({ matchLabels = {}, matchExpressions = [] }: Selector, labels: Labels): boolean {
  for (const key in matchLabels) if (labels[key] !== matchLabels[key]) return false;
  return matchExpressions.every(({ key, operator, values }) => {
    const value = Object.hasOwn(labels, key) ? labels[key] : undefined;
    const isListed = value !== undefined && (!values?.length || values.includes(value));
    return operator === "In" || operator === "Exists" ? isListed : !isListed;
  });
}
