import { configurationFromOperands } from "../../cli/settings/founding.ts";
import type { Outcome } from "./cairnctl.ts";
import type { RunningCluster } from "./cluster.ts";

/** Takes what `params bootstrap --set` does. */
export const foundedWith = (...operands: string[]) => configurationFromOperands(operands);

/** `cluster configure`, or with `node` that node's, whatever its exit status. Undefined resets a setting. */
export function configuring(cluster: RunningCluster, values: object, node?: string): Promise<Outcome> {
  const words = Object.entries(values).map(([path, value]) =>
    value === undefined ? `${path}-` : `${path}=${JSON.stringify(value)}`,
  );
  return cluster.cairnctl(...(node ? ["node", "configure", node] : ["cluster", "configure"]), ...words);
}
