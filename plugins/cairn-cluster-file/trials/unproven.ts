// How the stored values of the settings with a trial differ from the proven ones, and the changes that end that.
import { isDeepStrictEqual } from "node:util";
import { type ClusterRecord, NodeRecord } from "cairn-os/plugin/messages";
import {
  encodeProven,
  type Leaf,
  nodeValuesOf,
  provenValuesOf,
  type SettingsSchema,
  setNodeValues,
  type Values,
  valueIn,
  withClusterValues,
} from "cairn-os/plugin/settings";
import type { ClusterState, StoredNodeRecord } from "../../curator/api.ts";

export class Unproven {
  readonly #schema: SettingsSchema;
  readonly #state: ClusterState;
  readonly #leaves: readonly Leaf[];

  constructor(schema: SettingsSchema, state: ClusterState) {
    [this.#schema, this.#state] = [schema, state];
    this.#leaves = [...schema.leaves.values()].filter(({ setting }) => setting.trial);
  }

  /** The unproven ones among a node's own values or, without a record, among the cluster's. */
  leavesOf(record?: StoredNodeRecord): Leaf[] {
    if (record && record.provenSettings.length === 0 && Object.keys(record.settings).length === 0) return [];
    const [present, proven] = [this.#present(record), this.#proven(record)];
    return this.#leaves.filter(({ path }) => !isDeepStrictEqual(present.get(path), proven.get(path)));
  }

  /** The cluster's values of all settings that have a trial. */
  triedValues(): Values {
    return this.#present();
  }

  provenCluster(): ClusterRecord {
    const cluster = withClusterValues(this.#state.cluster, []);
    return Object.assign(cluster, { provenSettings: encodeProven(cluster, this.#present()) });
  }

  provenNode(record: StoredNodeRecord): StoredNodeRecord {
    const provenSettings = encodeProven(this.#state.cluster, this.#present(record));
    return Object.assign(NodeRecord.create(record) as StoredNodeRecord, { provenSettings });
  }

  revertedCluster(): ClusterRecord {
    const proven = this.#proven();
    return withClusterValues(
      this.#state.cluster,
      this.leavesOf().map((leaf) => [leaf, proven.get(leaf.path)]),
    );
  }

  revertedNode(record: StoredNodeRecord): StoredNodeRecord {
    const { cluster } = this.#state;
    const others = [...nodeValuesOf(this.#schema, cluster, record)].filter(
      ([path]) => !this.#leaves.some((leaf) => leaf.path === path),
    );
    const copy = NodeRecord.create(record) as StoredNodeRecord;
    setNodeValues(this.#schema, cluster, copy, new Map([...others, ...this.#proven(record)]));
    return copy;
  }

  #proven(record?: StoredNodeRecord): Values {
    return provenValuesOf(this.#state.cluster, record ?? this.#state.cluster);
  }

  #present(record?: StoredNodeRecord): Values {
    const { cluster, secretConfiguration } = this.#state;
    const own = record && nodeValuesOf(this.#schema, cluster, record);
    return new Map(
      this.#leaves.flatMap((leaf) => {
        const value = own ? own.get(leaf.path) : valueIn(secretConfiguration.get(), leaf);
        return value === undefined ? [] : [[leaf.path, value] as const];
      }),
    );
  }
}
