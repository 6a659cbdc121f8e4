import { type Assignment, type Scope, sleep } from "cairn-os/plugin";
import type { Node } from "cairn-os/plugin/messages";
import { messageOf } from "cairn-os/plugin/text";
import { CURATOR, Curator } from "../curator/api.ts";
import {
  cordon,
  describeRemaining,
  evict,
  nodePath,
  podPath,
  podsOn,
  readyCondition,
} from "../kubernetes-client/api.ts";
import { KubernetesCluster, type Leadership } from "../kubernetes-cluster/api.ts";
import { WORKER_ROLE } from "../kubernetes-names/api.ts";
import { shutdownGraceMs } from "../kubernetes-node/api.ts";

const EVICTION_MS = 5 * 60_000;
/** The leader waits this much longer than the pods' grace period for the node to stop its containers. */
const STOP_MS = 2 * 60_000;
const LOOK_AGAIN_MS = 500;

function stillRunsRole({ report }: Node): boolean {
  const mentions = (text: string): boolean => text.startsWith(WORKER_ROLE) || text.startsWith(`role.${WORKER_ROLE}`);
  return !report || [...report.healthyRoles, ...report.problems].some(mentions);
}

/** Repeats `look` until it has nothing to wait for, or for `ms` at most. Resolves to what it gave up on, if anything. */
async function waitOut(
  scope: Scope,
  { waitFor }: Assignment,
  ms: number,
  look: () => Promise<string | undefined>,
): Promise<string | undefined> {
  for (const deadline = performance.now() + ms; ; await sleep(scope.signal, LOOK_AGAIN_MS)) {
    const awaited = await look();
    if (awaited === undefined) return undefined;
    waitFor(awaited);
    if (performance.now() < deadline) continue;
    scope.log.warn("gave up after %d s waiting for %s", ms / 1000, awaited);
    return awaited;
  }
}

async function drainOnce(
  { signal }: Scope,
  { node, fence }: Assignment,
  leadership: Leadership,
  needsCordon: boolean,
): Promise<string | undefined> {
  if (!leadership.hasApiServer()) return undefined;
  await fence();
  const name = leadership.nameOf(node.id);
  try {
    const { object, cordonFault } = await cordon(signal, leadership.api, name, "removal");
    const awaited =
      (needsCordon && cordonFault) || describeRemaining(await evict(signal, leadership.api, name, "removal"));
    // A dead node is not waited for, because its pods serve nobody and never finish stopping. A decommissioned node no
    // longer reaches the leader, so its Ready condition says whether it is alive.
    const isAlive = leadership.isUp(node.id)
      ? leadership.living(node.id)
      : object && readyCondition(object)?.status === "True";
    return isAlive ? awaited : undefined;
  } catch (error) {
    return `the Kubernetes API: ${messageOf(error)}`;
  }
}

/** Takes a worker out of Kubernetes. It finishes without the node, and without an API server, if it has to. */
export async function removeWorker(scope: Scope, assignment: Assignment): Promise<void> {
  const { signal } = scope;
  const { id } = assignment.node;
  const leadership = await assignment.use(KubernetesCluster).leadership();
  const [{ api }, name] = [leadership, leadership.nameOf(id)];
  const state = assignment.use(Curator).term.get()?.state;
  // If the cordon still fails after half of the time, the pods are evicted without it.
  const halfway = performance.now() + EVICTION_MS / 2;
  const left = await waitOut(scope, assignment, EVICTION_MS, () =>
    drainOnce(scope, assignment, leadership, performance.now() < halfway),
  );
  if (left) {
    const detail = `the drain was cut short while it was waiting for ${left}`;
    await state?.change(CURATOR, () => ({ event: { action: "node.drain", nodeId: id, detail } }));
  }

  // This also ends the node's access to the API.
  await assignment.publish(undefined);
  const running = await waitOut(scope, assignment, shutdownGraceMs(state?.configuration.get()) + STOP_MS, async () => {
    const node = leadership.living(id);
    return node && stillRunsRole(node) ? "the node to stop its containers" : undefined;
  });

  if (!leadership.hasApiServer()) return;
  await assignment.fence();
  try {
    await api.delete(signal, nodePath(name));
    // Only pods that are known to have stopped are deleted. Kubernetes collects the others within a minute or so.
    const pods = !running && leadership.living(id) ? await podsOn(signal, api, name) : [];
    for (const pod of pods) await api.delete(signal, podPath(pod), { gracePeriodSeconds: 0 });
  } catch (error) {
    scope.log.warn("the Node object will be deleted once the Kubernetes API answers: %s", messageOf(error));
  }
}
