import { type Credentials, isIssuedTo } from "../../lib/pki/certificates.ts";
import { succeeds } from "../../lib/pki/lineage.ts";
import type { Caller } from "../../lib/rpc/channel.ts";
import { expiryMs, isDue, userLifetimeMs } from "../../lib/settings/lifetimes.ts";
import { messageOf } from "../../lib/text/errors.ts";
import { type ClusterInfo, type RenewCertificateResponse, UsersRpc } from "../../proto/generated/index.ts";
import { type Context, sameIdentity } from "../contexts/context-file.ts";
import { findContext, saveContext } from "../contexts/contexts.ts";
import { formatDuration } from "../output/duration.ts";

const CALL_DEADLINE_MS = 5000;
/** An expiry that is further off than this is not worth a warning at every command. */
const WARN_WITHIN_MS = 14 * 86_400_000;

/** The credentials with a certificate that the cluster has issued, unless that is not for their key. */
export function withIssued(
  { keys, caCertificate: known }: Credentials,
  { certificate, caCertificate: named }: RenewCertificateResponse,
): Credentials | undefined {
  const credentials = { keys, certificate, caCertificate: succeeds(named, known) ? named : known };
  return isIssuedTo(certificate, credentials) ? credentials : undefined;
}

/** Changes nothing if another command has replaced or deleted the context meanwhile. */
export async function storeCredentials(context: Context, credentials: Credentials): Promise<void> {
  const stored = await findContext(context.name);
  if (stored && sameIdentity(stored, context)) await saveContext({ ...stored, credentials });
}

/** Renews a context's certificate if it is due. Resolves to a warning if it will soon expire all the same. */
export async function renewIfDue(context: Context, cluster: Caller, info: ClusterInfo): Promise<string | undefined> {
  const expires = expiryMs(context.credentials.certificate);
  const leftMs = expires - Date.now();
  if (!isDue(leftMs, userLifetimeMs(info.configuration))) return undefined;
  const soon = `Warning: the certificate of context ${context.name} expires in ${formatDuration(Math.max(0, leftMs))}`;
  try {
    const issued = await cluster.unary(UsersRpc.renewCertificate, {}, { timeoutMs: CALL_DEADLINE_MS });
    const credentials = withIssued(context.credentials, issued);
    const { certificate } = issued;
    if (!credentials) throw new Error("the answer is no certificate for its key");
    if (expiryMs(certificate) === expires) {
      return leftMs < WARN_WITHIN_MS ? `${soon}, when your access ends. Ask an admin for more.` : undefined;
    }
    await storeCredentials(context, credentials);
    return undefined;
  } catch (error) {
    return `${soon}, and could not be renewed: ${messageOf(error)}`;
  }
}

/** For a command that never reached the cluster, and so could not ask. */
export function unrenewedWarning({ name, credentials }: Context): string | undefined {
  const leftMs = expiryMs(credentials.certificate) - Date.now();
  if (leftMs <= 0 || leftMs > WARN_WITHIN_MS) return undefined;
  return `Warning: the certificate of context ${name} expires in ${formatDuration(leftMs)}, and cannot be renewed while the cluster does not answer.`;
}
