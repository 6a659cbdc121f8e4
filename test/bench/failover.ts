import { setTimeout as sleep } from "node:timers/promises";
import { ManagementRpc } from "../../proto/generated/index.ts";
import { startCluster } from "../harness/cluster.ts";
import { bareEtcdCluster, callEtcd } from "./bare-etcd-cluster.ts";
import { type Bench, type Row, sample, timed } from "./figures.ts";

const ATTEMPT_EVERY_MS = 25;
/** Raft's election timer is random between 1 and 2 s, so a median needs many samples. */
const SAMPLES_PER_RUN = 5;
/** A member that has just started has its election timer run ahead. */
const SETTLE_MS = 2000;

/** The best that a client of bare etcd can do: it starts a new put without waiting for those that hang. */
async function firstPut(machine): Promise<void> {
  const done = new AbortController();
  for (let attempts = 0; attempts < 1000 && !done.signal.aborted; attempts++) {
    callEtcd(machine, "kv/put", { key: "aw==", value: "dg==" }, done.signal).then(
      () => done.abort(),
      () => {},
    );
    await sleep(ATTEMPT_EVERY_MS, undefined, { signal: done.signal }).catch(() => {});
  }
  if (!done.signal.aborted) throw new Error("bare etcd took no write");
}

/** From the leader's loss of power to a write acknowledged through a surviving node. */
export async function failover(bench: Bench): Promise<Row[]> {
  const count = bench.runs * SAMPLES_PER_RUN;
  const bare = await bareEtcdCluster(bench);
  const baseline = await sample(count, async () => {
    await bare.leader();
    await sleep(SETTLE_MS);
    const leader = await bare.leader();
    await bare.local.kill(leader.name);
    const ms = await timed(() => firstPut(bare.machines.find((machine) => machine !== leader)));
    await bare.local.start(leader.name);
    return ms;
  });
  await bare.local.down();

  const cluster = await startCluster(bench, { controlPlanes: 3 });
  const samples = await sample(count, async () => {
    await cluster.waitForHealth();
    await sleep(SETTLE_MS);
    const leader = await cluster.leader();
    const channel = cluster.channelTo(cluster.nodes.find((node) => node !== leader));
    const write = () =>
      channel.unary(ManagementRpc.updateNodeLabels, { id: leader.nodeId, set: { at: String(Date.now()) } });
    await write();
    await cluster.local.kill(leader.name);
    const ms = await timed(write);
    await cluster.local.start(leader.name);
    return ms;
  });
  const measure = "leader loses power, to a management write accepted";
  return [
    { measure, unit: "ms", samples, baseline: { name: "bare three-member etcd", samples: baseline }, target: 1.5 },
  ];
}
