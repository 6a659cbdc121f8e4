// Checks a whole cluster file against the cluster, and says what applying it would change. Nothing here stores anything.
import { isDeepStrictEqual } from "node:util";
import type { Json } from "cairn-os/plugin";
import { labelFaults } from "cairn-os/plugin/control-plane";
import { type ClusterRecord, type Node, NodeRecord } from "cairn-os/plugin/messages";
import { Code, entryOf, failedWith } from "cairn-os/plugin/rpc";
import {
  clusterFileOf,
  flattened,
  joinPath,
  nodeValuesOf,
  type SettingFault,
  type SettingsSchema,
  suggestion,
  ValueReader,
  valueIn,
  withStoredSecrets,
} from "cairn-os/plugin/settings";
import { excerpt, messageOf } from "cairn-os/plugin/text";
import type { StoredNodeRecord, Term } from "../curator/api.ts";
import {
  CLUSTER_ONLY,
  clusterUpdate,
  type Difference,
  nodeDifferences,
  nodeValueFaults,
  roleRequest,
} from "./changes.ts";
import { describingRules, membersOf, plainRule, shownRules } from "./export.ts";
import { type CompiledRule, compileRules, type DesiredNode, desiredNode, type Rule } from "./rules.ts";

const MAX_RULES_BYTES = 256 * 1024;

export interface Situation {
  readonly schema: SettingsSchema;
  readonly term: Term;
  readonly knownRoles: readonly string[];
  readonly stored: readonly CompiledRule[];
  readonly signal: AbortSignal;
}

export interface Plan {
  readonly cluster: ClusterRecord;
  readonly rules: readonly CompiledRule[];
  readonly differences: readonly Difference[];
  readonly warnings: readonly string[];
  readonly nodesWithRoleRules: readonly string[];
}

/** The file once its form has been checked. */
interface Document {
  readonly settings?: Json;
  readonly nodes?: readonly (Partial<Omit<Rule, "settings">> & { readonly settings?: Json })[];
}

function wantedValues(
  reader: ValueReader,
  { schema, term }: Situation,
  { settings }: Document,
): Map<string, Json | undefined> {
  const given = new Map(flattened(schema.root, settings));
  const configuration = term.state.secretConfiguration.get();
  // A fixed setting cannot return to its default, so it keeps its value when the file leaves it out.
  const leaves = [...schema.leaves.values()].filter(({ path, setting }) => given.has(path) || !setting.fixed);
  return new Map(
    leaves.map((leaf) => {
      const [value, at] = [given.get(leaf.path), `settings.${leaf.path}`];
      return [leaf.path, value && withStoredSecrets(reader, leaf.setting, value, valueIn(configuration, leaf), at)];
    }),
  );
}

/** A rule's `{stored: true}` stands for the secret in the present rule with the same match. */
function rulesIn(
  reader: ValueReader,
  situation: Situation,
  { nodes = [] }: Document,
  present: readonly Rule[],
): Rule[] {
  const { schema, term, knownRoles } = situation;
  // A role that the leader's image lacks can still be kept by a node that has it.
  const held = new Set([...term.state.records.values()].flatMap(({ node }) => Object.keys(node.roles)));
  return nodes.map(({ match = {}, roles, labels = {}, settings }, index) => {
    for (const [position, role] of (roles ?? []).entries()) {
      if (knownRoles.includes(role) || held.has(role)) continue;
      reader.refuse(
        `nodes[${index}].roles[${position}]`,
        `there is no role "${excerpt(role)}"; ${suggestion(role, knownRoles)}`,
      );
    }
    const values = flattened(schema.root, settings).map(([path, value]) => {
      const [setting, at] = [schema.leaves.get(path)?.setting, `nodes[${index}].settings.${path}`];
      if (setting?.scope !== "node") reader.refuse(at, `${CLUSTER_ONLY}; move it under the file's own "settings"`);
      const isSource = (rule: Rule | undefined): boolean =>
        !!rule &&
        Object.hasOwn(rule.settings, path) &&
        isDeepStrictEqual({ ...rule.match, except: 0 }, { ...match, except: 0 });
      const source = [present[index], ...present].find(isSource);
      return [path, withStoredSecrets(reader, setting, value, entryOf(source?.settings ?? {}, path), at)];
    });
    return plainRule({
      match,
      ...(roles && { roles: [...new Set(roles)].sort() }),
      labels,
      settings: Object.fromEntries(values),
    });
  });
}

/** The path in the file that a node's fault comes from: the last of the node's rules for which `speaks` is true. */
function blame({ rules }: DesiredNode, field: string, speaks: (rule: Rule) => boolean): string {
  const rule = rules.findLast(speaks);
  return rule ? `nodes[${rule.index}].${field}` : `nodes[${rules.at(-1)?.index}]`;
}

function valueFaults(
  { schema }: Situation,
  cluster: ClusterRecord,
  record: StoredNodeRecord,
  desired: DesiredNode | undefined,
): SettingFault[] {
  const values = desired?.settings ?? nodeValuesOf(schema, cluster, record);
  return nodeValueFaults(schema, cluster, record, values).map(({ path, cause }) => {
    const [field, isAbove] = [joinPath("settings", path), (own: string): boolean => path.startsWith(own)];
    return {
      path: desired ? blame(desired, field, ({ settings }) => Object.keys(settings).some(isAbove)) : field,
      cause,
    };
  });
}

/** Asks the roles whether they admit the changes. Each node is judged as if the earlier nodes had been changed. */
async function roleFaults(
  { term, signal }: Situation,
  changing: readonly (readonly [StoredNodeRecord, DesiredNode])[],
): Promise<SettingFault[]> {
  const planned = new Map<string, Node>();
  const faults: SettingFault[] = [];
  for (const [record, desired] of changing) {
    const copy = NodeRecord.create(record) as StoredNodeRecord;
    try {
      await term.roles.apply(signal, copy, roleRequest(record.node, desired.roles), planned);
      planned.set(copy.node.id, copy.node);
    } catch (error) {
      if (!failedWith(error, Code.FAILED_PRECONDITION, Code.INVALID_ARGUMENT)) throw error;
      const path = blame(desired, "roles", ({ roles }) => roles !== undefined);
      faults.push({ path, cause: `on ${record.node.hostname}: ${error.message}` });
    }
  }
  return faults;
}

async function planNodes(
  situation: Situation,
  cluster: ClusterRecord,
  rules: readonly CompiledRule[],
): Promise<Pick<Plan, "differences" | "nodesWithRoleRules"> & { faults: SettingFault[] }> {
  const { schema, term } = situation;
  const differences: Difference[] = [];
  const faults: SettingFault[] = [];
  const nodesWithRoleRules: string[] = [];
  const gaining: (readonly [StoredNodeRecord, DesiredNode])[] = [];
  const losing: typeof gaining = [];
  for await (const record of membersOf(term)) {
    let desired: DesiredNode | undefined;
    try {
      desired = desiredNode(schema, rules, term.describe(record.node));
    } catch (error) {
      faults.push({ path: "nodes", cause: messageOf(error) });
    }
    faults.push(...valueFaults(situation, cluster, record, desired));
    if (!desired) continue;
    if (desired.rules.some(({ roles }) => roles)) nodesWithRoleRules.push(record.node.id);
    const labelsAt = blame(desired, "labels", ({ labels }) => Object.keys(labels).length > 0);
    faults.push(
      ...labelFaults(desired.labels).map((cause) => ({
        path: labelsAt,
        cause: `on ${record.node.hostname}: ${cause}`,
      })),
    );
    const own = nodeDifferences(schema, cluster, record, desired);
    differences.push(...own);
    const roles = own.find(({ path }) => path === "roles");
    if (roles) (roles.rolesTaken?.length ? losing : gaining).push([record, desired]);
  }
  return {
    differences,
    nodesWithRoleRules,
    faults: [...faults, ...(await roleFaults(situation, [...gaining, ...losing]))],
  };
}

/** Returns the plan, or else the file's faults, each with its path in the file. */
export async function planApply(situation: Situation, input: Json): Promise<Plan | SettingFault[]> {
  const { schema, term, stored } = situation;
  const reader = new ValueReader();
  const document = reader.read(clusterFileOf(schema.root), input, "") as Document | undefined;
  if (!document) return reader.faults;
  const present = await describingRules(schema, term, stored);
  const wanted = wantedValues(reader, situation, document);
  const given = rulesIn(reader, situation, document, present);
  if (JSON.stringify(given).length > MAX_RULES_BYTES)
    reader.refuse("nodes", "the rules together are over the limit of 256 KiB");
  const { compiled: rules, faults } = await compileRules(given);
  if (reader.faults.length + faults.length > 0) return [...reader.faults, ...faults];

  const update = await clusterUpdate(schema, term.state, wanted);
  const nodes = await planNodes(situation, update.cluster, rules);
  const all = [
    ...update.faults.map(({ path, cause }) => ({ path: joinPath("settings", path), cause })),
    ...nodes.faults,
  ];
  if (all.length > 0) return all;
  const [before, after] = [stored, given].map((each) => JSON.stringify(shownRules(schema, each)));
  // The rules of an export differ from the stored ones only in describing the nodes as they are.
  const isSame = [stored.map(plainRule), present].some((each) => isDeepStrictEqual(each, given));
  const differences = [
    ...update.differences,
    ...(isSame ? [] : [{ path: "nodes", before, after }]),
    ...nodes.differences,
  ];
  return {
    cluster: update.cluster,
    rules,
    differences,
    warnings: update.warnings,
    nodesWithRoleRules: nodes.nodesWithRoleRules,
  };
}
