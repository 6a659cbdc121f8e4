// ChangeSettings: single settings of the cluster or of one node.

import type { Json } from "cairn-os/plugin";
import { type ChangeSettingsRequest, NodeRecord } from "cairn-os/plugin/messages";
import { Code, RpcError, refuseFaults } from "cairn-os/plugin/rpc";
import {
  assignedValues,
  faultText,
  nodeValuesOf,
  type SettingsSchema,
  setNodeValues,
  ValueReader,
  valueIn,
  withClusterValues,
} from "cairn-os/plugin/settings";
import { excerpt } from "cairn-os/plugin/text";
import type { Change, ClusterState, StoredNodeRecord } from "../curator/api.ts";
import { CLUSTER_ONLY, clusterUpdate, type Difference, nodeValueFaults, onNode, valueDifferences } from "./changes.ts";

const MAX_ASSIGNMENTS = 64;

export interface Configured {
  readonly change: Change;
  readonly differences: readonly Difference[];
  readonly warnings: readonly string[];
}

/** The cause never quotes the text, which may hold a secret. */
export function parseJson(what: string, text: string): Json {
  try {
    return JSON.parse(text);
  } catch {
    throw new RpcError(Code.INVALID_ARGUMENT, `${what} is not JSON`);
  }
}

function assignmentsIn({ assignments }: ChangeSettingsRequest): { path: string; value: Json | undefined }[] {
  if (assignments.length > MAX_ASSIGNMENTS)
    refuseFaults([`there are ${assignments.length} assignments; the limit is ${MAX_ASSIGNMENTS}`]);
  if (assignments.some(({ path }) => path === "")) refuseFaults(["an assignment has no path"]);
  return assignments.map(({ path, value }) => ({
    path,
    value: value === "" ? undefined : parseJson(`the value of ${excerpt(path)}`, value),
  }));
}

const detailOf = (differences: readonly Difference[]): string =>
  differences.map(({ path }) => path.replace(/^settings\./, "")).join(", ");

export async function configureCluster(
  schema: SettingsSchema,
  state: ClusterState,
  request: ChangeSettingsRequest,
): Promise<Configured> {
  const reader = new ValueReader();
  const wanted = assignedValues(reader, schema, assignmentsIn(request), (leaf) =>
    valueIn(state.secretConfiguration.get(), leaf),
  );
  refuseFaults(reader.faults.map(faultText));
  const { cluster, differences, faults, warnings } = await clusterUpdate(schema, state, wanted);
  refuseFaults(faults.map(faultText));
  const onNodes = [...state.records.values()].flatMap((record) =>
    record.deleted ? [] : nodeValueFaults(schema, cluster, record, nodeValuesOf(schema, cluster, record)),
  );
  refuseFaults(onNodes.map(faultText));
  return {
    change: { cluster, event: { action: "cluster.configure", detail: detailOf(differences) } },
    differences,
    warnings,
  };
}

export function configureNode(schema: SettingsSchema, state: ClusterState, request: ChangeSettingsRequest): Configured {
  const { nodeId } = request;
  const stored = state.records.get(nodeId);
  if (!stored || stored.deleted) throw new RpcError(Code.NOT_FOUND, `there is no node ${excerpt(nodeId)}`);
  const cluster = withClusterValues(state.cluster, []);
  const before = nodeValuesOf(schema, cluster, stored);
  const assignments = assignmentsIn(request);
  const reader = new ValueReader();
  const values = new Map(before);
  for (const [path, value] of assignedValues(reader, schema, assignments, (leaf) => before.get(leaf.path))) {
    const setting = schema.leaves.get(path)?.setting;
    // An empty map overrides nothing.
    const isNone = value === undefined || (setting?.kind === "map" && Object.keys(value ?? {}).length === 0);
    const isNamed = !before.has(path) && assignments.some((each) => each.path === path);
    if (setting?.scope !== "node" && (!isNone || isNamed))
      reader.refuse(path, `${CLUSTER_ONLY}; use "cairnctl cluster configure"`);
    else if (isNone) values.delete(path);
    else values.set(path, value);
  }
  refuseFaults(reader.faults.map(faultText));
  refuseFaults(nodeValueFaults(schema, cluster, stored, values).map(faultText));
  const node = NodeRecord.create(stored) as StoredNodeRecord;
  setNodeValues(schema, cluster, node, values);
  const differences = onNode(node.node, valueDifferences(schema, before, values));
  const event = { action: "node.configure", nodeId, detail: detailOf(differences) };
  return {
    change: { node, ...(state.cluster.settingsKey.length === 0 && { cluster }), event },
    differences,
    warnings: [],
  };
}
