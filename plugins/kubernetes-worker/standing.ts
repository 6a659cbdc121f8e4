// The worker's care of its own Node object. It uses the kubelet's certificate, so it needs no curator.
import { type LocalNode, nextChange, type Scope, sleep, until, withDeadline } from "../../init/plugin.ts";
import { messageOf } from "../../lib/errors.ts";
import type { KubernetesClient } from "../../lib/kubernetes/client.ts";
import {
  cordon,
  describeRemaining,
  evict,
  type NodeObject,
  nodePath,
  readyCondition,
  uncordon,
} from "../../lib/kubernetes/drain.ts";
import { WORKER_ROLE } from "../../lib/kubernetes/names.ts";
import { type KubernetesNode, SHUTDOWN_DRAIN_MS } from "../kubernetes-node/api.ts";

const WHILE_READY_MS = 30_000;
const LOOK_AGAIN_MS = 500;
/** The kubelet's first report of a boot takes this long on a slow machine without anything being wrong. */
const PATIENCE_MS = 60_000;
/** Without an API server there is nobody to move the pods, and no use in waiting. */
const CORDON_MS = 10_000;

interface Needs {
  readonly node: LocalNode;
  readonly place: KubernetesNode;
}

/** Why Kubernetes would not run pods on the node in this boot, if it would not. */
function unreadiness(object: NodeObject, bootId: string): string | undefined {
  if (object.status.nodeInfo?.bootID !== bootId) return "the kubelet has not reported since the node booted";
  const ready = readyCondition(object);
  return ready?.status === "True" ? undefined : (ready?.message ?? "it has no Ready condition");
}

/** Healthy while Kubernetes finds the node ready. The first time, it lifts the cordon of an earlier drain. */
export async function watchStanding(scope: Scope, node: LocalNode, api: KubernetesClient): Promise<void> {
  let hasReturned = false;
  const look = async (): Promise<string | undefined> => {
    const object = await api.get<NodeObject>(scope.signal, nodePath(node.id));
    const fault = unreadiness(object, node.status.get().bootId);
    if (fault || hasReturned) return fault;
    const isLeaving = Object.hasOwn(node.view.get()?.node?.retiringRoles ?? {}, WORKER_ROLE);
    if (!isLeaving) await uncordon(scope.signal, api, object);
    hasReturned = true;
    return undefined;
  };
  for (let wellAt = performance.now(); !node.powerAction.get(); ) {
    const fault = await look().catch(messageOf);
    const waited = performance.now() - wellAt;
    if (!fault) {
      wellAt = performance.now();
      scope.healthy();
    } else if (waited > PATIENCE_MS) scope.problem(`the node is not ready in Kubernetes: ${fault}`);
    await nextChange(scope.signal, [node.powerAction], fault ? Math.min(3000, 200 + waited / 20) : WHILE_READY_MS);
  }
}

async function drain(scope: Scope, signal: AbortSignal, { node, place }: Needs, api: KubernetesClient): Promise<void> {
  await withDeadline(signal, CORDON_MS, "an API server", (limited) => cordon(limited, api, node.id, "shutdown"));
  for (let told = ""; ; await sleep(signal, LOOK_AGAIN_MS)) {
    const { held, stopping } = await evict(signal, api, node.id, "shutdown");
    // With no other worker, no replacement will ever satisfy a budget.
    const hasElsewhere = place.members.get().some(({ nodeId, worker }) => worker && nodeId !== node.id);
    const awaited = describeRemaining({ held: hasElsewhere ? held : [], stopping });
    if (!awaited) return;
    if (awaited !== told) scope.log.info("waiting for %s", awaited);
    told = awaited;
  }
}

/** Moves the pods away from a node that is going down. Whatever happens, the shutdown goes on afterwards. */
export async function drainForShutdown(scope: Scope, needs: Needs, api: KubernetesClient): Promise<void> {
  if (needs.node.skipsDrain()) return;
  await withDeadline(scope.signal, SHUTDOWN_DRAIN_MS, "the pods to leave", (signal) =>
    drain(scope, signal, needs, api),
  ).catch((error) => scope.log.warn("going down without a full drain: %s", messageOf(error)));
}

/** The `drain` hook. A stop for any other reason than a shutdown leaves the pods to the leader. */
export async function waitForDrain({ signal }: Scope, { node, place }: Needs): Promise<void> {
  if (node.powerAction.get()) await until(signal, place.hasPods, (hasPods) => !hasPods);
}
