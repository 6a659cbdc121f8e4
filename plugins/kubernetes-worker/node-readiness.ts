// Watches the worker's own Node object. It uses the kubelet's certificate, so it needs no curator.

import { nextChange, type Scope, waitingPause } from "cairn-os/plugin";
import type { PrivilegedNode } from "cairn-os/plugin/control-plane";
import { messageOf } from "cairn-os/plugin/text";
import {
  type KubernetesClient,
  type NodeObject,
  nodePath,
  readyCondition,
  uncordon,
} from "../kubernetes-client/api.ts";
import { AWAITS_CNI, WORKER_ROLE } from "../kubernetes-names/api.ts";
import type { KubernetesNode } from "../kubernetes-node/api.ts";
import { CNI_DIRECTORIES } from "./paths.ts";

const WHILE_READY_MS = 30_000;
/** The kubelet's first report of a boot takes this long on a slow machine without anything being wrong. */
const PATIENCE_MS = 60_000;

/** Why Kubernetes would not run pods on the node in this boot, if it would not. */
function unreadiness(object: NodeObject, bootId: string): string | undefined {
  if (object.status.nodeInfo?.bootID !== bootId) return "the kubelet has not reported since the node booted";
  const ready = readyCondition(object);
  return ready?.status === "True" ? undefined : (ready?.message ?? "it has no Ready condition");
}

/**
 * The runnable is healthy while Kubernetes finds the node ready. When the node is first ready, it lifts the cordon of
 * an earlier drain.
 */
export async function watchReadiness(
  scope: Scope,
  node: PrivilegedNode,
  place: KubernetesNode,
  api: KubernetesClient,
): Promise<void> {
  let hasReturned = false;
  const look = async (): Promise<string | undefined> => {
    const object = await api.get<NodeObject>(scope.signal, nodePath(place.nodeName));
    const fault = unreadiness(object, node.status.get().bootId);
    if (fault || hasReturned) return fault;
    const isLeaving = Object.hasOwn(node.view.get()?.node?.retiringRoles ?? {}, WORKER_ROLE);
    if (!isLeaving) await uncordon(scope.signal, api, object);
    hasReturned = true;
    return undefined;
  };
  for (let wellAt = performance.now(); !node.powerAction.get(); ) {
    const lookedAt = performance.now();
    const fault = await look().catch(messageOf);
    const waited = performance.now() - wellAt;
    if (!fault) {
      wellAt = performance.now();
      scope.healthy();
    } else if (place.hasOwnCni && fault.includes("cni plugin not initialized")) {
      const remedy = `install one that writes to ${CNI_DIRECTORIES.configuration}, with kubectl, Helm or kubernetes.manifests`;
      scope.problem(`${AWAITS_CNI}, because kubernetes.pod_network is none`, remedy);
    } else if (waited > PATIENCE_MS) scope.problem(`the node is not ready in Kubernetes: ${fault}`);
    const pause = fault ? waitingPause(waited, performance.now() - lookedAt) : WHILE_READY_MS;
    await nextChange(scope.signal, [node.powerAction], pause);
  }
}
