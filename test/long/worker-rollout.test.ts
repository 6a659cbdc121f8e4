import t from "tap";
import { ClusterUpdateRpc, RolloutPhase, RolloutState } from "../../proto/generated/index.ts";
import { outputOf, startCluster } from "../harness/cluster.ts";
import { waitFor } from "../harness/machines.ts";
import { bundleOf, VERSION_1 } from "../harness/versions.ts";

const two = await bundleOf("2");
const cluster = await startCluster(t, { ...VERSION_1, workers: 2 });
const [, updatedFirst, down] = cluster.nodes;
const update = (...args) => outputOf(cluster.cairnctl("cluster", "update", ...args));
const versions = async () =>
  Object.fromEntries((await cluster.json("node", "list")).map(({ hostname, status }) => [hostname, status.version]));
const untilRollout = (what, check) =>
  waitFor(what, async () => check(await cluster.client.unary(ClusterUpdateRpc.getRollout, {})), {
    cluster: cluster.local,
  });
const waitsForDown = ({ detail }) => /\bm3 to be back in service/.test(detail) && !/m2/.test(detail);

await t.test("a worker that is down uses up the allowance, so no other is rebooted", async (t) => {
  await cluster.local.kill(down.name);
  await update(two, "--no-wait");
  await untilRollout("the rollout to wait for the worker that is down", waitsForDown);
  t.same(await versions(), { m1: "2", m2: "1", m3: "1" });
});

await t.test("a larger allowance lets the others go first, and the last follows when it is back", async (t) => {
  await update("pause");
  await update("resume", "--max-unavailable", "2");
  await untilRollout("the other worker to be updated", ({ nodes }) =>
    nodes.some(({ hostname, phase }) => hostname === "m2" && phase === RolloutPhase.ROLLOUT_PHASE_UPDATED),
  );
  await cluster.local.start(down.name);
  await untilRollout("the rollout to end", ({ state }) => state === RolloutState.ROLLOUT_STATE_DONE);
  t.same(await versions(), { m1: "2", m2: "2", m3: "2" });
});

await t.test("the last worker fetched the bundle from the other, and not from the leader", async (t) => {
  const log = await outputOf(cluster.cairnctl("node", "logs", down.name, "--previous"));
  t.match(log, `has the rollout's bundle from ${updatedFirst.nodeId}`);
});
