import {
  defineService,
  type LeaderContext,
  LocalNode,
  type RoleChange,
  retry,
  type Scope,
  until,
  Value,
  type Watchable,
} from "cairn-os/plugin";
import { type Node, SlotState } from "cairn-os/plugin/messages";
import type { Authority, SigningKeys } from "cairn-os/plugin/pki";
import type { KubernetesClient } from "../kubernetes-client/api.ts";
import { CONTROLLER_ROLE } from "../kubernetes-names/api.ts";

const LOOK_AGAIN_MS = 500;

/** Kubernetes as the control plane sees it. Provided wherever consensus runs, whether or not Kubernetes does. */
export interface KubernetesCluster {
  /** Kubernetes' keys, as etcd has them now. The first call in a cluster's life makes them. */
  pki(): Promise<Watchable<Pki>>;
  /** For role hooks. Throws unless this node leads. */
  leadership(): Promise<Leadership>;
}
export const KubernetesCluster = defineService<KubernetesCluster>("kubernetes-cluster");

export interface Pki {
  readonly cluster: Authority<SigningKeys>;
  readonly aggregation: Authority<SigningKeys>;
  /** The CAs that are also accepted during a rotation, in DER. */
  readonly otherClusterCas: readonly Uint8Array[];
  readonly otherAggregationCas: readonly Uint8Array[];
  /** What API servers present after their own certificates. */
  readonly crossCertificates: readonly Uint8Array[];
  /** The cluster's CAs, in PEM: all that a client of the API trusts. */
  readonly clusterCas: string;
  /** In PEM. */
  readonly serviceAccountKey: string;
  /** The public keys of all tokens that are accepted, in PEM. */
  readonly serviceAccountPublicKeys: readonly string[];
  /** The first encrypts, and each decrypts. */
  readonly encryptionKeys: readonly Uint8Array[];
  /** Differs whenever any of the above does. */
  readonly digest: string;
  /** See KubernetesBriefing. */
  readonly renewal: string;
}

export interface Leadership {
  /** An administrator's client, over all API servers. */
  readonly api: KubernetesClient;
  /** Resolves once an API server is ready. All who wait share one series of probes. */
  untilReady(signal: AbortSignal): Promise<void>;
  /** Whether any controller is, as far as the leader knows, alive. */
  hasApiServer(): boolean;
  /** False for a node that was decommissioned or deleted. */
  isUp(nodeId: string): boolean;
  /** A node with its health and report. Undefined unless it is a member that still sends heartbeats. */
  living(nodeId: string): Node | undefined;
  /** The name of a node's Node object. */
  nameOf(nodeId: string): string;
  /** The ID of the worker whose Node object has this name, if there is one. */
  workerNamed(name: string): string | undefined;
  /** Why a node cannot join the pod network, if it cannot. */
  refusal(node: Node): string | undefined;
}

/** The `admit` hook of both Kubernetes roles. */
export async function admitToPodNetwork({ granted, node, use }: RoleChange): Promise<string | undefined> {
  return granted ? (await use(KubernetesCluster).leadership()).refusal(node) : undefined;
}

/**
 * For a plugin's leader work: waits until an API server is ready, so that a cluster without Kubernetes loads nothing.
 * `isNew` says that the cluster had no controller at the call.
 */
export async function untilKubernetes(
  scope: Scope,
  context: LeaderContext<unknown>,
): Promise<{ leadership: Leadership; isNew: boolean }> {
  const { signal } = scope;
  const isController = (node: Node | undefined): boolean => Object.hasOwn(node?.roles ?? {}, CONTROLLER_ROLE);
  const hasController = new Value(context.nodes().some(isController));
  const isNew = !hasController.get();
  context.onNodeChange(scope, (nodeId) => isController(context.node(nodeId)) && hasController.set(true));
  scope.healthy();
  await until(signal, hasController, Boolean);
  const ifReady = async (): Promise<Leadership> => {
    const leadership = await context.use(KubernetesCluster).leadership();
    await leadership.untilReady(signal);
    return leadership;
  };
  return { leadership: await retry(signal, LOOK_AGAIN_MS, ifReady, () => {}), isNew };
}

/** Whether the leader's own version is on trial. A problem of its leader work would fail that trial. */
export function isOnTrial(context: LeaderContext<unknown>): boolean {
  const { slots } = context.use(LocalNode).status.get();
  return slots.some(({ running, state }) => running && state !== SlotState.SLOT_STATE_GOOD);
}
