// Reads certificates, through OpenSSL. `authority.ts` makes them, and is separate because it loads a far larger
// library. `identity.ts` has the keys and node IDs, `epoch.ts` signs announcements, and `recovery-key.ts` derives
// disks' recovery keys.
import { createHash, createHmac, type KeyObject, X509Certificate } from "node:crypto";
import { isNodeId, type KeyPair, nodeIdFor, rawPublicKey } from "./identity.ts";

/** A name that every node's certificate has, for clients that do not know which node they are dialling. */
export const ANY_NODE_NAME = "cairn";
export const USER_UNIT = "cairn:user";
export const NODE_UNIT = "cairn:node";
export const LOCKED_UNIT = "cairn:locked";

/** What one side of a TLS connection presents and trusts. Certificates are in DER. */
export interface Credentials {
  readonly keys: KeyPair;
  readonly certificate: Uint8Array;
  readonly caCertificate: Uint8Array;
  /** The CA that is also accepted while a rotation is under way. */
  readonly otherCas?: readonly Uint8Array[] | undefined;
}

export function acceptedCas({ caCertificate, otherCas = [] }: Omit<Credentials, "keys" | "certificate">): Uint8Array[] {
  return [caCertificate, ...otherCas];
}

/** Who holds a certificate. A stranger has proved at most that it holds a key. */
export type Principal =
  | { readonly kind: "user"; readonly name: string; readonly role: string; readonly publicKey: Uint8Array }
  | { readonly kind: "node"; readonly name: string; readonly publicKey: Uint8Array; readonly expiresMs?: number }
  | { readonly kind: "stranger"; readonly publicKey: Uint8Array | undefined };

export function toPem(der: Uint8Array): string {
  return new X509Certificate(der).toString();
}

export function fromPem(pem: string): Buffer {
  return new X509Certificate(pem).raw;
}

export function fingerprint(der: Uint8Array): string {
  return createHash("sha256").update(der).digest("hex");
}

/** Returns undefined for a key that does not parse, which can happen although its certificate does. */
function keyIn(certificate: X509Certificate): KeyObject | undefined {
  try {
    return certificate.publicKey;
  } catch {
    return undefined;
  }
}

export function publicKeyOf(certificate: X509Certificate): Uint8Array | undefined {
  const key = keyIn(certificate);
  return key?.asymmetricKeyType === "ed25519" ? rawPublicKey(key) : undefined;
}

/** A CA's own certificate is signed by itself, unless it is damaged. */
export function isSignedBy(certificate: X509Certificate, ca: X509Certificate): boolean {
  const key = keyIn(ca);
  return key !== undefined && certificate.checkIssued(ca) && certificate.verify(key);
}

/** Who a certificate names, if `ca` signed it. The caller checks its dates. */
export function principalOf(certificate: X509Certificate, ca: X509Certificate | undefined): Principal {
  const publicKey = publicKeyOf(certificate);
  if (!publicKey || !ca || !isSignedBy(certificate, ca)) return { kind: "stranger", publicKey };
  const { O: unit, OU: role, CN: name } = certificate.toLegacyObject().subject;
  if (unit === NODE_UNIT && name === nodeIdFor(publicKey)) return { kind: "node", name, publicKey };
  if (unit === USER_UNIT && typeof name === "string" && typeof role === "string") {
    return { kind: "user", name, role, publicKey };
  }
  return { kind: "stranger", publicKey };
}

/** Who a certificate names, if one of the CAs signed it. */
export function principalAmong(certificate: X509Certificate, cas: readonly Uint8Array[]): Principal {
  for (const ca of cas) {
    const principal = principalOf(certificate, new X509Certificate(ca));
    if (principal.kind !== "stranger") return principal;
  }
  return principalOf(certificate, undefined);
}

/** Whether bytes that a peer sent are a certificate from the holder's CA for the holder's key, and so may be stored. */
export function isIssuedTo(der: Uint8Array, { keys, caCertificate }: Omit<Credentials, "certificate">): boolean {
  try {
    const { kind, publicKey } = principalOf(new X509Certificate(der), new X509Certificate(caCertificate));
    return kind !== "stranger" && Buffer.compare(publicKey, keys.publicKey) === 0;
  } catch {
    return false;
  }
}

/** The ID that a locked node's certificate states. Nothing proves it. */
export function lockedNodeId(certificate: X509Certificate): string | undefined {
  const { O: unit, CN: name } = certificate.toLegacyObject().subject;
  return unit === LOCKED_UNIT && typeof name === "string" && isNodeId(name) ? name : undefined;
}

/** Shows that the holder of the claim secret vouches for this CA, in answer to this nonce. */
export function claimProof(secret: Uint8Array, caCertificate: Uint8Array, nonce: Uint8Array): Buffer {
  const digest = createHash("sha256").update(caCertificate).digest();
  return createHmac("sha256", secret).update("cairn claim\0").update(digest).update(nonce).digest();
}
