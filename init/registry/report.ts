import { excerpt } from "../../lib/text/text.ts";
import type { NodeReport, PluginStatus } from "../../proto/generated/index.ts";
import { isUnder } from "../runtime/log-tree.ts";
import type { RunnableStatus } from "../runtime/scope.ts";
import type { PluginState } from "./reconciler.ts";

/** The runnable that the reconciler runs as, and so the first part of every plugin's name in the tree. */
export const ROLE_SCOPE = "role";

/** The limits that node.proto sets for a report. */
const MAX_PROBLEMS = 16;
const MAX_PROBLEM_LENGTH = 512;

export const isWell = ({ state, problem }: RunnableStatus): boolean =>
  (state === "healthy" || state === "done") && !problem;

export type PluginHealth = Pick<PluginStatus, "name" | "state" | "waitingFor">;

/** A running plugin is healthy when every runnable below it is. */
export function pluginStatuses(states: readonly PluginState[], tree: readonly RunnableStatus[]): PluginHealth[] {
  return states.map(({ plugin: { name }, state, waitingFor }) => {
    if (state !== "running") return { name, state: state === "stuck" ? "stopping" : state, waitingFor };
    const unwell = tree.filter((runnable) => isUnder(runnable.name, `${ROLE_SCOPE}.${name}`) && !isWell(runnable));
    return {
      name,
      state: unwell.length > 0 ? "starting" : "healthy",
      waitingFor: unwell.map((r) => r.name).join(", "),
    };
  });
}

/**
 * Lists the healthy plugins and all that is wrong or unfinished. Faults come first, since the console shows only a few.
 */
export function reportOf(
  plugins: readonly PluginHealth[],
  faults: readonly string[],
): Pick<NodeReport, "healthyRoles" | "problems"> {
  const isExplained = ({ name, state }: PluginHealth): boolean =>
    state === "starting" && faults.some((fault) => isUnder(fault.split(":", 1)[0] ?? "", `${ROLE_SCOPE}.${name}`));
  const unsettled = plugins.filter((plugin) => !["healthy", "off"].includes(plugin.state) && !isExplained(plugin));
  return {
    healthyRoles: plugins.filter(({ state }) => state === "healthy").map(({ name }) => name),
    problems: [
      ...faults,
      ...unsettled.map(
        ({ name, state, waitingFor }) => `${name} is ${state === "waiting" ? `waiting for ${waitingFor}` : state}`,
      ),
    ]
      .slice(0, MAX_PROBLEMS)
      .map((problem) => excerpt(problem, MAX_PROBLEM_LENGTH)),
  };
}
