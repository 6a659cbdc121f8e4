import { createPrivateKey, createPublicKey, generateKeyPairSync, type KeyObject } from "node:crypto";
import { type Authority, expiryMs, issue, type Profile, type SigningKeys, toPem } from "cairn-os/plugin/pki";
import { DEFAULT_LIFETIME_SECONDS } from "../kubernetes-names/api.ts";

export const USER_LIFETIME_MS = 60 * 60 * 1000;
/** Expiry is checked this often rather than with one timer, because the clock may be set meanwhile. */
export const RENEWAL_CHECK_MS = 20_000;

/** A certificate with its key, in PEM. */
export interface Identity {
  readonly certificate: string;
  readonly key: string;
}

/** An ECDSA P-256 key, in PEM. */
export function generateKey(): string {
  const { privateKey } = generateKeyPairSync("ec", { namedCurve: "P-256" });
  return privateKey.export({ format: "pem", type: "pkcs8" }).toString();
}

export const signingKeys = (key: string): SigningKeys => ({ privateKey: createPrivateKey(key) });

/** The public half of a key, as the Kubernetes RPCs take it. */
export const publicInfo = (key: string): Buffer => createPublicKey(key).export({ format: "der", type: "spki" });

/** Undefined unless it is an ECDSA P-256 key. */
export function parsePublicInfo(info: Uint8Array): KeyObject | undefined {
  try {
    const key = createPublicKey({ key: Buffer.from(info), format: "der", type: "spki" });
    return key.asymmetricKeyDetails?.namedCurve === "prime256v1" ? key : undefined;
  } catch {
    return undefined;
  }
}

/** A new key, certified for a program's lifetime. */
export async function makeIdentity(
  authority: Authority<SigningKeys>,
  profile: Profile,
  lifetimeMs = DEFAULT_LIFETIME_SECONDS * 1000,
): Promise<Identity> {
  const key = generateKey();
  const expires = new Date(Date.now() + lifetimeMs);
  return { key, certificate: toPem(await issue(authority, createPublicKey(key), { ...profile, expires })) };
}

/** One file holds both, so that a program which rereads it never pairs a new certificate with an old key. */
export const identityFile = ({ certificate, key }: Identity): string => certificate + key;

/**
 * Renewal is due once a third of a certificate's life has passed, which leaves the rest for outages. It is also due if
 * the issuer's clock was ahead.
 */
export function isRenewalDue(certificate: string | Uint8Array, nowMs: number, lifetimeMs: number): boolean {
  return isDue(expiryMs(certificate) - nowMs, lifetimeMs);
}

const isDue = (leftMs: number, lifetimeMs: number): boolean =>
  leftMs < (lifetimeMs * 2) / 3 || leftMs > (lifetimeMs * 4) / 3;

/** CAs in PEM. They are sorted, so that the text stays the same when another of them begins to issue. */
export const caBundle = (issuer: Uint8Array, others: readonly Uint8Array[]): string =>
  [issuer, ...others].map(toPem).sort().join("");

/** An identity that is made on first use, and anew when its renewal is due or its CA has been replaced. */
export function renewingIdentity(
  authority: () => Authority<SigningKeys>,
  profile: Profile,
  lifetimeMs: () => number,
): () => Promise<Identity> {
  let current: { ca: Uint8Array; identity: Identity; expiresMs: number } | undefined;
  return async () => {
    const issuer = authority();
    const held = current && Buffer.compare(current.ca, issuer.certificate) === 0 && current;
    if (held && !isDue(held.expiresMs - Date.now(), lifetimeMs())) return held.identity;
    const identity = await makeIdentity(issuer, profile, lifetimeMs());
    current = { ca: issuer.certificate, identity, expiresMs: expiryMs(identity.certificate) };
    return identity;
  };
}

/** Which key has signed a service-account token, and for which pod. Undefined for other text. Nothing is verified. */
export function tokenClaims(token: string): { keyId: string; podUid: string | undefined } | undefined {
  try {
    const [header, claims] = token.split(".", 2).map((part) => JSON.parse(Buffer.from(part, "base64url").toString()));
    return { keyId: header.kid, podUid: claims["kubernetes.io"]?.pod?.uid };
  } catch {
    return undefined;
  }
}
