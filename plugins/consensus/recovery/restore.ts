import { open } from "node:fs/promises";
import { Mutex, type Scope, until, Value } from "cairn-os/plugin";
import { nextEpoch, type PrivilegedNode, protectionFault } from "cairn-os/plugin/control-plane";
import { type BootstrapParameters, RecoveryRpc, type RestoreClusterRequest } from "cairn-os/plugin/messages";
import { claimProof } from "cairn-os/plugin/pki";
import { Code, RpcError, refuseFaults, sameBytes, toMillis } from "cairn-os/plugin/rpc";
import { BadBackupError, type Bytes, type Manifest, readArchive } from "../../backup-format/api.ts";
import type { MemberState } from "../member-state.ts";
import { FOUNDER } from "../peer-authority.ts";
import { reseed } from "./reseeding.ts";

const { identifyBlankNode, restoreCluster } = RecoveryRpc;
const RestoreRpc = { identifyBlankNode, restoreCluster };

async function receive(archive: Bytes, path: string): Promise<Manifest> {
  const file = await open(path, "w", 0o600);
  try {
    return await readArchive(archive, (chunk) => file.appendFile(chunk));
  } catch (error) {
    throw error instanceof BadBackupError ? new RpcError(Code.INVALID_ARGUMENT, `the backup ${error.message}`) : error;
  } finally {
    await file.close();
  }
}

/** Resolves once the owner has sent a backup and the member's state is made from it. */
export async function awaitRestore(
  parent: Scope,
  node: PrivilegedNode,
  state: MemberState,
  { ownerPublicKey, claimSecret }: BootstrapParameters,
): Promise<void> {
  const restored = new Value(false);
  const restoring = new Mutex();

  const restore = async (requests: AsyncIterable<RestoreClusterRequest>): Promise<{ epoch: number }> => {
    if (await state.isStored()) throw new RpcError(Code.FAILED_PRECONDITION, "this node has already been restored");
    let [nowMs, backupOwner] = [0, ownerPublicKey];
    async function* archive(): Bytes {
      for await (const { data, time, formerOwnerPublicKey } of requests) {
        if (formerOwnerPublicKey.length > 0) backupOwner = formerOwnerPublicKey;
        if (time) nowMs = toMillis(time);
        yield data;
      }
    }
    try {
      const manifest = await receive(archive(), state.incoming);
      if (!sameBytes(manifest.ownerPublicKey, backupOwner)) {
        refuseFaults(["the backup is of a cluster with another owner than this node's parameters name"]);
      }
      const unfit = protectionFault(manifest, node.status.get().storage);
      if (unfit) {
        const remedy = 'boot it again, blank, with the cluster\'s settings in "params bootstrap --restore --set"';
        throw new RpcError(Code.FAILED_PRECONDITION, `this node cannot hold the cluster: ${unfit}; ${remedy}`);
      }
      const epoch = nextEpoch(manifest.epoch, nowMs || Date.now());
      const seed = { path: state.incoming, checksummed: true, incarnation: FOUNDER, previousEpoch: manifest.epoch };
      await reseed(parent, node, state, { ...seed, epoch });
      return { epoch };
    } finally {
      await state.settle();
      restored.set(await state.isStored());
    }
  };

  node.serve(parent, RestoreRpc, {
    identifyBlankNode({ nonce }) {
      if (nonce.length < 16 || nonce.length > 64) refuseFaults([`nonce has ${nonce.length} bytes, not 16 to 64`]);
      return { proof: claimSecret.length > 0 ? claimProof(claimSecret, node.keys.publicKey, nonce) : undefined };
    },
    restoreCluster: (requests) => restoring.run(() => restore(requests)),
  });
  parent.problem("waiting for a backup: cairnctl cluster restore FILE --endpoint ADDRESS");
  await until(parent.signal, restored, (done) => done);
  parent.healthy();
}
