// Works out and checks changes to the records of the cluster and of a node. Nothing here stores a change.
import { isDeepStrictEqual } from "node:util";
import type { Json } from "cairn-os/plugin";
import {
  type ClusterChange,
  type ClusterConfiguration,
  ClusterRecord,
  type Node,
  NodeState,
} from "cairn-os/plugin/messages";
import { entryOf, type Init } from "cairn-os/plugin/rpc";
import {
  completed,
  faultsFrom,
  type Leaf,
  nodeValuesOf,
  type SettingFault,
  type SettingsSchema,
  secretConfigurationOf,
  type Values,
  valueIn,
  withClusterValues,
  withNodeValues,
  withoutSecrets,
  withValues,
} from "cairn-os/plugin/settings";
import type { ClusterState, StoredNodeRecord } from "../curator/api.ts";
import { type DesiredNode, rolesOf } from "./rules.ts";

export type Difference = Init<ClusterChange> & { readonly path: string };

/** These limits keep the records, together with the rules, under what etcd takes in one transaction. */
const MAX_CLUSTER_RECORD_BYTES = 1024 * 1024;
const MAX_NODE_VALUES_BYTES = 64 * 1024;

const FIXED = "it is fixed and cannot be changed; give it when the cluster is founded";
export const CLUSTER_ONLY = "it is a setting of the whole cluster, for which a node has no value of its own";

export function isMember(record: StoredNodeRecord): boolean {
  return record.node.state === NodeState.NODE_STATE_UP && !record.deleted;
}

export function sameValue({ setting }: Leaf, first: Json | undefined, second: Json | undefined): boolean {
  return isDeepStrictEqual(completed(setting, first), completed(setting, second));
}

function settingDifference({ path, setting }: Leaf, before: Json | undefined, after: Json | undefined): Difference {
  const shown = (value: Json | undefined): string =>
    value === undefined ? "" : JSON.stringify(withoutSecrets(setting, value));
  return { path: `settings.${path}`, before: shown(before), after: shown(after) };
}

/**
 * The faults that a change adds. A later version may have stored values that this version finds wrong, and those must
 * not block changes to other settings.
 */
function newFaults(schema: SettingsSchema, before: ClusterConfiguration, after: ClusterConfiguration): SettingFault[] {
  const faults = schema.faults(after);
  const inherited = faults.length > 0 ? schema.faults(before) : [];
  return faults.filter((fault) => !inherited.some((other) => isDeepStrictEqual(fault, other)));
}

export interface ClusterUpdate {
  readonly cluster: ClusterRecord;
  readonly differences: readonly Difference[];
  /** Each fault's path is that of a setting, without the prefix "settings.". */
  readonly faults: readonly SettingFault[];
  readonly warnings: readonly string[];
}

/**
 * Warns of settings that nodes of the first release ignore, because they read only the fields that they knew. Such a
 * node is recognised by a status that names no components.
 */
function ignoredByOlderNodes(state: ClusterState, leaves: readonly Leaf[], cluster: ClusterRecord): string[] {
  const isOlder = (record: StoredNodeRecord): boolean =>
    isMember(record) && Object.keys(record.node.status?.components ?? {}).length === 0;
  const unknown = leaves.filter(({ path }) => Object.hasOwn(cluster.configuration?.settings ?? {}, path));
  const older = unknown.length > 0 ? [...state.records.values()].filter(isOlder) : [];
  if (older.length === 0) return [];
  const names = older.slice(0, 5).map(({ node }) => node.hostname);
  const paths = unknown.map(({ path }) => path).join(", ");
  return [`nodes of Cairn 0.1.0, such as ${names.join(", ")}, ignore ${paths} until they are updated`];
}

const nodesOf = (state: ClusterState) =>
  [...state.records.values()]
    .filter(isMember)
    .map(({ node }) => ({ hostname: node.hostname, address: node.status?.externalAddress ?? "" }));

/** The cluster's record with the `wanted` values. An undefined value stands for the default. */
export async function clusterUpdate(
  schema: SettingsSchema,
  state: ClusterState,
  wanted: ReadonlyMap<string, Json | undefined>,
): Promise<ClusterUpdate> {
  const before = state.secretConfiguration.get();
  const given = [...schema.leaves.values()].flatMap((leaf) =>
    wanted.has(leaf.path) ? [[leaf, wanted.get(leaf.path)] as const] : [],
  );
  // Values are compared as they would be read back, because storage keeps one spelling of each.
  const after = withValues(before, given);
  const changed = given.filter(([leaf]) => !sameValue(leaf, valueIn(before, leaf), valueIn(after, leaf)));
  const leaves = changed.map(([leaf]) => leaf);
  const effective = (configuration: ClusterConfiguration, leaf: Leaf): Json | undefined =>
    valueIn(configuration, leaf) ?? (leaf.setting.default as Json | undefined);
  const cluster = withClusterValues(state.cluster, changed);
  const isTooLarge = changed.length > 0 && ClusterRecord.encode(cluster).length > MAX_CLUSTER_RECORD_BYTES;
  const fixed = leaves.filter((leaf) => leaf.setting.fixed && effective(before, leaf) !== undefined);
  const faults = newFaults(schema, before, after);
  for (const leaf of faults.length > 0 ? [] : leaves) {
    const [value, earlier] = [after, before].map((each) => completed(leaf.setting, valueIn(each, leaf)));
    const verdict = await leaf.setting.admit?.(value, earlier, nodesOf(state));
    faults.push(...faultsFrom(leaf.path, () => verdict));
  }
  const rebooting = leaves.filter(({ setting }) => setting.trial === "boot");
  return {
    cluster,
    differences: leaves.map((leaf) => settingDifference(leaf, effective(before, leaf), effective(after, leaf))),
    faults: [
      ...fixed.map(({ path }) => ({ path, cause: FIXED })),
      ...faults,
      ...(isTooLarge ? [{ path: "", cause: "the cluster's settings together would be over the limit of 1 MiB" }] : []),
    ],
    warnings: [
      ...ignoredByOlderNodes(state, leaves, cluster),
      ...rebooting.map(({ path }) => `the nodes reboot one at a time to try ${path}`),
    ],
  };
}

/** How a node's own values would differ. */
export function valueDifferences(schema: SettingsSchema, before: Values, after: Values): Difference[] {
  return [...new Set([...before.keys(), ...after.keys()])].sort().flatMap((path) => {
    const [leaf, was, now] = [schema.leaves.get(path), before.get(path), after.get(path)];
    // A node's value that equals the default still overrides the cluster's.
    const isSame = !leaf || (was !== undefined && now !== undefined && sameValue(leaf, was, now));
    return isSame ? [] : [settingDifference(leaf, was, now)];
  });
}

/** Why a node cannot have these values in a cluster with this record, by each setting's own path. */
export function nodeValueFaults(
  schema: SettingsSchema,
  cluster: ClusterRecord,
  record: StoredNodeRecord,
  values: Values,
): SettingFault[] {
  const before = nodeValuesOf(schema, cluster, record);
  if (values.size === 0 && before.size === 0) return [];
  const { hostname, status } = record.node;
  const changed = valueDifferences(schema, before, values).map(({ path }) => path.replace(/^settings\./, ""));
  const faults = changed.flatMap((path): SettingFault[] => {
    if (schema.leaves.get(path)?.setting.fixed && before.has(path))
      return [{ path, cause: `it is fixed on ${hostname} and cannot be changed` }];
    if (!values.has(path) || status?.nodeSettings.includes(path)) return [];
    return [
      {
        path,
        cause: `${hostname} would ignore it, as its image has no such setting for a node; update the node first`,
      },
    ];
  });
  if (JSON.stringify([...values]).length > MAX_NODE_VALUES_BYTES)
    faults.push({ path: "", cause: `the values of ${hostname} together would be over the limit of 64 KiB` });
  const common = secretConfigurationOf(cluster);
  const own = newFaults(schema, common, withNodeValues(schema, common, values));
  return [...faults, ...own.map(({ path, cause }) => ({ path, cause: `on ${hostname}: ${cause}` }))];
}

export function onNode({ id, hostname }: Node, differences: readonly Difference[]): Difference[] {
  return differences.map((difference) => ({ ...difference, nodeId: id, hostname }));
}

/** How a node differs from its desired state. */
export function nodeDifferences(
  schema: SettingsSchema,
  cluster: ClusterRecord,
  record: StoredNodeRecord,
  desired: DesiredNode,
): Difference[] {
  const { node } = record;
  const roles = rolesOf(node);
  const differing = (path: string, before: unknown, after: unknown): Difference[] =>
    isDeepStrictEqual(before, after) ? [] : [{ path, before: JSON.stringify(before), after: JSON.stringify(after) }];
  const rolesTaken = roles.filter((role) => !desired.roles.includes(role));
  return onNode(node, [
    ...differing("roles", roles, desired.roles).map((difference) => ({ ...difference, rolesTaken })),
    ...Object.entries(desired.labels).flatMap(([key, value]) =>
      differing(`labels.${key}`, entryOf(node.labels, key), value),
    ),
    ...valueDifferences(schema, nodeValuesOf(schema, cluster, record), desired.settings),
  ]);
}

/** The request for UpdateNodeRoles that leaves the node with exactly these roles. */
export function roleRequest(node: Node, roles: readonly string[]): Record<string, boolean> {
  return Object.fromEntries([...rolesOf(node), ...roles].map((role) => [role, roles.includes(role)]));
}
