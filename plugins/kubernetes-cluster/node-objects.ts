import { isDeepStrictEqual } from "node:util";
import { derive, Notifier, nextChange, type Scope, until, Value } from "cairn-os/plugin";
import { compilePattern } from "cairn-os/plugin/patterns";
import { isNodeId } from "cairn-os/plugin/pki";
import type { ClusterState, StoredNodeRecord } from "../curator/api.ts";
import {
  CORRECTION_RETRY_MS,
  type Correct,
  ignoring,
  type KubernetesClient,
  keepInStep,
  nodePath,
  StatusError,
} from "../kubernetes-client/api.ts";
import { NODE_ID_LABEL } from "../kubernetes-names/api.ts";
import { clusterNetworkOf, kubernetesSettings, prefixV6Of, taintsIn } from "../kubernetes-node/api.ts";
import type { Leadership } from "./api.ts";
import { appliedLabels, wantedLabels } from "./labels.ts";
import type { PodNetworkMembers } from "./members.ts";
import type { NodeNames } from "./node-names.ts";
import { type NodeWithSpec, specPatch, TAINTS_ANNOTATION } from "./node-spec.ts";

export interface NodeSources {
  readonly state: ClusterState;
  readonly names: NodeNames;
  readonly members: Pick<PodNetworkMembers, "prefixOf">;
}

interface Seen {
  readonly uid: string | undefined;
  readonly labels: Record<string, string>;
  /** Whether Cairn has given it taints. */
  readonly isTainted: boolean;
}

/** Follows the Node objects and the cluster's state for the length of one watch, and corrects the objects to match. */
async function followAndCorrect(
  signal: AbortSignal,
  { state, names, members }: NodeSources,
  api: KubernetesClient,
  correct: Correct,
): Promise<void> {
  const objects = new Map<string, Seen>();
  const dirty = new Set<string>();
  const touches = new Notifier();
  const touch = (name: string): void => {
    dirty.add(name);
    touches.notify();
  };
  const rules = derive(signal, [state.configuration], () =>
    (state.configuration.get().kubernetesConfig?.nodeLabelsToSynchronize ?? []).map(({ regexp }) =>
      compilePattern(regexp),
    ),
  );
  rules.subscribe(signal, () => [...objects.keys()].forEach(touch));
  state.feed.subscribe(signal, "", (nodeId) => touch(names.nameOf(nodeId)));

  const correctSpec = async (name: string, { node, settings }: StoredNodeRecord, isTainted: boolean): Promise<void> => {
    const common = state.configuration.get();
    const taints = taintsIn(
      kubernetesSettings.read({ ...common, settings: { ...common.settings, ...settings } }).taints,
    );
    const [network, prefix] = [clusterNetworkOf(common), members.prefixOf(node.id)];
    const prefixes = network.hasOwnCni && prefix ? [prefix, prefixV6Of(network, prefix) ?? []].flat() : [];
    if (taints.length + prefixes.length === 0 && !isTainted) return;
    const patch = specPatch(await api.get<NodeWithSpec>(signal, nodePath(name)), taints, prefixes);
    if (patch) await api.merge(signal, nodePath(name), patch);
  };
  const correctOne = async (name: string): Promise<unknown> => {
    const [object, record] = [objects.get(name), names.workerNamed(name)];
    if (!object) return;
    const { uid } = object;
    if (!record) {
      await state.confirm();
      return api.delete(signal, nodePath(name), { preconditions: { uid } });
    }
    const labels = wantedLabels(record.node, rules.get());
    // With the UID, an object that has just been deleted is not made again.
    if (!isDeepStrictEqual(labels, object.labels))
      await api.apply(signal, nodePath(name), { apiVersion: "v1", kind: "Node", metadata: { name, uid, labels } });
    return correctSpec(name, record, object.isTainted);
  };
  const isListed = new Value(false);
  const following = async (): Promise<void> => {
    for await (const { metadata, deleted } of api.follow(signal, "/api/v1/nodes", () => isListed.set(true))) {
      const { name, uid, labels = {}, annotations = {} } = metadata;
      const isOurs = isNodeId(name) || NODE_ID_LABEL in labels || names.workerNamed(name) !== undefined;
      if (deleted || !isOurs) objects.delete(name);
      else objects.set(name, { uid, labels: appliedLabels(metadata), isTainted: TAINTS_ANNOTATION in annotations });
      touch(metadata.name);
    }
  };
  /** An object that is refused stays dirty, and does not hold up the others. */
  const correctAll = async (): Promise<string | undefined> => {
    let fault: string | undefined;
    for (const name of [...dirty]) {
      dirty.delete(name);
      try {
        await correctOne(name).catch(ignoring(404, 409));
      } catch (error) {
        if (!(error instanceof StatusError)) throw error;
        dirty.add(name);
        fault ??= `${names.workerNamed(name)?.node.hostname || name}: ${error.message}`;
      }
    }
    return fault;
  };
  const correcting = async (): Promise<void> => {
    await until(signal, isListed, Boolean);
    for (;;) {
      const seen = touches.get();
      await correct(correctAll);
      if (touches.get() === seen) await nextChange(signal, [touches], dirty.size > 0 ? CORRECTION_RETRY_MS : undefined);
    }
  };
  await Promise.race([following(), correcting()]);
}

/** Keeps the labels and taints of Node objects current, and deletes those of nodes that lost the worker role while no API server ran. */
export function keepNodeObjects(
  scope: Scope,
  sources: NodeSources,
  leadership: Pick<Leadership, "api" | "hasApiServer">,
): Promise<never> {
  return keepInStep(scope, leadership, "Kubernetes' Node objects and their labels", (signal, correct) =>
    followAndCorrect(signal, sources, leadership.api, correct),
  );
}
