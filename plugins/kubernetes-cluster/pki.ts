import { randomBytes } from "node:crypto";
import { type Authority, createAuthority, type SigningKeys } from "../../lib/authority.ts";
import { generateKey, signingKeys } from "../../lib/kubernetes/credentials.ts";
import { type KubernetesAuthority, KubernetesSecrets } from "../../proto/generated/index.ts";
import type { Store } from "../consensus/api.ts";
import type { Pki } from "./api.ts";

const KEY = "kubernetes";
const FORMAT_VERSION = 1;

async function makeAuthority(purpose: string): Promise<KubernetesAuthority> {
  const key = generateKey();
  return { key, certificate: (await createAuthority(purpose, signingKeys(key))).certificate };
}

function authorityOf(stored: KubernetesAuthority | null): Authority<SigningKeys> {
  if (!stored) throw new Error("Kubernetes' keys in etcd lack a CA");
  return { keys: signingKeys(stored.key), certificate: stored.certificate };
}

/** Reads Kubernetes' keys, or makes them. Of several nodes that make them at once, all use those of the first. */
export async function loadPki(store: Store): Promise<Pki> {
  const entry = await store.get(KEY);
  if (!entry) {
    const value = KubernetesSecrets.encode({
      formatVersion: FORMAT_VERSION,
      cluster: await makeAuthority("Cairn Kubernetes"),
      aggregation: await makeAuthority("Cairn Kubernetes aggregation"),
      serviceAccountKey: generateKey(),
      encryptionKey: randomBytes(32),
    });
    await store.transact([{ key: KEY, revision: 0n }], [{ put: KEY, value }]);
    return loadPki(store);
  }
  const { formatVersion, cluster, aggregation, serviceAccountKey, encryptionKey } = KubernetesSecrets.decode(
    entry.value,
  );
  if (formatVersion > FORMAT_VERSION) {
    throw new Error(`Kubernetes' keys have format ${formatVersion}; update this node to read them`);
  }
  return { cluster: authorityOf(cluster), aggregation: authorityOf(aggregation), serviceAccountKey, encryptionKey };
}
