import { defineService, type Value, type Watchable } from "cairn-os/plugin";
import type { KubernetesBriefing, PodNetworkMember } from "cairn-os/plugin/messages";

import { firstAddress } from "./ranges.ts";
import type { ClusterNetwork } from "./settings.ts";

export * from "./documents.ts";
export * from "./flags.ts";
export * from "./ranges.ts";
export * from "./registry-mirrors.ts";
export {
  apiAddressOf,
  type ClusterNetwork,
  clusterNetworkOf,
  featureGatesOf,
  kubernetesLifetimeMs,
  kubernetesSettings,
  MAX_SHUTDOWN_GRACE_SECONDS,
  nodeNameOf,
  shutdownGraceMs,
} from "./settings.ts";
export * from "./taints.ts";

/**
 * This node's part of the pod network, which both roles build on. While the leader is out of reach, it keeps the values
 * that were last heard.
 */
export interface KubernetesNode extends ClusterNetwork {
  /** The name of its Node object. */
  readonly nodeName: string;
  /** Its own parts of the pod ranges. */
  readonly prefix: string;
  readonly prefixV6: string | undefined;
  /** Its own address in `prefix`, which is its pods' router. With a CNI of the operator's, it has none. */
  readonly gateway: string;
  /** Where its pods find their name server. */
  readonly nameServer: string;
  /** Its external address and, if pods have both families, one of the other family on the same link. */
  readonly addresses: Watchable<readonly string[]>;
  /** The largest packet that a pod may send. Undefined until the node has an address. */
  readonly mtu: Watchable<number | undefined>;
  /** Every node that runs a Kubernetes role, this one included. */
  readonly members: Watchable<readonly PodNetworkMember[]>;
  readonly briefing: Watchable<KubernetesBriefing>;
  /** Set by the worker until it has stopped its pods. */
  readonly hasPods: Value<boolean>;
}
export const KubernetesNode = defineService<KubernetesNode>("kubernetes-node");

/** The IPv4 address at which pods reach a member's own programs. */
export function addressForPods(
  { hasOwnCni }: ClusterNetwork,
  member: Pick<PodNetworkMember, "address" | "prefix">,
): string {
  return hasOwnCni ? member.address : firstAddress(member.prefix);
}
