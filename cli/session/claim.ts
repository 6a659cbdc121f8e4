import { randomBytes, randomUUID } from "node:crypto";
import { fromMillis, sameBytes } from "../../lib/formats/protobuf.ts";
import { type Endpoint, formatEndpoint } from "../../lib/network/endpoint.ts";
import { selfSign } from "../../lib/pki/authority.ts";
import { type Credentials, claimProof, fingerprint, isIssuedTo } from "../../lib/pki/certificates.ts";
import { isOrSucceeds } from "../../lib/pki/lineage.ts";
import { type CallOptions, Channel } from "../../lib/rpc/channel.ts";
import { peekCertificates } from "../../lib/rpc/first-contact.ts";
import { REQUEST_ID } from "../../lib/rpc/method.ts";
import { Code, failedWith } from "../../lib/rpc/status.ts";
import { ManagementRpc } from "../../proto/generated/index.ts";
import { type Owner, ownersIn } from "../contexts/owner.ts";
import { NotYet, type Patience, waitUntil } from "../output/waiting.ts";

/** The reasons, besides the claim secret, to trust a CA. Fingerprints are SHA-256 in hex. */
export interface Trust {
  /** The fingerprint from the node's console. If it is set, no other CA is trusted. */
  readonly required?: string | undefined;
  /** The CA of the context that is renewed. If it is set, only it and its successors are trusted. */
  readonly cluster?: Uint8Array | undefined;
  /** The fingerprints of the CAs that the user's contexts already hold. */
  readonly known?: readonly string[];
}

/** The credentials of an owner who has no certificate yet. */
export async function ownerCredentials({ keys }: Owner, caCertificate: Uint8Array): Promise<Credentials> {
  return { keys, certificate: await selfSign(keys, { commonName: "owner" }), caCertificate };
}

async function claimAs(owner: Owner, endpoint: Endpoint, ca: Buffer, trust: Trust, call: CallOptions) {
  const nonce = randomBytes(32);
  // A cluster whose clock is far behind has only expired certificates, until this call has told it the time.
  const channel = new Channel(endpoint, await ownerCredentials(owner, ca), undefined, { undated: true });
  const request = { nonce, time: fromMillis(Date.now()) };
  const answer = await channel.unary(ManagementRpc.claimCluster, request, call).finally(() => channel.close());
  const proven = owner.claimSecret && sameBytes(answer.proof, claimProof(owner.claimSecret, ca, nonce));
  if (proven || trust.cluster || [trust.required, ...(trust.known ?? [])].includes(fingerprint(ca))) {
    const credentials = { keys: owner.keys, certificate: answer.certificate, caCertificate: ca };
    if (isIssuedTo(answer.certificate, credentials)) return credentials;
    throw new Error(
      `${formatEndpoint(endpoint)} gave no certificate from the cluster's CA, so it is not in the control plane. Nothing was saved.`,
    );
  }
  const cause =
    answer.proof.length === 0 ? "it was founded without a claim secret" : "its proof does not match your claim secret";
  throw new Error(
    `Nothing shows that ${formatEndpoint(endpoint)} is your cluster: ${cause}. Nothing was saved.\n` +
      "Read the CA's fingerprint off the node's console, and pass it as --ca-fingerprint.",
  );
}

/**
 * Trades an owner key for an admin's credentials, as the first of `owners` whom the cluster accepts. The CA that the
 * node presents is pinned for the call, and kept only if the claim secret or `trust` vouches for it.
 */
export function claimCluster(
  endpoint: Endpoint,
  owners: readonly Owner[],
  trust: Trust,
  patience: Patience,
): Promise<Credentials> {
  const at = formatEndpoint(endpoint);
  const metadata = { [REQUEST_ID]: randomUUID() };
  return waitUntil("the cluster to be founded", patience, async (call) => {
    const { leaf, root } = await peekCertificates(endpoint, call.timeoutMs);
    if (leaf.raw.equals(root.raw)) throw new NotYet(`${at} is up, and belongs to no cluster yet`);
    if (trust.required !== undefined && trust.required !== fingerprint(root.raw)) {
      throw new Error(`The CA of ${at} does not have that fingerprint. Check it, and check the endpoint.`);
    }
    if (trust.cluster && !isOrSucceeds(root.raw, trust.cluster)) {
      throw new Error(`The CA of ${at} is not that of the context's cluster. Check the endpoint.`);
    }
    for (const owner of owners.flatMap(ownersIn)) {
      try {
        const credentials = await claimAs(owner, endpoint, root.raw, trust, { ...call, metadata });
        if (Date.parse(leaf.validTo) > Date.now()) return credentials;
        throw new NotYet(`by this computer's clock the certificate of ${at} has expired; it should now renew it`);
      } catch (error) {
        if (!failedWith(error, Code.PERMISSION_DENIED, Code.UNAUTHENTICATED)) throw error;
      }
    }
    throw new Error(`The cluster at ${at} was founded with another owner key. Name that key's file with --owner.`);
  });
}
