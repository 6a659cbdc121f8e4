// The smallest cluster that counts as large, whose nodes spread their tries. Benchmarks do the same with thousands.
import t from "tap";
import { ManagementRpc } from "../../proto/generated/index.ts";
import { startCluster } from "../harness/cluster.ts";
import { waitFor } from "../harness/machines.ts";
import { Swarm } from "../harness/swarm.ts";
import { changeLeader, duringArrivals, untilAllAreDown } from "../harness/swarm-checks.ts";

const NODES = 500;
const UNHARMED = { calledDead: 0, lostLocks: 0 };

const cluster = await startCluster(t, { controlPlanes: 3 });
const { local, nodes } = cluster;
const swarm = await Swarm.start(t, cluster, 2);
await swarm.growTo(NODES, 8);

const untilAllAreHeard = () =>
  waitFor("every node to be heard", async () => {
    const healthy = await cluster.client.unary(ManagementRpc.getNodes, { filter: "node.health == HEALTHY" });
    return healthy.nodes.length === NODES + nodes.length && healthy.nodes;
  });

await t.test("nodes that power on together all join, and the leader calls none dead and keeps its lock", async (t) => {
  await untilAllAreDown(cluster, swarm);
  t.has(await duringArrivals(cluster, () => swarm.powerOn()), UNHARMED);
});

await t.test("nodes that boot before the control plane all join once it is up", async (t) => {
  await swarm.powerOff();
  for (const { name } of nodes) await local.kill(name);
  const joined = swarm.powerOn().then(() => true);
  for (const { name } of nodes) await local.start(name);
  await waitFor("every node to join", () => joined);
  t.equal((await untilAllAreHeard()).length, NODES + nodes.length);
});

await t.test("nodes that have dropped their leader come back after the whole control plane was down", async (t) => {
  for (const { name } of nodes) await local.kill(name);
  await waitFor("every node to drop the leader", async () => (await swarm.tally()).leaderless === NODES);
  for (const { name } of nodes) await local.start(name);
  t.equal((await untilAllAreHeard()).length, NODES + nodes.length);
});

await t.test("after the leader loses power every node finds the next", async (t) => {
  t.has(await changeLeader(cluster, swarm), UNHARMED);
});
