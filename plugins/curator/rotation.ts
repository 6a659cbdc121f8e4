// Replaces the cluster's CA and its owner key. Both travel to the nodes in the access list.
import { randomBytes } from "node:crypto";
import type { KeyRotation, RotationContext, RotationStep, StepProof } from "cairn-os/plugin";
import type { ClusterRecord } from "cairn-os/plugin/messages";
import {
  CA_KEY,
  createAuthority,
  fingerprint,
  generateKeyPair,
  KEY_BYTES,
  lineageAfter,
  OWNER_KEY,
} from "cairn-os/plugin/pki";
import { entryOf, sameBytes } from "cairn-os/plugin/rpc";
import { type ClusterState, CURATOR, termOf, withAccess } from "./api.ts";

type Edit = (state: ClusterState, context: RotationContext) => Promise<ClusterRecord | false> | ClusterRecord | false;

/** A step that every node must store. `edit` returns false if it has been made already. */
function step(name: string, key: string, edit: Edit): RotationStep {
  return {
    name,
    involves: () => true,
    async apply(context): Promise<StepProof> {
      const { state } = termOf(context);
      await state.change(CURATOR, async () => {
        const cluster = await edit(state, context);
        return cluster ? { cluster } : undefined;
      });
      const { revision } = state.access.get();
      const digest = fingerprint(key === CA_KEY ? state.cluster.caCertificate : state.cluster.ownerPublicKey);
      return ({ report }) => !!report && report.accessRevision >= revision && entryOf(report.keys, key) === digest;
    },
  };
}

const acceptCa: Edit = async ({ cluster, authority }, { caExpires: expires }) => {
  if (cluster.nextCaKey.length > 0) return false;
  const keys = generateKeyPair();
  const next = await createAuthority("Cairn cluster", keys, { expires, uri: lineageAfter(authority, keys.publicKey) });
  const changed = withAccess(cluster, (access) => {
    access.caCertificates = [cluster.caCertificate, next.certificate];
    // Whoever has the old CA's key could otherwise sign a certificate in the owner's name.
    access.ownerPublicKeys = [cluster.ownerPublicKey];
  });
  return Object.assign(changed, { nextCaKey: keys.seed });
};

/** Whoever knew the old CA's key knew that of the tickets too. */
const issueFromCa: Edit = ({ cluster }) => {
  if (cluster.nextCaKey.length === 0) return false;
  const changed = withAccess(cluster, (access) => access.caCertificates.reverse());
  return Object.assign(changed, {
    caCertificate: changed.access?.caCertificates[0],
    caKey: cluster.nextCaKey,
    nextCaKey: new Uint8Array(),
    ticketKey: randomBytes(KEY_BYTES),
  });
};

const dropOthers =
  (list: "caCertificates" | "ownerPublicKeys"): Edit =>
  ({ cluster, access }) =>
    access.get()[list].length > 1 && withAccess(cluster, (changed) => changed[list].splice(1));

const adoptOwner: Edit = ({ cluster }, { owner: { publicKey, claimSecret } }) => {
  if (sameBytes(cluster.ownerPublicKey, publicKey)) return false;
  const changed = withAccess(cluster, (access) => {
    access.ownerPublicKeys = [publicKey, cluster.ownerPublicKey];
  });
  return Object.assign(changed, { ownerPublicKey: publicKey, claimSecret });
};

export const caRotation: KeyRotation = {
  steps: [
    step("accepting the new CA", CA_KEY, acceptCa),
    step("renewing the nodes' certificates", CA_KEY, issueFromCa),
    step("dropping the old CA", CA_KEY, dropOthers("caCertificates")),
  ],
  certificate: async (context) => termOf(context).state.authority.certificate,
};

export const ownerRotation: KeyRotation = {
  steps: [
    step("replacing the disks' recovery keys", OWNER_KEY, adoptOwner),
    step("dropping the old key", OWNER_KEY, dropOthers("ownerPublicKeys")),
  ],
};
