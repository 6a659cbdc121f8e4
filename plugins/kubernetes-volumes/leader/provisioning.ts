// The steps that make, grow and delete a volume. Each can be cut off and repeated.
import { randomUUID } from "node:crypto";
import { NodeVolumesRpc } from "cairn-os/plugin/messages";
import { Code, failedWith } from "cairn-os/plugin/rpc";
import { formatSize, messageOf } from "cairn-os/plugin/text";
import { ignoring } from "../../kubernetes-client/api.ts";
import { DRIVER } from "../names.ts";
import { bestNode, demandOf, refusalOf, sizeOf } from "./claims.ts";
import {
  addVolume,
  type Claim,
  claimPath,
  FINALIZER,
  getClaim,
  getClass,
  getVolume,
  handleOf,
  nameOfClaim,
  type PersistentVolume,
  placement,
  quantityOf,
  removeVolume,
  SELECTED_NODE,
  type StorageClass,
  volumePath,
} from "./objects.ts";
import { type ClaimStep, reclaimOf, type VolumeStep } from "./plan.ts";
import { ABANDONED, CREATING, DELETING, editIfUnchanged, editRecords, isDoomed, READY } from "./records.ts";
import { CALL_MS, type StepContext, tell } from "./step-context.ts";
import { hasWorkerRole, isMember, takesVolumes } from "./workers.ts";

/** The scheduler then chooses a node again. */
function dropSelection({ signal, api }: StepContext, { metadata }: Claim): Promise<unknown> {
  const patch = { metadata: { uid: metadata.uid, annotations: { [SELECTED_NODE]: null } } };
  return api.merge(signal, claimPath(nameOfClaim(metadata)), patch).catch(ignoring(404, 409));
}

/** Chooses the node for a claim's volume, or throws what keeps the claim waiting. */
export async function place(context: StepContext, { id: claimUid, claim, storageClass }: ClaimStep): Promise<void> {
  const { leader, workers } = context;
  const refusal = leader.settings.get().enabled ? refusalOf(claim, storageClass) : "volumes.enabled is false";
  if (refusal) throw new Error(refusal);
  const selected = claim.metadata.annotations?.[SELECTED_NODE];
  let nodeId = selected && (context.names.workerNamed(selected) ?? selected);
  if (nodeId === undefined) {
    const candidates = workers.all().filter(takesVolumes);
    const best = bestNode(demandOf(claim, storageClass), workers.pools(candidates));
    // Workers report within moments of a term's start.
    if ("why" in best && candidates.length > 0 && workers.pools(candidates).length === 0) return;
    if ("why" in best) throw new Error(best.why);
    if (storageClass.volumeBindingMode === "WaitForFirstConsumer") return;
    nodeId = best.nodeId;
  } else if (!takesVolumes(workers.find(nodeId))) {
    await dropSelection(context, claim);
    throw new Error(`${workers.nameOf(nodeId)} is down, or is not a worker`);
  }
  const record = { state: CREATING, nodeId, name: `pvc-${claimUid}`, claim: nameOfClaim(claim.metadata), claimUid };
  await editRecords(leader.store, (records) =>
    [...records.values()].some((each) => each.claimUid === claimUid && !isDoomed(each))
      ? undefined
      : { [randomUUID()]: record },
  );
}

function volumeFor({ id, record }: VolumeStep, claim: Claim, storageClass: StorageClass): PersistentVolume {
  const { block, sizeBytes } = demandOf(claim, storageClass);
  const { namespace = "", name } = claim.metadata;
  const { accessModes, storageClassName, volumeMode } = claim.spec;
  const spec = {
    ...placement(id, record.nodeId, block),
    ...{ accessModes, storageClassName, volumeMode, mountOptions: storageClass.mountOptions },
    capacity: { storage: quantityOf(sizeBytes) },
    claimRef: { apiVersion: "v1", kind: "PersistentVolumeClaim", namespace, name, uid: record.claimUid },
    persistentVolumeReclaimPolicy: storageClass.reclaimPolicy ?? "Delete",
  };
  const annotations = { "pv.kubernetes.io/provisioned-by": DRIVER };
  return { metadata: { name: record.name, annotations, finalizers: [FINALIZER] }, spec };
}

export async function create(context: StepContext, step: VolumeStep): Promise<void> {
  const { signal, api, leader, workers } = context;
  const { id, record } = step;
  const become = (state: typeof record.state) =>
    editIfUnchanged(leader.store, id, record, { [id]: { ...record, state } });
  // Once the object exists, pods may have written to the volume.
  if (handleOf(await getVolume(signal, api, record.name)) === id) return become(READY);
  const claim = await getClaim(signal, api, record.claim);
  const isWanted = claim?.metadata.uid === record.claimUid && (claim.spec.volumeName ?? record.name) === record.name;
  if (!isWanted) return become(DELETING);
  if (record.state !== CREATING) return;
  const storageClass = await getClass(signal, api, claim);
  if (!storageClass) throw new Error(`the StorageClass ${claim.spec.storageClassName} has been deleted`);
  const request = { id, claim: record.claim, ...demandOf(claim, storageClass) };
  const node = workers.nameOf(record.nodeId);
  try {
    await workers.call(record.nodeId, (to) =>
      to.unary(NodeVolumesRpc.createCopy, request, { signal, timeoutMs: CALL_MS }),
    );
  } catch (error) {
    if (!failedWith(error, Code.RESOURCE_EXHAUSTED, Code.FAILED_PRECONDITION)) throw error;
    await tell(context, claim, {
      type: "Warning",
      reason: "ProvisioningFailed",
      message: `${node}: ${messageOf(error)}`,
    });
    await dropSelection(context, claim);
    return become(DELETING);
  }
  await addVolume(signal, api, volumeFor(step, claim, storageClass));
  await become(READY);
  const message = `made a volume of ${formatSize(request.sizeBytes)} on ${node}`;
  await tell(context, claim, { type: "Normal", reason: "ProvisioningSucceeded", message });
}

/** The kubelet grows the file system once the claim's status and then the volume's capacity say so. */
export async function grow(context: StepContext, { id, record, claim }: VolumeStep): Promise<void> {
  const { signal, api, workers } = context;
  if (!claim) return;
  const sizeBytes = sizeOf(claim);
  const options = { signal, timeoutMs: CALL_MS };
  await workers.call(record.nodeId, (to) => to.unary(NodeVolumesRpc.growCopy, { id, sizeBytes }, options));
  const storage = quantityOf(sizeBytes);
  const status = { allocatedResources: { storage }, allocatedResourceStatuses: { storage: "NodeResizePending" } };
  await api.merge(signal, `${claimPath(record.claim)}/status`, { status });
  await api.merge(signal, volumePath(record.name), { spec: { capacity: { storage } } });
  const message = `reserved ${formatSize(sizeBytes)}; the volume grows as soon as a pod has it`;
  await tell(context, claim, { type: "Normal", reason: "Resizing", message });
}

export async function reclaim({ signal, api, leader }: StepContext, { id, record, volume: seen }: VolumeStep) {
  const volume = seen && (await getVolume(signal, api, seen.metadata.name));
  if (!volume || handleOf(volume) !== id) return;
  const { name, resourceVersion, finalizers = [] } = volume.metadata;
  if (reclaimOf(volume) === "data") {
    await editIfUnchanged(leader.store, id, record, { [id]: { ...record, name, state: DELETING } });
  } else if (reclaimOf(volume) === "object") {
    const metadata = { resourceVersion, finalizers: finalizers.filter((each) => each !== FINALIZER) };
    await api.merge(signal, volumePath(name), { metadata }).catch(ignoring(404, 409));
  }
}

export async function follow({ leader }: StepContext, { id, record, volume }: VolumeStep): Promise<void> {
  const claimRef = volume?.spec.claimRef;
  if (!claimRef) return;
  const names = { name: volume.metadata.name, claim: nameOfClaim(claimRef), claimUid: claimRef.uid };
  await editIfUnchanged(leader.store, id, record, { [id]: { ...record, ...names } });
}

/** The object goes first, so that no pod is given a volume whose data is gone. */
export async function remove(context: StepContext, { id, record, claim, volume }: VolumeStep): Promise<void> {
  const { signal, api, leader, workers } = context;
  if (record.name) await removeVolume(signal, api, record.name, id);
  if (volume) {
    const message = 'its volume was deleted; delete the claim, or give it a new one with "cairnctl volume import"';
    if (claim && !claim.metadata.deletionTimestamp)
      await tell(context, claim, { type: "Warning", reason: "VolumeDeleted", message });
  }
  const node = workers.find(record.nodeId);
  if (isMember(node)) {
    const name = workers.nameOf(node.id);
    if (!hasWorkerRole(node)) throw new Error(`its data stays until ${name} is a worker again, or is reset`);
    const request = { id, onlyIfIncoming: record.state === ABANDONED };
    await workers.call(record.nodeId, (to) =>
      to.unary(NodeVolumesRpc.deleteCopy, request, { signal, timeoutMs: CALL_MS }),
    );
  }
  await editRecords(leader.store, () => ({ [id]: null }));
}
