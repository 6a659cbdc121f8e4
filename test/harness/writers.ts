import { setTimeout as sleep } from "node:timers/promises";
import { ManagementRpc } from "../../proto/generated/index.ts";
import type { RunningCluster } from "./cluster.ts";
import { waitFor } from "./machines.ts";

const MAX_WRITES = 20_000;

/**
 * Counts upwards in a label of a node, reading each value back before the next write. A write that was acknowledged
 * and then lost therefore shows as a fault, and so does any call that fails.
 */
export function startWriter(cluster: RunningCluster, id: string, key = "count", pauseMs = 50) {
  const faults: string[] = [];
  let count = 0;
  let stopping = false;
  const run = async () => {
    while (!stopping && count < MAX_WRITES) {
      const { nodes } = await cluster.client.unary(ManagementRpc.getNodes, {});
      const seen = Number(nodes.find((node) => node.id === id).labels[key] ?? 0);
      if (seen !== count) faults.push(`read ${seen} after ${count} was acknowledged`);
      await cluster.client.unary(ManagementRpc.updateNodeLabels, { id, set: { [key]: String(count + 1) } });
      count++;
      await sleep(pauseMs);
    }
  };
  const running = run().catch((error) => faults.push(`a call failed: ${error.message}`));
  /** Waits until it has written and read back once more, or has given up. */
  const progress = async () => {
    const from = count;
    await waitFor("more writes", () => count > from + 1 || faults.length > 0, { cluster: cluster.local });
  };
  return {
    progress,
    async stop() {
      await progress().finally(() => (stopping = true));
      await running;
      return faults;
    },
  };
}
