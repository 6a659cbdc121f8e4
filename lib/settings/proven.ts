// The leader's side of the settings that have a trial: the values that all nodes were last well with, and the digest by
// which a node says which values it has been told.
import { createHash } from "node:crypto";
import { ClusterConfiguration, type ClusterRecord, type NodeRecord } from "../../proto/generated/index.ts";
import type { Values } from "./records.ts";
import { decryptSecret, encryptSecret } from "./secrets.ts";

const LABEL = "proven-settings";

/** `holder` is the cluster's record or a node's. A setting that is not among the values had its default. */
export function provenValuesOf({ settingsKey }: ClusterRecord, holder: ClusterRecord | NodeRecord): Values {
  if (holder.provenSettings.length === 0) return new Map();
  return new Map(JSON.parse(decryptSecret(settingsKey, LABEL, holder.provenSettings) ?? "[]"));
}

export function encodeProven({ settingsKey }: ClusterRecord, values: Values): Uint8Array {
  return values.size > 0 ? encryptSecret(settingsKey, LABEL, JSON.stringify([...values])) : new Uint8Array();
}

const clusterDigests = new WeakMap<ClusterRecord, Buffer>();

const sorted = (map: object): string => JSON.stringify(Object.entries(map).sort(([a], [b]) => (a < b ? -1 : 1)));

/** Secrets go into it encrypted, so anyone may see it. */
export function settingsDigestOf(cluster: ClusterRecord, record: NodeRecord): string {
  const common =
    clusterDigests.get(cluster) ??
    createHash("sha256")
      .update(ClusterConfiguration.encode(cluster.configuration ?? {}))
      .update(sorted(cluster.secretSettings))
      .digest();
  clusterDigests.set(cluster, common);
  const own = sorted(record.settings) + sorted(record.secretSettings);
  return createHash("sha256").update(common).update(own).digest("hex").slice(0, 16);
}
