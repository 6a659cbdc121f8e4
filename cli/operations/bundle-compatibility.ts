// Nodes of the first release take any trusted bundle, so cairnctl judges the change for them before it sends one.

import { refusal } from "../../lib/bundle/reader.ts";
import {
  type Installation,
  incompatible,
  installationsOf,
  type VersionRule,
  whyNoChange,
  whyNoChangesInTurn,
} from "../../lib/bundle/version-skew.ts";
import { namesNone } from "../../lib/compatibility/updates.ts";
import type { Caller } from "../../lib/rpc/channel.ts";
import { printable } from "../../lib/text/text.ts";
import type { Target } from "../session/node-access.ts";
import { listNodes, nameOf } from "../session/nodes.ts";
import type { CheckedBundle } from "./bundle-upload.ts";

export async function checkNodeUpdate(
  rules: readonly VersionRule[],
  { record, caller }: Target,
  { version, components }: CheckedBundle,
): Promise<void> {
  const [node] = installationsOf(record ? [record] : []);
  if (!node || !namesNone(node.components)) return;
  const problem = whyNoChange(rules, node, components, installationsOf(await listNodes(caller)));
  if (problem) throw incompatible(version, problem);
}

/** Checks first the nodes that most rules depend on. The leader knows the true order, and may still refuse. */
export async function checkClusterUpdate(
  rules: readonly VersionRule[],
  caller: Caller,
  { version, components, deltaFrom }: CheckedBundle,
): Promise<void> {
  const records = await listNodes(caller);
  const other = records.find(({ status }) => status && status.version !== version && status.version !== deltaFrom);
  if (deltaFrom && other) {
    const running = `${nameOf(other)} runs version ${printable(other.status?.version ?? "")}`;
    throw refusal(`it is a delta from version ${deltaFrom}, and ${running}; use the .bundle file`);
  }
  const weight = (node: Installation): number => rules.filter((rule) => rule.concernsAll(node)).length;
  const nodes = installationsOf(records).sort((a, b) => weight(b) - weight(a));
  const problem = whyNoChangesInTurn(rules, nodes, components);
  if (problem) throw incompatible(version, problem);
}
