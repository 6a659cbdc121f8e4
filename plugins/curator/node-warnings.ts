import type { Node } from "cairn-os/plugin/messages";

const MAX_WARNINGS = 32;

/** What nodes have said is amiss without being a problem, from nodes as `Term.describe` gives them. */
export function nodeWarnings(nodes: readonly Node[]): string[] {
  const all = nodes.flatMap(({ hostname, report }) => (report?.warnings ?? []).map((text) => `${hostname}: ${text}`));
  return all.length <= MAX_WARNINGS ? all : [...all.slice(0, MAX_WARNINGS), `and ${all.length - MAX_WARNINGS} more`];
}
