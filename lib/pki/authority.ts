import { createPublicKey, type KeyObject, randomBytes, webcrypto } from "node:crypto";
import type { Extension, JsonGeneralName, Name } from "@peculiar/x509";
import { ANY_NODE_NAME, NODE_UNIT, USER_UNIT } from "./certificates.ts";
import { type KeyPair, nodeIdFor, publicKeyInfo } from "./identity.ts";

const ED25519 = { name: "Ed25519" };
const P256 = { name: "ECDSA", namedCurve: "P-256", hash: "SHA-256" };
/** Certificates are valid from 1970, so that a clock that is behind refuses none. */
const NOT_BEFORE_MS = 0;
/** RFC 5280's date for "does not expire". */
const NEVER_MS = Date.UTC(9999, 11, 31, 23, 59, 59);

/** Ed25519, or ECDSA P-256 for Kubernetes, not all of whose clients know Ed25519. */
export type SigningKeys = Pick<KeyPair, "privateKey">;

/** A CA: its key and its certificate in DER. */
export interface Authority<Keys extends SigningKeys = KeyPair> {
  readonly keys: Keys;
  readonly certificate: Uint8Array;
}

/** What a leaf certificate says. */
export interface Profile {
  readonly commonName: string;
  readonly organization?: string | readonly string[];
  readonly unit?: string;
  /** With names, the certificate is good for a server as well as a client. */
  readonly dnsNames?: readonly string[];
  readonly addresses?: readonly string[];
  /** If this is absent, the certificate does not expire. */
  readonly expires?: Date;
  /** The serial number in hex. If this is absent, a random one is used. */
  readonly serial?: string;
}

/** Loopback is included because local clusters and tunnels reach a node there. */
export function nodeProfile(publicKey: Uint8Array): Profile {
  const id = nodeIdFor(publicKey);
  return {
    commonName: id,
    organization: NODE_UNIT,
    dnsNames: [id, ANY_NODE_NAME, "localhost"],
    addresses: ["127.0.0.1", "::1"],
  };
}

export function userProfile(name: string, role: string, expires: Date): Profile {
  return { commonName: name, organization: USER_UNIT, unit: role, expires };
}

type Library = typeof import("@peculiar/x509");

/** The library is loaded on first use, because most boots issue nothing. */
async function library(): Promise<Library> {
  await import("reflect-metadata");
  return import("@peculiar/x509");
}

function algorithmOf({ privateKey }: SigningKeys): Algorithm {
  return privateKey.asymmetricKeyType === "ec" ? P256 : ED25519;
}

/** Returns a key's SubjectPublicKeyInfo. A key that is given as bytes is a raw Ed25519 key. */
function infoOf(publicKey: Uint8Array | KeyObject): Uint8Array<ArrayBuffer> {
  const isRaw = publicKey instanceof Uint8Array;
  return new Uint8Array(isRaw ? publicKeyInfo(publicKey) : publicKey.export({ format: "der", type: "spki" }));
}

async function signingKey(keys: SigningKeys): Promise<CryptoKey> {
  const der = keys.privateKey.export({ format: "der", type: "pkcs8" });
  return (await webcrypto.subtle.importKey("pkcs8", der, algorithmOf(keys), false, ["sign"])) as CryptoKey;
}

/** Values are typed, because the library reads quotes, "\" and "#" in a plain string as escapes. */
function subjectOf(x509: Library, { commonName, organization, unit }: Profile): Name {
  const parts = [...[organization].flat().map((each) => ["O", each]), ["OU", unit], ["CN", commonName]] as [
    string,
    string?,
  ][];
  return new x509.Name(parts.flatMap(([type, utf8String]) => (utf8String ? [{ [type]: [{ utf8String }] }] : [])));
}

function leafExtensions(x509: Library, { dnsNames = [], addresses = [] }: Profile): Extension[] {
  const names: JsonGeneralName[] = [
    ...dnsNames.map((value) => ({ type: "dns" as const, value })),
    ...addresses.map((value) => ({ type: "ip" as const, value })),
  ];
  const { clientAuth, serverAuth } = x509.ExtendedKeyUsage;
  return [
    new x509.BasicConstraintsExtension(false, undefined, true),
    new x509.KeyUsagesExtension(x509.KeyUsageFlags.digitalSignature, true),
    new x509.ExtendedKeyUsageExtension(names.length > 0 ? [clientAuth, serverAuth] : [clientAuth]),
    ...(names.length > 0 ? [new x509.SubjectAlternativeNameExtension(names)] : []),
  ];
}

async function sign(
  signer: { keys: SigningKeys; name: Name },
  publicKey: Uint8Array | KeyObject,
  profile: Profile,
  extensions: Extension[],
): Promise<Buffer> {
  const x509 = await library();
  const crypto = webcrypto as Crypto;
  // Strict verifiers, such as Python's, refuse a chain without these.
  const identifiers = await Promise.all([
    x509.SubjectKeyIdentifierExtension.create(infoOf(publicKey), false, crypto),
    x509.AuthorityKeyIdentifierExtension.create(infoOf(createPublicKey(signer.keys.privateKey)), false, crypto),
  ]);
  const parameters = {
    // The fixed first digit keeps the number positive and its length the same wherever it is printed.
    serialNumber: profile.serial ?? `4${randomBytes(16).toString("hex").slice(1)}`,
    subject: subjectOf(x509, profile),
    issuer: signer.name,
    notBefore: new Date(NOT_BEFORE_MS),
    notAfter: profile.expires ?? new Date(NEVER_MS),
    signingAlgorithm: algorithmOf(signer.keys),
    publicKey: infoOf(publicKey),
    signingKey: await signingKey(signer.keys),
    extensions: [...extensions, ...identifiers],
  };
  return Buffer.from((await x509.X509CertificateGenerator.create(parameters, crypto)).rawData);
}

async function nameOf(authority: Authority<SigningKeys>): Promise<Name> {
  return new (await library()).X509Certificate(new Uint8Array(authority.certificate)).subjectName;
}

export interface AuthorityOptions {
  /** If this is absent, the CA does not expire. */
  readonly expires?: Date | undefined;
  /** An alternative name. */
  readonly uri?: string;
  /** Whether a chain may lead to it through other CAs. */
  readonly signsCas?: boolean;
  /** Another CA that signs the certificate, so that those who trust only that one accept this one's certificates. */
  readonly signedBy?: Authority<SigningKeys>;
}

/** Creates a CA. Its name ends with part of its key, so that no two CAs share a name. */
export async function createAuthority<Keys extends SigningKeys>(
  purpose: string,
  keys: Keys,
  { expires, uri, signsCas, signedBy }: AuthorityOptions = {},
): Promise<Authority<Keys>> {
  const x509 = await library();
  const publicKey = createPublicKey(keys.privateKey);
  const commonName = `${purpose} ${Buffer.from(infoOf(publicKey).subarray(-32, -24)).toString("hex")}`;
  const profile = { commonName, ...(expires && { expires }) };
  const name = signedBy ? await nameOf(signedBy) : subjectOf(x509, profile);
  const certificate = await sign({ keys: signedBy?.keys ?? keys, name }, publicKey, profile, [
    new x509.BasicConstraintsExtension(true, signsCas ? undefined : 0, true),
    new x509.KeyUsagesExtension(x509.KeyUsageFlags.keyCertSign | x509.KeyUsageFlags.cRLSign, true),
    ...(uri ? [new x509.SubjectAlternativeNameExtension([{ type: "url", value: uri }])] : []),
  ]);
  return { keys, certificate };
}

export async function issue(
  authority: Authority<SigningKeys>,
  publicKey: Uint8Array | KeyObject,
  profile: Profile,
): Promise<Buffer> {
  const signer = { keys: authority.keys, name: await nameOf(authority) };
  return sign(signer, publicKey, profile, leafExtensions(await library(), profile));
}

/** A certificate that proves only that its holder has the key. */
export async function selfSign(keys: KeyPair, profile: Profile): Promise<Buffer> {
  const x509 = await library();
  return sign({ keys, name: subjectOf(x509, profile) }, keys.publicKey, profile, leafExtensions(x509, profile));
}

/** A CRL in DER, for serial numbers in hex. */
export async function revocationList(authority: Authority, serials: readonly string[]): Promise<Buffer> {
  const parameters = {
    issuer: await nameOf(authority),
    thisUpdate: new Date(NOT_BEFORE_MS),
    // Go reads a list without this date as empty.
    nextUpdate: new Date(NEVER_MS),
    entries: serials.map((serialNumber) => ({ serialNumber, revocationDate: new Date(NOT_BEFORE_MS) })),
    signingAlgorithm: ED25519,
    signingKey: await signingKey(authority.keys),
  };
  return Buffer.from((await (await library()).X509CrlGenerator.create(parameters, webcrypto as Crypto)).rawData);
}
