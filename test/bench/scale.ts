import { setTimeout as sleep } from "node:timers/promises";
import { HEARTBEAT_TIMEOUT_MS } from "../../plugins/curator/nodes/heartbeats.ts";
import { ManagementRpc } from "../../proto/generated/index.ts";
import { outputOf, type RunningCluster, startCluster } from "../harness/cluster.ts";
import { scrape } from "../harness/prometheus.ts";
import { Swarm } from "../harness/swarm.ts";
import { changeLeader, etcdCounts, needlessDeliveries, writesDuringHeartbeats } from "../harness/swarm-checks.ts";
import { type Bench, median, type Row, sample, timed } from "./figures.ts";
import { cpuDuring, residentMiB } from "./processes.ts";

const [FEW, MANY] = [1000, 10_000];
const SWARM_PROCESSES = 4;
/** One round of heartbeats. */
const WINDOW_MS = 5000;
const SETTLE_MS = 15_000;
const RECONNECT_DEADLINE_MS = 600_000;

/** What the leader uses while nothing changes, and how long the questions take that grow with the cluster. */
async function leaderCosts(cluster: RunningCluster, runs: number) {
  await sleep(SETTLE_MS);
  const { name, pid } = await cluster.local.machine((await cluster.leader()).name);
  const memory: number[] = [];
  const cpu = await sample(runs, async () => {
    memory.push(await residentMiB(pid));
    const [ms] = await cpuDuring([pid], () => sleep(WINDOW_MS));
    return (ms * 1000) / WINDOW_MS;
  });
  const times = (work: () => Promise<unknown>) => sample(runs, () => timed(work));
  const get = (path: string) => async () => {
    const { status, body } = await scrape(cluster.local, name, path, cluster.context.credentials);
    if (status !== 200) throw new Error(`${path}: ${body}`);
  };
  return {
    cpu,
    memory,
    list: await times(() => outputOf(cluster.cairnctl("node", "list"))),
    health: await times(() => outputOf(cluster.cairnctl("cluster", "health"))),
    metrics: await times(get("/metrics")),
    discovery: await times(get("/discovery")),
  };
}

/** Times a write each second for as long as `work` takes. */
async function writesDuring(cluster: RunningCluster, id: string, work: Promise<unknown>): Promise<number[]> {
  const times: number[] = [];
  const finished = work.then(() => true);
  while (!(await Promise.race([finished, sleep(1000)]))) {
    const request = { id, set: { count: String(times.length) } };
    times.push(await timed(() => cluster.client.unary(ManagementRpc.updateNodeLabels, request)));
  }
  return times;
}

/** The leader's cost at 1,000 and at 10,000 nodes, and what must hold of 10,000. */
export async function scale(bench: Bench): Promise<Row[]> {
  const cluster = await startCluster(bench, { controlPlanes: 3 });
  const alone = await etcdCounts(cluster);
  const swarm = await Swarm.start(bench, cluster, SWARM_PROCESSES);
  const costsAt = async (size: number) => {
    console.error(`${size} nodes are up after ${Math.round((await timed(() => swarm.growTo(size, 8))) / 1000)} s`);
    const costs = await leaderCosts(cluster, bench.runs);
    console.error(
      Object.entries(costs)
        .map(([name, samples]) => `${name} ${Math.round(median(samples))}`)
        .join(", "),
    );
    return costs;
  };
  const [few, many] = [await costsAt(FEW), await costsAt(MANY)];
  const addedWatches = (await etcdCounts(cluster)).watchers - alone.watchers;
  const writes = await writesDuringHeartbeats(cluster, swarm);
  const needless = await needlessDeliveries(cluster, swarm, 100);
  const changing = changeLeader(cluster, swarm, RECONNECT_DEADLINE_MS, 2 * HEARTBEAT_TIMEOUT_MS);
  const writeTimes = await writesDuring(cluster, swarm.ids[0], changing);
  const { calledDead, lostLocks, ms } = await changing;

  const ratio = (key: keyof typeof few, measure: string, unit: string): Row => ({
    measure: `${measure}, 10,000 nodes`,
    unit,
    samples: many[key],
    baseline: { name: "1,000 nodes", samples: few[key] },
    target: 11,
  });
  const none = (measure: string, unit: string, count: number): Row => ({ measure, unit, samples: [count], target: 0 });
  return [
    ratio("cpu", "leader's CPU", "ms/s"),
    ratio("memory", "leader's memory", "MiB"),
    { measure: "the same", unit: "MiB", samples: many.memory, target: 1024 },
    ratio("list", "`cairnctl node list`", "ms"),
    ratio("health", "`cairnctl cluster health`", "ms"),
    ratio("metrics", "the leader's `/metrics`", "ms"),
    ratio("discovery", "`/discovery`", "ms"),
    none("etcd's writes during 20,000 heartbeats", "writes", writes),
    none("etcd watches added by 10,000 nodes", "watches", addedWatches),
    none("sent to nodes that it does not concern, over 100 changes", "messages", needless),
    { measure: "leader loses power, to all 10,000 heard again", unit: "s", samples: [ms / 1000], target: 60 },
    { measure: "... a write meanwhile", unit: "ms", samples: writeTimes },
    none("... living nodes called dead", "nodes", calledDead),
    none("... the new leader loses its lock", "times", lostLocks),
  ];
}
