// Moves a volume to another node. Until the record holds the new PersistentVolume, the source is the volume, and a
// failure gives the move up. From then on the target is, and the source is deleted last.
import { linked, poll, repeat, retry } from "cairn-os/plugin";
import { NodeVolumesRpc, type VolumeMove, type VolumeRecord } from "cairn-os/plugin/messages";
import { Code, failedWith, RpcError } from "cairn-os/plugin/rpc";
import { messageOf } from "cairn-os/plugin/text";
import {
  describeRemaining,
  evictPods,
  ignoring,
  type KubernetesClient,
  type Pod,
  podPath,
  podsOn,
} from "../../kubernetes-client/api.ts";
import {
  addVolume,
  claimPath,
  FINALIZER,
  getVolume,
  handleOf,
  type PersistentVolume,
  placement,
  removeVolume,
  SELECTED_NODE,
} from "./objects.ts";
import type { VolumeStep } from "./plan.ts";
import { abandonedTarget, DELETING, editIfUnchanged } from "./records.ts";
import { CALL_MS, type StepContext, tell } from "./step-context.ts";
import { hasWorkerRole } from "./workers.ts";

const EVICTION_MS = 5 * 60_000;
const LOOK_AGAIN_MS = 500;
const ATTEMPTS = 3;
const RETRY_MS = 3000;

type Moving = VolumeStep & { readonly move: VolumeMove };
type PodWithVolumes = Pod & { spec: { volumes?: { persistentVolumeClaim?: { claimName: string } }[] } };

const givenUp = (why: string): RpcError => new RpcError(Code.FAILED_PRECONDITION, why);

/** The pods on a volume's node that name its claim and have not ended. */
export async function podsUsing(signal: AbortSignal, api: KubernetesClient, { nodeId, claim }: VolumeRecord) {
  const uses = ({ metadata, spec, status }: PodWithVolumes): boolean =>
    !["Succeeded", "Failed"].includes(status.phase ?? "") &&
    !!spec.volumes?.some((each) => `${metadata.namespace}/${each.persistentVolumeClaim?.claimName}` === claim);
  return (await podsOn(signal, api, nodeId)).filter(uses);
}

/** Evicts the pods that have the volume. Those that replace them cannot get it, because it is held. */
async function vacate({ signal, api, workers, progress }: StepContext, { id, record, move }: Moving): Promise<void> {
  const deadline = performance.now() + EVICTION_MS;
  const request = { id, readerNodeId: move.targetNodeId };
  await poll(signal, LOOK_AGAIN_MS, async () => {
    const { inUse, mountPoints } = await workers.call(record.nodeId, (to) =>
      to.unary(NodeVolumesRpc.holdCopy, request, { signal, timeoutMs: CALL_MS }),
    );
    if (!inUse) return true;
    const has = ({ metadata }: Pod): boolean => mountPoints.some((point) => point.includes(`/${metadata.uid}`));
    const remaining = await evictPods(signal, api, (await podsUsing(signal, api, record)).filter(has));
    const awaited = describeRemaining(remaining) ?? "the volume to be closed";
    if (performance.now() > deadline) throw givenUp(`it waited ${EVICTION_MS / 60_000} minutes for ${awaited}`);
    progress.detail = `waits for ${awaited}`;
    return false;
  });
}

async function fetchCopy(context: StepContext, { id, record, move }: Moving): Promise<void> {
  const { workers, progress } = context;
  const sourceAddress = workers.peerOf(record.nodeId).address;
  const request = { id: move.targetId, sourceId: id, sourceNodeId: record.nodeId, sourceAddress };
  const fetching = linked(context.signal);
  const { signal } = fetching;
  // A node that loses power closes no connection, but its heartbeats stop.
  const watching = repeat(signal, LOOK_AGAIN_MS, () =>
    [record.nodeId, move.targetNodeId].map((each) => workers.peerOf(each)),
  );
  const copying = async (): Promise<void> => {
    const told = workers.stream(move.targetNodeId, (to) => to.stream(NodeVolumesRpc.fetchCopy, request, { signal }));
    for await (const { copiedBytes } of told) progress.copiedBytes = copiedBytes;
  };
  progress.detail = "copies its data";
  await Promise.race([copying(), watching]).finally(() => fetching.abort());
}

/** Makes a whole copy on the target, and returns the PersistentVolume for it. */
async function copy(context: StepContext, step: Moving): Promise<PersistentVolume> {
  const { signal, api, workers } = context;
  const { id, record, move } = step;
  const options = { signal, timeoutMs: CALL_MS };
  // An export keeps the volume open, so the pods go on until it has ended.
  const [source] = await poll(signal, LOOK_AGAIN_MS, async () => {
    const copies = await workers.copiesOn(signal, record.nodeId, id);
    context.progress.detail = copies[0]?.beingExported ? "waits for an export or a backup to end" : "";
    return !copies[0]?.beingExported && copies;
  });
  if (!source || source.fault)
    throw givenUp(source?.fault ?? `${workers.nameOf(record.nodeId)} does not have the volume`);
  const { pool, block, sizeBytes } = source;
  // The space is taken first, so that no pod is stopped for a move that cannot be made.
  const request = { id: move.targetId, claim: record.claim, pool, block, sizeBytes, incoming: true };
  await workers.call(move.targetNodeId, (to) => to.unary(NodeVolumesRpc.createCopy, request, options));
  await vacate(context, step);
  await fetchCopy(context, step);
  const volume = await getVolume(signal, api, record.name);
  if (!volume || handleOf(volume) !== id || volume.metadata.deletionTimestamp)
    throw givenUp("its PersistentVolume was deleted");
  const { name, labels, annotations } = volume.metadata;
  return {
    metadata: { name, ...(labels && { labels }), ...(annotations && { annotations }), finalizers: [FINALIZER] },
    spec: { ...volume.spec, ...placement(move.targetId, move.targetNodeId, block) },
  };
}

async function decide(context: StepContext, step: Moving): Promise<Partial<VolumeMove>> {
  let failures = 0;
  const onFailure = (error: unknown): void => {
    const isFinal = failedWith(error, Code.FAILED_PRECONDITION, Code.RESOURCE_EXHAUSTED, Code.INVALID_ARGUMENT);
    if (isFinal || ++failures === ATTEMPTS) throw error;
  };
  try {
    return {
      persistentVolume: JSON.stringify(await retry(context.signal, RETRY_MS, () => copy(context, step), onFailure)),
    };
  } catch (error) {
    context.signal.throwIfAborted();
    return { failure: messageOf(error) };
  }
}

async function undo(context: StepContext, { id, record, move, claim }: Moving): Promise<void> {
  const { signal, leader, workers } = context;
  await workers
    .call(record.nodeId, (to) => to.unary(NodeVolumesRpc.releaseCopy, { id }, { signal, timeoutMs: CALL_MS }))
    .catch((error) => failedWith(error, Code.NOT_FOUND) || Promise.reject(error));
  const moveFailure = `the move to ${workers.nameOf(move.targetNodeId)} was given up: ${move.failure}`;
  await editIfUnchanged(leader.store, id, record, {
    [id]: { ...record, move: undefined, moveFailure },
    ...abandonedTarget(record),
  });
  await tell(context, claim, { type: "Warning", reason: "MoveFailed", message: moveFailure });
}

/** A PersistentVolume's node cannot be changed, so the object is replaced under the same name. */
async function finish(context: StepContext, { id, record, move, claim }: Moving): Promise<void> {
  const { signal, api, leader, workers, progress } = context;
  const { targetId, targetNodeId: nodeId } = move;
  progress.detail = "hands the volume over";
  if (handleOf(await getVolume(signal, api, record.name)) === id) {
    if (!hasWorkerRole(workers.find(nodeId))) {
      return editIfUnchanged(leader.store, id, record, {
        [id]: { ...record, move: { ...move, failure: "it is no longer a worker" } },
      });
    }
    await workers.call(nodeId, (to) =>
      to.unary(NodeVolumesRpc.releaseCopy, { id: targetId }, { signal, timeoutMs: CALL_MS }),
    );
    await removeVolume(signal, api, record.name, id);
  }
  await addVolume(signal, api, JSON.parse(move.persistentVolume));
  // This also has Kubernetes look at the claim again, which it has meanwhile taken for lost.
  await api
    .merge(signal, claimPath(record.claim), {
      metadata: { annotations: { [SELECTED_NODE]: context.names.nameOf(nodeId) } },
    })
    .catch(ignoring(404));
  for (const pod of await podsUsing(signal, api, record)) {
    await api
      .delete(signal, podPath(pod), { preconditions: { uid: pod.metadata.uid }, gracePeriodSeconds: 0 })
      .catch(ignoring(409));
  }
  await editIfUnchanged(leader.store, id, record, {
    [targetId]: { ...record, nodeId, move: undefined, moveFailure: "" },
    [id]: { state: DELETING, nodeId: record.nodeId, claim: record.claim },
  });
  const message = `moved from ${workers.nameOf(record.nodeId)} to ${workers.nameOf(nodeId)}`;
  await tell(context, claim, { type: "Normal", reason: "Moved", message });
}

export async function advanceMove(context: StepContext, step: VolumeStep): Promise<void> {
  const { id, record } = step;
  const { move } = record;
  if (!move) return;
  if (move.failure) return undo(context, { ...step, move });
  if (move.persistentVolume) return finish(context, { ...step, move });
  const outcome = await decide(context, { ...step, move });
  await editIfUnchanged(context.leader.store, id, record, { [id]: { ...record, move: { ...move, ...outcome } } });
}
