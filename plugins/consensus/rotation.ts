// The leader's part in a rotation of the peers' CA. peer-trust.ts has the members' part.
import { X509Certificate } from "node:crypto";
import type { KeyRotation, Node, RotationContext, RotationStep } from "cairn-os/plugin";
import { ConsensusRole, type PeerAuthority, RolePhase } from "cairn-os/plugin/messages";
import { createAuthority, generateKeyPair, issue, keyPairFromSeed, revocationList } from "cairn-os/plugin/pki";
import { entryOf } from "cairn-os/plugin/rpc";
import { CONSENSUS_ROLE, Consensus, PEER_CA_KEY } from "./api.ts";
import { AUTHORITY_KEY, decodeAuthority, PURPOSE, trustDigest, trustFor, updateAuthority } from "./peer-authority.ts";

/** Returns false if the change has been made already. */
type Edit = (record: PeerAuthority, context: RotationContext) => Promise<boolean> | boolean;

const roleOf = ({ roles }: Node) => entryOf(roles, CONSENSUS_ROLE);

function step(name: string, edit: Edit): RotationStep {
  return {
    name,
    involves: (node) => roleOf(node) !== undefined,
    async apply(context) {
      const members = context.nodes().filter(roleOf);
      const joining = members.find((node) => roleOf(node)?.phase !== RolePhase.ROLE_PHASE_ACTIVE);
      if (joining) throw new Error(`${joining.hostname} is still joining etcd`);
      const record = await updateAuthority(context.use(Consensus).store("pki"), async (stored) => {
        if (!(await edit(stored, context))) return false;
        stored.generation++;
        await context.fence();
        return true;
      });
      for (const node of members) {
        const role = Object.assign(
          ConsensusRole.decode(roleOf(node)?.data ?? new Uint8Array()),
          trustFor(record, node.id),
        );
        await context.publish(node.id, CONSENSUS_ROLE, ConsensusRole.encode(role));
      }
      return ({ report }) => entryOf(report?.keys ?? {}, PEER_CA_KEY) === trustDigest(record);
    },
  };
}

const accept: Edit = async (record, { caExpires: expires }) => {
  if (record.nextCaKey.length > 0) return false;
  const { keys, certificate } = await createAuthority(PURPOSE, generateKeyPair(), { expires });
  Object.assign(record, { nextCaKey: keys.seed, otherCaCertificate: certificate });
  return true;
};

/** The certificates do not expire, because a member may be away for long. Each member replaces its own at once. */
const issueFromNext: Edit = async (record) => {
  if (record.nextCaKey.length === 0) return false;
  const next = { keys: keyPairFromSeed(record.nextCaKey), certificate: record.otherCaCertificate };
  for (const [id, issued] of Object.entries(record.issued)) {
    const { publicKey, serialNumber: serial } = new X509Certificate(issued.certificate);
    issued.certificate = await issue(next, publicKey, { commonName: id, dnsNames: [id], serial });
  }
  Object.assign(record, {
    caCertificate: next.certificate,
    caKey: next.keys.seed,
    otherCaCertificate: record.caCertificate,
    nextCaKey: new Uint8Array(),
    crl: await revocationList(next, record.revoked),
  });
  return true;
};

const drop: Edit = (record) => {
  if (record.otherCaCertificate.length === 0) return false;
  record.otherCaCertificate = new Uint8Array();
  return true;
};

export const peerCaRotation: KeyRotation = {
  steps: [
    step("accepting the new CA", accept),
    step("renewing the members' certificates", issueFromNext),
    step("dropping the old CA", drop),
  ],
  async certificate({ use }) {
    const entry = await use(Consensus).store("pki").get(AUTHORITY_KEY);
    return entry && decodeAuthority(entry.value).caCertificate;
  },
};
