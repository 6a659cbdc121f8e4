// Shows how a cluster differs from what was asked for.
import { structuredPatch } from "diff";
import { printable } from "../../lib/text/text.ts";
import { yamlText } from "../../lib/text/yaml-text.ts";
import type { ClusterChange } from "../../proto/generated/index.ts";
import { type Format, show } from "../output/output.ts";
import { progress } from "../output/terminal.ts";

const MAX_VALUE_WIDTH = 200;
/** Comparing takes time by the square of this. */
const MAX_DIFFERING_LINES = 2000;

const parsed = (json: string): unknown => (json === "" ? null : JSON.parse(json));

/** Of a list, only the items that go and come. */
function itemLines(before: readonly unknown[], after: readonly unknown[]): string[] {
  const [was = [], now = []] = [before, after].map((items) => items.map((item) => JSON.stringify(item)));
  const lines = [
    ...was.filter((item) => !now.includes(item)).map((item) => `  - ${item}`),
    ...now.filter((item) => !was.includes(item)).map((item) => `  + ${item}`),
  ];
  return lines.length > 0 ? lines : ["  the order changes, or how often an item occurs"];
}

/** Of a long value, the lines of its YAML that go and come, with two on each side. */
function yamlLines(before: unknown, after: unknown): string[] {
  const [was = "", now = ""] = [before, after].map((value) =>
    value === null ? "" : yamlText(value, { lineWidth: 0 }),
  );
  const patch = structuredPatch("", "", was, now, "", "", { context: 2, maxEditLength: MAX_DIFFERING_LINES });
  if (!patch) return [`  over ${MAX_DIFFERING_LINES} lines change; --output json has both values`];
  return patch.hunks.flatMap(({ lines }, index) => [
    ...(index > 0 ? ["  ..."] : []),
    ...lines.map((line) => `  ${line[0]} ${line.slice(1)}`),
  ]);
}

/** Whether a value, or an item of a list, is too wide for a line. */
const isLong = (value: unknown): boolean =>
  [value].flat().some((item) => JSON.stringify(item).length > MAX_VALUE_WIDTH);

function changeLines({ nodeId, hostname, path, before, after }: ClusterChange): string[] {
  const subject = nodeId ? `node ${hostname || nodeId}: ${path}` : path;
  if (before === after) return [`${subject}: a secret changes`];
  const [was, now] = [parsed(before), parsed(after)];
  if (isLong(was) || isLong(now)) return [`${subject}:`, ...yamlLines(was, now)];
  if (Array.isArray(was) && Array.isArray(now)) return [`${subject}:`, ...itemLines(was, now)];
  const shown = (json: string): string => json || "(not set)";
  return [`${subject}: ${shown(before)} -> ${shown(after)}`];
}

export function changesText(changes: readonly ClusterChange[]): string {
  return changes.flatMap(changeLines).map(printable).join("\n");
}

/** With no changes, no table is printed and `none` goes to standard error. */
export function showChanges(format: Format, changes: readonly ClusterChange[], none: string): void {
  const data = changes.map(({ nodeId, hostname, path, before, after }) => ({
    ...(nodeId && { nodeId, hostname }),
    path,
    before: parsed(before),
    after: parsed(after),
  }));
  if (changes.length === 0) progress(none);
  if (changes.length > 0 || format !== "table") show(format, data, () => changesText(changes));
}

export function showWarnings(warnings: readonly string[]): void {
  for (const warning of warnings) progress(`Warning: ${warning}.`);
}
