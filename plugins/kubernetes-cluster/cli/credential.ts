import { X509Certificate } from "node:crypto";
import { mkdir, readFile, rm, stat, utimes } from "node:fs/promises";
import { dirname, join } from "node:path";
import { type Context, configDirectory, type Session } from "cairn-os/plugin/commands";
import { writeAtomically } from "cairn-os/plugin/files";
import { KubernetesRpc } from "cairn-os/plugin/messages";
import { expiryMs, fingerprint, isSignedBy, toPem } from "cairn-os/plugin/pki";
import { Code, failedWith } from "cairn-os/plugin/rpc";
import {
  caBundle,
  generateKey,
  type Identity,
  isRenewalDue,
  publicInfo,
  USER_LIFETIME_MS,
} from "../../kubernetes-client/api.ts";

/** While the cached certificate is still valid, kubectl waits only this long for the cluster to renew it. */
const EARLY_RENEWAL_MS = 2000;
/** A rotation waits longer than this before it drops the old CA. */
const ASK_FOR_CAS_MS = 10_000;
const MAX_FORMER_CAS = 16;

export interface KubernetesCredential extends Identity {
  readonly ca: string;
  /** What `ca` has been before, the latest first. A kubeconfig may still have one of these. */
  readonly formerCas?: readonly string[];
}

/** Where the short-lived certificate that kubectl uses for a context is kept. */
const credentialPath = (context: string): string => join(configDirectory(), "kubernetes", `${context}.json`);

export const forgetCredential = (context: string): Promise<void> => rm(credentialPath(context), { force: true });

/** A context that is replaced under the same name must not inherit the credential. */
const holderOf = ({ credentials }: Context): string => fingerprint(credentials.certificate);

async function stored(context: Context): Promise<(KubernetesCredential & { isUsable: boolean }) | undefined> {
  try {
    const { format, holder, ...credential } = JSON.parse(await readFile(credentialPath(context.name), "utf8"));
    const isUsable = holder === holderOf(context) && expiryMs(credential.certificate) > Date.now();
    return format === 1 ? { ...credential, isUsable } : undefined;
  } catch {
    return undefined;
  }
}

/** A kubeconfig that cannot be changed now still works, unless its CA is from the first release. */
export async function followCas({ name }: Context, { ca, formerCas = [] }: KubernetesCredential): Promise<void> {
  if (formerCas.length === 0) return;
  const { entryName, kubeconfigPath, replaceCas } = await import("./kubeconfig-file.ts");
  await replaceCas(kubeconfigPath(), entryName(name), formerCas, ca).catch(() => {});
}

/** A new key, certified by the cluster. It is kept for the next command where that is possible. */
export async function freshCredential({ client, context, timeoutMs }: Session): Promise<KubernetesCredential> {
  const key = generateKey();
  const issued = await client.unary(KubernetesRpc.issueUserCertificate, { publicKey: publicInfo(key) }, { timeoutMs });
  const [ca, held] = [caBundle(issued.caCertificate, issued.otherCaCertificates), await stored(context)];
  const earlier = held ? [held.ca, ...(held.formerCas ?? [])] : [];
  const formerCas = earlier.filter((each) => each !== ca).slice(0, MAX_FORMER_CAS);
  const credential = { key, certificate: toPem(issued.certificate), ca, formerCas };
  const path = credentialPath(context.name);
  await mkdir(dirname(path), { recursive: true, mode: 0o700 })
    .then(() => writeAtomically(path, JSON.stringify({ format: 1, holder: holderOf(context), ...credential })))
    .catch(() => {});
  return credential;
}

/** Whether a rotation has changed the CAs since the credential was made. The file's time says when it last asked. */
async function hasOtherCas({ client, context }: Session, held: KubernetesCredential): Promise<boolean> {
  const path = credentialPath(context.name);
  try {
    if (Math.abs(Date.now() - (await stat(path)).mtimeMs) < ASK_FOR_CAS_MS) return false;
    const call = client.unary(KubernetesRpc.getAuthorities, {}, { timeoutMs: EARLY_RENEWAL_MS });
    const [issuer, ...others] = (await call.catch(() => undefined))?.caCertificates ?? [];
    const isIssuer = !issuer || isSignedBy(new X509Certificate(held.certificate), new X509Certificate(issuer));
    if (issuer && (!isIssuer || caBundle(issuer, others) !== held.ca)) return true;
    await utimes(path, new Date(), new Date());
  } catch {
    // The credential is still good if its file has gone, or cannot be written to.
  }
  return false;
}

export async function currentCredential(session: Session): Promise<KubernetesCredential> {
  const held = await stored(session.context);
  if (!held?.isUsable) return freshCredential(session);
  if (!isRenewalDue(held.certificate, Date.now(), USER_LIFETIME_MS) && !(await hasOtherCas(session, held))) return held;
  return freshCredential({ ...session, timeoutMs: EARLY_RENEWAL_MS }).catch((error) =>
    failedWith(error, Code.UNAVAILABLE, Code.DEADLINE_EXCEEDED) ? held : Promise.reject(error),
  );
}
