// The checks of `npm run bench -- scale`, on a small swarm.
import t from "tap";
import { ManagementRpc } from "../../proto/generated/index.ts";
import { startCluster } from "../harness/cluster.ts";
import { refusal } from "../harness/light-nodes.ts";
import { Swarm } from "../harness/swarm.ts";
import {
  changeLeader,
  duringArrivals,
  etcdCounts,
  needlessDeliveries,
  untilAllAreDown,
  writesDuringHeartbeats,
} from "../harness/swarm-checks.ts";

const cluster = await startCluster(t, { controlPlanes: 3 });
const alone = await etcdCounts(cluster);
const swarm = await Swarm.start(t, cluster);
await swarm.growTo(40);

t.test("nodes' watches add no watch to etcd", async (t) => {
  const { watchers, revision } = await etcdCounts(cluster);
  t.ok(alone.watchers > 0 && revision > alone.revision, "etcd's counts are live");
  t.equal(watchers, alone.watchers);
});

t.test("pages give each node once, and a client that knows no pages gets them all", async (t) => {
  const getNodes = (request) => cluster.client.unary(ManagementRpc.getNodes, request);
  const idsOf = ({ nodes }) => nodes.map(({ id }) => id);
  for (const [filter, pageSize, sizes] of [
    ["", 20, [20, 20, 3]],
    ["", 43, [43]],
    ['"consensus" in node.roles', 1, [1, 1, 1]],
  ]) {
    const [whole, pages] = [await getNodes({ filter }), [await getNodes({ filter, pageSize })]];
    while (pages.at(-1).nextPageToken) {
      pages.push(await getNodes({ filter, pageSize, pageToken: pages.at(-1).nextPageToken }));
    }
    t.same(
      pages.map(({ nodes }) => nodes.length),
      sizes,
    );
    t.same([pages.flatMap(idsOf), ""], [idsOf(whole), whole.nextPageToken]);
  }
  t.match(await refusal(getNodes({ pageToken: "2" })), /^INVALID_ARGUMENT: page_token/);
  const watch = cluster.client.stream(ManagementRpc.watchNodes, { pageSize: 1 });
  t.match(await refusal(watch.next()), /^INVALID_ARGUMENT: a watch has no pages/);
});

t.test("a change of one node is sent to that node alone", async (t) => {
  t.equal(await needlessDeliveries(cluster, swarm, 5), 0);
});

t.test("heartbeats write nothing to etcd", async (t) => {
  t.equal(await writesDuringHeartbeats(cluster, swarm), 0);
});

t.test("nodes that power on together all join, and the leader calls none dead and keeps its lock", async (t) => {
  await untilAllAreDown(cluster, swarm);
  t.has(await duringArrivals(cluster, () => swarm.powerOn()), { calledDead: 0, lostLocks: 0 });
});

t.test(
  "after the leader loses power every node finds the next, which calls none dead and keeps its lock",
  async (t) => {
    t.has(await changeLeader(cluster, swarm), { calledDead: 0, lostLocks: 0 });
  },
);
