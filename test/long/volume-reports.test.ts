import { setTimeout as sleep } from "node:timers/promises";
import t from "tap";
import { outputOf, startCluster } from "../harness/cluster.ts";
import { waitFor } from "../harness/machines.ts";

/** This is longer than the leader's lease. */
const FROZEN_MS = 14_000;
const cluster = await startCluster(t, { workers: 1, kubernetes: true });
const cairnctl = (...args) => outputOf(cluster.cairnctl(...args));
const untilReported = () =>
  waitFor("the worker's pool", async () => /^local +m2/m.test(await cairnctl("volume", "pools")));

await t.test("a node that leads again, after it has lost its lock, is told of the workers' pools again", async (t) => {
  await untilReported();
  const { pid } = await cluster.local.machine("m1");
  process.kill(pid, "SIGSTOP");
  await sleep(FROZEN_MS).finally(() => process.kill(pid, "SIGCONT"));
  const log = () => cairnctl("node", "logs", "m1", "role.curator.election");
  await waitFor("a second term", async () => /not leading.*: leading/s.test(await log()));
  t.ok(await untilReported());
});
