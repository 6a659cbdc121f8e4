import { linked, type Scope } from "cairn-os/plugin";
import type { PrivilegedNode } from "cairn-os/plugin/control-plane";
import { filter } from "cairn-os/plugin/files";
import { keyPairFromSeed } from "cairn-os/plugin/pki";
import { Code, RpcError } from "cairn-os/plugin/rpc";
import { withDefaults } from "cairn-os/plugin/settings";
import type { Bytes } from "../backup-format/api.ts";
import type { Consensus } from "../consensus/api.ts";
import type { Curator } from "../curator/api.ts";

export interface BackupNeeds {
  readonly scope: Scope;
  readonly node: PrivilegedNode;
  readonly consensus: Consensus;
  readonly curator: Curator;
}

/** A backup of this member's copy of the state. Unless `allowStale` is set, the copy is first brought up to date. */
export async function* takeBackup(
  signal: AbortSignal,
  { scope, node, consensus, curator }: BackupNeeds,
  { time, allowStale }: { time: Date; allowStale: boolean },
): Bytes {
  const { inBatches, loadAgeKeys, ownerProof, writeArchive } = await import("../backup-format/api.ts");
  const { ageRecipient } = await loadAgeKeys();
  // Any transaction that reads waits until this member has applied every write that was acknowledged before it.
  if (!allowStale) await consensus.store("upkeep").transact([], [{ list: "backup" }]);
  const cluster = await curator.localCluster();
  if (!cluster) throw new RpcError(Code.UNAVAILABLE, "this member does not have the cluster's state yet");
  const { caCertificate, caKey, ownerPublicKey, claimSecret, epoch } = cluster;
  const proof = ownerProof(claimSecret, caCertificate);
  const { tpmMode, storageSecurityPolicy } = withDefaults(cluster.configuration);
  const manifest = {
    time,
    nodeId: node.id,
    epoch,
    caCertificate,
    ownerPublicKey,
    proof,
    tpmMode,
    storageSecurityPolicy,
  };
  // A snapshot that is left unread would keep the member from defragmenting.
  const reading = linked(signal);
  try {
    const { bytes: snapshotBytes, chunks } = await consensus.snapshot(reading.signal);
    const archive = writeArchive({ ...manifest, snapshotBytes }, chunks, keyPairFromSeed(caKey));
    yield* inBatches(filter(scope, "age", [`--recipient=${ageRecipient(ownerPublicKey)}`], archive));
  } finally {
    reading.abort();
  }
}
