import { X509Certificate } from "node:crypto";
import { decodeVersioned } from "cairn-os/plugin/files";
import { ConsensusRole, PeerAuthority } from "cairn-os/plugin/messages";
import {
  type Authority,
  createAuthority,
  fingerprint,
  issue,
  type KeyPair,
  keyPairFromSeed,
  nodeIdFor,
  revocationList,
} from "cairn-os/plugin/pki";
import { entryOf, type Init } from "cairn-os/plugin/rpc";
import type { Store } from "./api.ts";

export const AUTHORITY_KEY = "peer-authority";
export const PURPOSE = "Cairn etcd peers";
const FORMAT_VERSION = 1;
/** The incarnation of a cluster's first member, which exists before etcd has an ID to give it. */
export const FOUNDER = "founder";
/**
 * The CRL is capped, because the X.509 library fails on a much longer one. etcd also refuses a former member by its
 * member ID.
 */
const MAX_REVOKED = 1000;

/** A member's first certificate only has to last until it has joined. From then on it renews its own. */
const JOINING_MS = 86_400_000;

export const decodeAuthority = (bytes: Uint8Array): PeerAuthority =>
  decodeVersioned(PeerAuthority, AUTHORITY_KEY, bytes, FORMAT_VERSION);

function issuePeer(authority: Authority, nodeId: string, publicKey: Uint8Array): Promise<Buffer> {
  const expires = new Date(Date.now() + JOINING_MS);
  return issue(authority, publicKey, { commonName: nodeId, dnsNames: [nodeId], expires });
}

/** A renewal keeps the serial number, so that one entry in the CRL revokes every certificate of this membership. */
export function renewedPeer(
  role: ConsensusRole,
  caKey: Uint8Array,
  publicKey: Uint8Array,
  expires: Date,
): Promise<Buffer> {
  const authority = { keys: keyPairFromSeed(caKey), certificate: role.caCertificate };
  const nodeId = nodeIdFor(publicKey);
  const serial = new X509Certificate(role.peerCertificate).serialNumber;
  return issue(authority, publicKey, { commonName: nodeId, dnsNames: [nodeId], expires, serial });
}

export async function foundingRole(caKeys: KeyPair, nodeId: string, publicKey: Uint8Array): Promise<ConsensusRole> {
  const authority = await createAuthority(PURPOSE, caKeys);
  return ConsensusRole.create({
    incarnation: FOUNDER,
    caCertificate: authority.certificate,
    peerCertificate: await issuePeer(authority, nodeId, publicKey),
    initialCrl: await revocationList(authority, []),
    peers: [nodeId],
  });
}

/** Stores the CA of etcd's peers, replacing that of an earlier epoch. */
export async function storeAuthority(
  pki: Store,
  nodeId: string,
  role: ConsensusRole,
  caKey: Uint8Array,
): Promise<void> {
  const value = PeerAuthority.encode({
    formatVersion: FORMAT_VERSION,
    caKey,
    caCertificate: role.caCertificate,
    crl: role.initialCrl,
    epoch: role.epoch,
    issued: { [nodeId]: { incarnation: role.incarnation, certificate: role.peerCertificate } },
  });
  await pki.transact([], [{ put: AUTHORITY_KEY, value }]);
}

/**
 * Applies `change` to the stored authority, and repeats it if another writer came between. `change` returns false if
 * there is nothing to store.
 */
export async function updateAuthority(
  pki: Store,
  change: (record: PeerAuthority, authority: Authority) => Promise<boolean>,
): Promise<PeerAuthority> {
  for (;;) {
    const entry = await pki.get(AUTHORITY_KEY);
    if (!entry) throw new Error("etcd has lost the CA of its peers");
    const record = decodeAuthority(entry.value);
    const authority = { keys: keyPairFromSeed(record.caKey), certificate: record.caCertificate };
    if (!(await change(record, authority))) return record;
    const { succeeded } = await pki.transact([entry], [{ put: AUTHORITY_KEY, value: PeerAuthority.encode(record) }]);
    if (succeeded) return record;
  }
}

async function revokeIn(record: PeerAuthority, authority: Authority, nodeId: string): Promise<boolean> {
  const issued = entryOf(record.issued, nodeId);
  if (!issued) return false;
  delete record.issued[nodeId];
  record.revoked = [...record.revoked, new X509Certificate(issued.certificate).serialNumber].slice(-MAX_REVOKED);
  record.crl = await revocationList(authority, record.revoked);
  return true;
}

export async function revokePeer(pki: Store, nodeId: string): Promise<void> {
  await updateAuthority(pki, (record, authority) => revokeIn(record, authority, nodeId));
}

/** What a node needs in order to join as this incarnation. A certificate from an earlier one is revoked. */
export async function certifyPeer(
  pki: Store,
  { id, publicKey }: { id: string; publicKey: Uint8Array },
  incarnation: string,
): Promise<Init<ConsensusRole>> {
  const stored = await updateAuthority(pki, async (record, authority) => {
    if (entryOf(record.issued, id)?.incarnation === incarnation) return false;
    await revokeIn(record, authority, id);
    record.issued[id] = { incarnation, certificate: await issuePeer(authority, id, publicKey) };
    return true;
  });
  return { incarnation, initialCrl: stored.crl, ...trustFor(stored, id) };
}

/** The part of a member's role that a rotation changes. */
export function trustFor(record: PeerAuthority, nodeId: string): Init<ConsensusRole> {
  const { caCertificate, otherCaCertificate, generation, epoch, issued } = record;
  return {
    caCertificate,
    otherCaCertificate,
    generation,
    epoch,
    peerCertificate: entryOf(issued, nodeId)?.certificate,
  };
}

type Trust = Pick<ConsensusRole, "caCertificate" | "otherCaCertificate">;

/** The CA that issues, and then any other. */
export const peerCas = ({ caCertificate, otherCaCertificate }: Trust): Uint8Array[] =>
  [caCertificate, otherCaCertificate].filter(({ length }) => length > 0);

/** What a member reports once it uses these CAs. */
export const trustDigest = (trust: Trust): string => peerCas(trust).map(fingerprint).join();
