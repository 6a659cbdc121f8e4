import { createReadStream } from "node:fs";
import { open, stat } from "node:fs/promises";
import type { Context } from "cairn-os/plugin/commands";
import { type Owner, ownerFor, ownersIn } from "cairn-os/plugin/contexts";
import { areRelated, fingerprint } from "cairn-os/plugin/pki";
import { sameBytes } from "cairn-os/plugin/rpc";
import {
  BadBackupError,
  type Bytes,
  loadDecryption,
  type Manifest,
  ownerProof,
  readArchive,
} from "../../backup-format/api.ts";

export interface BackupTrust {
  owner?: string;
  caFingerprint?: string;
}

export interface CheckedBackup {
  readonly manifest: Manifest;
  readonly owner: Owner;
  /** Reads the backup again, decrypted. */
  archive(): Bytes;
}

async function checkBeginning(path: string): Promise<void> {
  if (!(await stat(path).catch(() => undefined))?.isFile()) throw new BadBackupError("is not a file; check the path");
  const { AGE_MAGIC } = await loadDecryption();
  const file = await open(path);
  const { buffer } = await file.read({ buffer: Buffer.alloc(AGE_MAGIC.length) }).finally(() => file.close());
  if (buffer.toString() !== AGE_MAGIC) throw new BadBackupError("is not a Cairn backup");
}

/**
 * Throws unless the backup is of the intended cluster. One owner key may own many clusters, so the claim secret counts
 * as proof only when neither a fingerprint nor a context names the cluster.
 */
function checkOrigin(manifest: Manifest, owner: Owner, required: string | undefined, context: Context | undefined) {
  const ca = fingerprint(manifest.caCertificate);
  const expected = required ?? (context && fingerprint(context.credentials.caCertificate));
  const named = ownersIn(owner).find(({ keys }) => sameBytes(manifest.ownerPublicKey, keys.publicKey));
  if (!named) throw new BadBackupError("names another owner");
  if (expected === ca) return;
  if (!required && context && areRelated(context.credentials.caCertificate, manifest.caCertificate)) return;
  if (expected !== undefined) {
    const meant = required ? "--ca-fingerprint names" : `context ${context?.name}; choose that one with --context`;
    throw new BadBackupError(`is of another cluster (CA ${ca.slice(0, 16)}...) than ${meant}`);
  }
  const proof = ownerProof(named.claimSecret ?? new Uint8Array(), manifest.caCertificate);
  if (proof.length === 0 || !sameBytes(proof, manifest.proof)) {
    throw new BadBackupError("does not show that it is of a cluster of yours; give its CA's --ca-fingerprint");
  }
}

/** Reads all of a backup, and throws unless it is whole and from the cluster that is meant. */
export async function checkBackup(path: string, trust: BackupTrust, context?: Context): Promise<CheckedBackup> {
  const owner = await ownerFor(trust.owner, context);
  const { decrypt } = await loadDecryption();
  const archive = (): Bytes => decrypt(createReadStream(path), ...ownersIn(owner).map(({ keys }) => keys));
  try {
    await checkBeginning(path);
    const manifest = await readArchive(archive());
    checkOrigin(manifest, owner, trust.caFingerprint, context);
    return { manifest, owner, archive };
  } catch (error) {
    throw error instanceof BadBackupError ? new Error(`${path} ${error.message}. Nothing was changed.`) : error;
  }
}
