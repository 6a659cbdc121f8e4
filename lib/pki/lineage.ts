// A CA that has replaced another carries the proof of that in its certificate, so a node or a context that was away
// can tell its own cluster's new CA from a stranger's. The proof is a URI among the alternative names: the first CA's
// fingerprint, and then each earlier CA's key with its signature of the key that followed it.
import { createPublicKey, sign, verify, X509Certificate } from "node:crypto";
import { fingerprint, isSignedBy, publicKeyOf } from "./certificates.ts";
import { KEY_BYTES, type KeyPair, publicKeyInfo } from "./identity.ts";

const SCHEME = "urn:cairn:lineage:";
const ORIGIN_BYTES = 32;
const LINK_BYTES = KEY_BYTES + 64;
/** The certificate is part of every handshake, so it names only this many earlier CAs. */
export const MAX_ANCESTORS = 16;

const signed = (successor: Uint8Array): Buffer => Buffer.concat([Buffer.from("cairn successor\0"), successor]);
const keyObject = (key: Uint8Array) => createPublicKey({ key: publicKeyInfo(key), format: "der", type: "spki" });

/** The links are oldest first. */
function lineageIn({ subjectAltName = "" }: X509Certificate): { origin: string; links: Buffer[] } {
  const bytes = Buffer.from(subjectAltName.split(SCHEME)[1] ?? "", "base64url");
  const length = Math.min(MAX_ANCESTORS, Math.floor((bytes.length - ORIGIN_BYTES) / LINK_BYTES));
  const links = Array.from({ length }, (_, index) =>
    bytes.subarray(ORIGIN_BYTES + index * LINK_BYTES).subarray(0, LINK_BYTES),
  );
  return { origin: links.length > 0 ? bytes.toString("hex", 0, ORIGIN_BYTES) : "", links };
}

/** The fingerprint of the cluster's first CA. It names files that outlast a rotation, and proves nothing. */
export function originOf(ca: Uint8Array): string {
  return lineageIn(new X509Certificate(ca)).origin || fingerprint(ca);
}

/** The URI for the certificate of the CA with the key `successor`. */
export function lineageAfter(former: { keys: KeyPair; certificate: Uint8Array }, successor: Uint8Array): string {
  const { keys, certificate } = former;
  const link = Buffer.concat([keys.publicKey, sign(null, signed(successor), keys.privateKey)]);
  const links = [...lineageIn(new X509Certificate(certificate)).links, link].slice(-MAX_ANCESTORS);
  return SCHEME + Buffer.concat([Buffer.from(originOf(certificate), "hex"), ...links]).toString("base64url");
}

/** The keys of the CAs from which an unbroken line of signatures leads to this one. Any bytes may be given. */
function ancestorsOf(ca: Uint8Array): Buffer[] {
  const ancestors: Buffer[] = [];
  try {
    const certificate = new X509Certificate(ca);
    let successor = isSignedBy(certificate, certificate) ? publicKeyOf(certificate) : undefined;
    for (const link of lineageIn(certificate).links.reverse()) {
      const key = link.subarray(0, KEY_BYTES);
      if (!successor || !verify(null, signed(successor), keyObject(key), link.subarray(KEY_BYTES))) break;
      ancestors.push(key);
      successor = key;
    }
  } catch {
    // What cannot be read has no further ancestors.
  }
  return ancestors;
}

/** Whether `ca` has replaced `former`, at once or through others. */
export function succeeds(ca: Uint8Array, former: Uint8Array): boolean {
  if (Buffer.compare(ca, former) === 0) return false;
  const key = publicKeyOf(new X509Certificate(former));
  return key !== undefined && ancestorsOf(ca).some((ancestor) => ancestor.equals(key));
}

export const isOrSucceeds = (ca: Uint8Array, former: Uint8Array): boolean =>
  Buffer.compare(ca, former) === 0 || succeeds(ca, former);

/** Whether two CAs are of one cluster. */
export const areRelated = (a: Uint8Array, b: Uint8Array): boolean => isOrSucceeds(a, b) || succeeds(b, a);

/** Whether this CA, or one that it has replaced, signed a certificate. */
export function isSignedInLineage(certificate: X509Certificate, ca: Uint8Array): boolean {
  const keys = [new X509Certificate(ca).publicKey, ...ancestorsOf(ca).map(keyObject)];
  return keys.some((key) => certificate.verify(key));
}
