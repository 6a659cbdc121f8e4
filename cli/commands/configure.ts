// The work of "cluster configure" and "node configure".
import { hasReleasedField, pluginSettingKey, treePath } from "../../lib/compatibility/settings.ts";
import type { Group } from "../../lib/settings/schema.ts";
import { builtInSettings } from "../../plugins/list.ts";
import {
  type ChangeSettingsResponse,
  type ClusterConfiguration,
  ManagementRpc,
  SettingsRpc,
} from "../../proto/generated/index.ts";
import type { OutputOptions } from "../output/output.ts";
import { progress } from "../output/terminal.ts";
import { resolveNode } from "../session/nodes.ts";
import type { Session } from "../session/session.ts";
import { parseSettings } from "../settings/assignments.ts";
import { showChanges, showWarnings } from "../settings/changes.ts";
import { clusterDeclarations, needsUpdate, requireDeclarations } from "../settings/declarations.ts";
import { assignmentsOf, isReleased, type Operand, releasedOperand, splitOperand } from "../settings/operands.ts";
import { prepareSettings } from "../settings/preparation.ts";
import { followingTrial } from "../settings/trials.ts";

async function changeSettings(
  session: Session,
  root: Group,
  operands: readonly Operand[],
  nodeId = "",
): Promise<ChangeSettingsResponse> {
  const given = await assignmentsOf(root, operands);
  await prepareSettings(session, given);
  const assignments = given.map(({ path, value }) => ({
    path,
    value: value === undefined ? "" : JSON.stringify(value),
  }));
  const change = async (): Promise<ChangeSettingsResponse> => {
    const response = await session.client.unary(SettingsRpc.changeSettings, { nodeId, assignments });
    showWarnings(response.warnings);
    return response;
  };
  const paths = assignments.map(({ path }) => path);
  return followingTrial(session, root, paths, change);
}

async function configureByMask({ client }: Session, operands: readonly string[]): Promise<ClusterConfiguration> {
  const { configuration: newConfig, paths, notes } = parseSettings(operands, await builtInSettings());
  const { configuration: baseConfig } = await client.unary(ManagementRpc.getClusterInfo, {});
  const request = { baseConfig, newConfig, updateMask: { paths } };
  const { resultingConfig } = await client.unary(ManagementRpc.configureCluster, request);
  for (const note of notes) progress(note);
  return resultingConfig ?? newConfig;
}

/**
 * Rewrites an operand for a leader of the first release, which has only that release's settings, under their old names.
 */
async function forOlderLeader(operand: Operand): Promise<string> {
  const { root, leaves } = await builtInSettings();
  if (isReleased(root, operand) || pluginSettingKey(treePath(operand.path))) {
    if (/^\s*\{\s*"from_(file|env)"/.test(operand.text ?? "")) throw needsUpdate("secrets of plugins");
    return releasedOperand(operand);
  }
  const [{ path, value } = { path: "" }] = await assignmentsOf(root, [operand]);
  if (leaves.has(path) && !hasReleasedField(path)) throw needsUpdate(path);
  return releasedOperand({ path, text: value === undefined ? undefined : JSON.stringify(value) });
}

/** Returns the configuration afterwards. */
export async function configureCluster(
  session: Session,
  typed: readonly string[],
): Promise<ClusterConfiguration | null> {
  const operands = typed.map(splitOperand);
  const root = await clusterDeclarations(session.client);
  if (!root) return configureByMask(session, await Promise.all(operands.map(forOlderLeader)));
  if (operands.every((operand) => isReleased(root, operand))) return configureByMask(session, typed);
  await changeSettings(session, root, operands);
  return (await session.client.unary(ManagementRpc.getClusterInfo, {})).configuration;
}

export async function configureNode(
  session: Session,
  name: string,
  typed: readonly string[],
  { output }: OutputOptions,
): Promise<void> {
  const operands = typed.map(splitOperand);
  const root = await requireDeclarations(session.client, "settings of single nodes");
  const { changes } = await changeSettings(session, root, operands, (await resolveNode(session.client, name)).id);
  showChanges(output, changes, "The node already has these values.");
}
