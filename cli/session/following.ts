// Has a context follow a rotation of its cluster's CA or owner key, when a call has failed for one.
import { randomBytes, X509Certificate } from "node:crypto";
import { OWNER } from "../../lib/cluster/users.ts";
import { sameBytes } from "../../lib/formats/protobuf.ts";
import type { Endpoint } from "../../lib/network/endpoint.ts";
import type { Credentials } from "../../lib/pki/certificates.ts";
import { Channel } from "../../lib/rpc/channel.ts";
import { successorAt } from "../../lib/rpc/first-contact.ts";
import { Code, failedWith } from "../../lib/rpc/status.ts";
import { ManagementRpc, type RenewCertificateResponse, UsersRpc } from "../../proto/generated/index.ts";
import type { Context } from "../contexts/context-file.ts";
import { findOwner, type Owner, ownersIn } from "../contexts/owner.ts";
import { usualOwnerPath } from "../contexts/owner-of-context.ts";
import { ownerCredentials } from "./claim.ts";
import { withIssued } from "./renewal.ts";

const CALL = { timeoutMs: 10_000 };

/** Undefined if the answer is no certificate for the key. */
async function certified(
  endpoint: Endpoint,
  credentials: Credentials,
  ask: (channel: Channel) => Promise<RenewCertificateResponse>,
): Promise<Credentials | undefined> {
  const channel = new Channel(endpoint, credentials);
  try {
    return withIssued(credentials, await ask(channel));
  } finally {
    channel.close();
  }
}

/** The keys that were made after the context's own, if that is an owner's. */
async function laterOwners(context: Context, file: string | undefined): Promise<Owner[]> {
  const { keys, certificate } = context.credentials;
  const owner = await findOwner(file ?? usualOwnerPath(context));
  const all = owner ? ownersIn(owner) : [];
  const isOwners = new X509Certificate(certificate).toLegacyObject().subject.CN === OWNER;
  const own = all.findIndex((each) => sameBytes(each.keys.publicKey, keys.publicKey));
  return own >= 0 ? all.slice(0, own) : file !== undefined && isOwners ? all : [];
}

/**
 * Undefined if nothing has been rotated. Throws if the cluster has a new CA, and gives no certificate from it.
 * `ownerFile` is where the command has put a new owner key, if that is not the usual place.
 */
export async function followRotation(
  context: Context,
  endpoint: Endpoint,
  ownerFile: string | undefined,
): Promise<Credentials | undefined> {
  const { credentials } = context;
  const successor = await successorAt(endpoint, credentials.caCertificate, CALL.timeoutMs);
  const caCertificate = successor ?? credentials.caCertificate;
  for (const owner of await laterOwners(context, ownerFile)) {
    const claimed = await certified(endpoint, await ownerCredentials(owner, caCertificate), (channel) =>
      channel.unary(ManagementRpc.claimCluster, { nonce: randomBytes(32) }, CALL),
    ).catch((error: unknown) => (failedWith(error, Code.PERMISSION_DENIED) ? undefined : Promise.reject(error)));
    if (claimed) return claimed;
  }
  if (!successor) return undefined;
  return certified(endpoint, { ...credentials, caCertificate }, (channel) =>
    channel.unary(UsersRpc.replaceCertificate, { certificate: credentials.certificate }, CALL),
  );
}
