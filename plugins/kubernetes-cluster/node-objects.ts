import { isDeepStrictEqual } from "node:util";
import { changes, derive, linked, type Scope, sleep, Value } from "../../init/plugin.ts";
import { messageOf } from "../../lib/errors.ts";
import { isNodeId } from "../../lib/identity.ts";
import { ignoring, type KubernetesClient } from "../../lib/kubernetes/client.ts";
import { nodePath } from "../../lib/kubernetes/drain.ts";
import { WORKER_ROLE } from "../../lib/kubernetes/names.ts";
import { compilePattern } from "../../lib/pattern.ts";
import type { ClusterState } from "../curator/api.ts";
import type { Leadership } from "./api.ts";
import { holds } from "./holders.ts";
import { appliedLabels, wantedLabels } from "./labels.ts";

const RETRY_MS = 1000;

/** Follows the Node objects and the cluster's state for one watch's length, and corrects the first by the second. */
async function followAndCorrect(signal: AbortSignal, state: ClusterState, api: KubernetesClient): Promise<void> {
  const objects = new Map<string, { uid: string | undefined; labels: Record<string, string> }>();
  const dirty = new Set<string>();
  const touches = new Value(0);
  const touch = (name: string): void => {
    dirty.add(name);
    touches.update((count) => count + 1);
  };
  const rules = derive(signal, [state.configuration], () =>
    (state.configuration.get().kubernetesConfig?.nodeLabelsToSynchronize ?? []).map(({ regexp }) =>
      compilePattern(regexp),
    ),
  );
  rules.subscribe(signal, () => [...objects.keys()].forEach(touch));
  state.feed.subscribe(signal, "", touch);

  const correct = async (name: string): Promise<unknown> => {
    const [object, node] = [objects.get(name), state.records.get(name)?.node];
    if (!object) return;
    const { uid } = object;
    if (!node || !holds(node, WORKER_ROLE)) {
      await state.confirm();
      return api.delete(signal, nodePath(name), { preconditions: { uid } });
    }
    const labels = wantedLabels(node, rules.get());
    if (isDeepStrictEqual(labels, object.labels)) return;
    // With the UID, an object that has just been deleted is not made again.
    return api.apply(signal, nodePath(name), { apiVersion: "v1", kind: "Node", metadata: { name, uid, labels } });
  };
  const following = async (): Promise<void> => {
    for await (const { metadata, deleted } of api.follow(signal, "/api/v1/nodes")) {
      if (deleted || !isNodeId(metadata.name)) objects.delete(metadata.name);
      else objects.set(metadata.name, { uid: metadata.uid, labels: appliedLabels(metadata) });
      touch(metadata.name);
    }
  };
  const correcting = async (): Promise<void> => {
    for await (const _ of changes(signal, touches)) {
      for (const name of dirty) {
        dirty.delete(name);
        await correct(name).catch(ignoring(404, 409));
      }
    }
  };
  await Promise.race([following(), correcting()]);
}

/**
 * Keeps the labels of Node objects current, and deletes those of nodes that lost the worker role while no API server
 * ran. An API that is down is not this runnable's problem: the controllers report it.
 */
export async function keepNodeObjects(
  scope: Scope,
  state: ClusterState,
  { api }: Pick<Leadership, "api">,
): Promise<never> {
  scope.healthy();
  for (let told = ""; ; await sleep(scope.signal, RETRY_MS)) {
    const round = linked(scope.signal);
    const fault = await followAndCorrect(round.signal, state, api).then(() => "", messageOf);
    round.abort();
    if (fault && fault !== told && !scope.signal.aborted) scope.log.info("waiting for the Kubernetes API: %s", fault);
    told = fault;
  }
}
