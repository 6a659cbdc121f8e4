import { HEARTBEAT_TIMEOUT_MS } from "../../plugins/curator/nodes/heartbeats.ts";
import { startCluster } from "../harness/cluster.ts";
import { waitFor } from "../harness/machines.ts";
import { Swarm } from "../harness/swarm.ts";
import { duringArrivals, untilAllAreDown } from "../harness/swarm-checks.ts";
import type { Bench, Row } from "./figures.ts";
import { cpuMs } from "./processes.ts";

const NODES = 5000;
const SWARM_PROCESSES = 4;
const JOIN_DEADLINE_MS = 900_000;

/** 5,000 enrolled nodes start in the same moment, as when a hall's power returns. */
export async function powerOn(bench: Bench): Promise<Row[]> {
  const cluster = await startCluster(bench, { controlPlanes: 3 });
  const swarm = await Swarm.start(bench, cluster, SWARM_PROCESSES);
  await swarm.growTo(NODES, 8);
  await untilAllAreDown(cluster, swarm);
  const sides = { "the three members'": await cluster.local.machines(), "the nodes' own": swarm.programs };
  const used = () =>
    Promise.all(
      Object.values(sides).map(async (side) =>
        (await Promise.all(side.map(({ pid }) => cpuMs(pid)))).reduce((sum, ms) => sum + ms),
      ),
    );
  const before = await used();
  let after = before;
  const arrive = async (): Promise<void> => {
    const joined = swarm.powerOn().then(() => true);
    await waitFor("every node to join", () => joined, { ms: JOIN_DEADLINE_MS });
    after = await used();
  };
  const { ms, calledDead, lostLocks } = await duringArrivals(cluster, arrive, 2 * HEARTBEAT_TIMEOUT_MS);
  return [
    { measure: "5,000 nodes power on, to all joined", unit: "s", samples: [ms / 1000] },
    ...Object.keys(sides).map((whose, index) => ({
      measure: `... ${whose} processor time for each node`,
      unit: "ms",
      samples: [(after[index] - before[index]) / NODES],
    })),
    { measure: "... called dead after they were heard", unit: "nodes", samples: [calledDead], target: 0 },
    { measure: "... the leader loses its lock", unit: "times", samples: [lostLocks], target: 0 },
  ];
}
