import { createHash, createPublicKey, randomBytes } from "node:crypto";
import { type Scope, Value, type Watchable } from "cairn-os/plugin";
import { damagedRecord, decodeVersioned } from "cairn-os/plugin/files";
import { KubernetesAuthority, KubernetesSecrets } from "cairn-os/plugin/messages";
import { type Authority, createAuthority, type SigningKeys, toPem } from "cairn-os/plugin/pki";
import type { Store } from "../consensus/api.ts";
import { caBundle, generateKey, publicInfo, signingKeys } from "../kubernetes-client/api.ts";
import type { Pki } from "./api.ts";

export const SECRETS_KEY = "kubernetes";
export const ENCRYPTION_KEY_BYTES = 32;
const FORMAT_VERSION = 1;
const PURPOSES = { cluster: "Cairn Kubernetes", aggregation: "Cairn Kubernetes aggregation" };
/** They are part of every handshake with an API server. */
const MAX_CROSS_CERTIFICATES = 8;

function readable(certificate: Uint8Array): Uint8Array {
  try {
    toPem(certificate);
    return certificate;
  } catch {
    throw damagedRecord(SECRETS_KEY, "the certificate of a CA cannot be read");
  }
}

function authorityOf(stored: KubernetesAuthority | null): Authority<SigningKeys> {
  if (!stored) throw damagedRecord(SECRETS_KEY, "it lacks a CA");
  const certificate = readable(stored.certificate);
  try {
    return { keys: signingKeys(stored.key), certificate };
  } catch {
    throw damagedRecord(SECRETS_KEY, "the key of a CA cannot be read");
  }
}

export async function makeAuthority(
  kind: keyof typeof PURPOSES,
  { former, expires }: { former?: KubernetesAuthority | null; expires?: Date | undefined } = {},
): Promise<KubernetesAuthority> {
  const key = generateKey();
  const make = async (signedBy?: Authority<SigningKeys>): Promise<Uint8Array> => {
    const options = { expires, signsCas: kind === "cluster", ...(signedBy && { signedBy }) };
    return (await createAuthority(PURPOSES[kind], signingKeys(key), options)).certificate;
  };
  const crossed = former ? [await make(authorityOf(former)), ...former.crossCertificates] : [];
  const crossCertificates = crossed.slice(0, MAX_CROSS_CERTIFICATES);
  return KubernetesAuthority.create({ key, certificate: await make(), crossCertificates });
}

export function publicPem(key: string): string {
  try {
    return createPublicKey(key).export({ format: "pem", type: "spki" }).toString();
  } catch {
    throw damagedRecord(SECRETS_KEY, "a service-account key cannot be read");
  }
}

/** The "kid" of the tokens that Kubernetes signs with a key. */
export const tokenKeyId = (key: string): string => createHash("sha256").update(publicInfo(key)).digest("base64url");

export const decodeSecrets = (bytes: Uint8Array): KubernetesSecrets =>
  decodeVersioned(KubernetesSecrets, SECRETS_KEY, bytes, FORMAT_VERSION);

export function pkiOf(secrets: KubernetesSecrets): Pki {
  const given = <T extends { length: number }>(...values: (T | undefined)[]): T[] =>
    values.filter((value): value is T => Boolean(value?.length));
  const { serviceAccountKey, nextServiceAccountKey, renewal } = secrets;
  const keys = KubernetesSecrets.encode(Object.assign(KubernetesSecrets.create(secrets), { renewal: "" }));
  const cluster = authorityOf(secrets.cluster);
  const otherClusterCas = given(secrets.nextCluster?.certificate, secrets.formerClusterCertificate).map(readable);
  return {
    cluster,
    aggregation: authorityOf(secrets.aggregation),
    otherClusterCas,
    clusterCas: caBundle(cluster.certificate, otherClusterCas),
    otherAggregationCas: given(secrets.nextAggregation?.certificate, secrets.formerAggregationCertificate).map(
      readable,
    ),
    crossCertificates: (secrets.cluster?.crossCertificates ?? []).map(readable),
    serviceAccountKey,
    serviceAccountPublicKeys: given(
      serviceAccountKey,
      nextServiceAccountKey,
      secrets.formerServiceAccountPublicKey,
    ).map(publicPem),
    encryptionKeys: given(secrets.encryptionKey, secrets.nextEncryptionKey, secrets.formerEncryptionKey),
    digest: createHash("sha256").update(keys).digest("hex"),
    renewal,
  };
}

/** Reads Kubernetes' keys, or makes them. Of several nodes that make them at once, all use those of the first. */
export async function loadPki(store: Store): Promise<{ pki: Pki; revision: bigint }> {
  const entry = await store.get(SECRETS_KEY);
  if (entry) return { pki: pkiOf(decodeSecrets(entry.value)), revision: entry.revision };
  const value = KubernetesSecrets.encode({
    formatVersion: FORMAT_VERSION,
    cluster: await makeAuthority("cluster"),
    aggregation: await makeAuthority("aggregation"),
    serviceAccountKey: generateKey(),
    encryptionKey: randomBytes(ENCRYPTION_KEY_BYTES),
  });
  await store.transact([{ key: SECRETS_KEY, revision: 0n }], [{ put: SECRETS_KEY, value }]);
  return loadPki(store);
}

/** Loads the keys, and keeps them current until `scope` stops. */
export async function followPki(scope: Scope, store: Store): Promise<Watchable<Pki>> {
  const first = await loadPki(store);
  const current = new Value(first.pki);
  let { revision } = first;
  scope.run("keys", async (own) => {
    own.healthy();
    for await (const { put } of store.follow(own.signal, SECRETS_KEY)) {
      const entry = put.find(({ key }) => key === SECRETS_KEY);
      if (!entry || entry.revision <= revision) continue;
      current.set(pkiOf(decodeSecrets(entry.value)));
      revision = entry.revision;
    }
  });
  return current;
}
