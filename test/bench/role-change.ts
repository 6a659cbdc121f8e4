import { once } from "node:events";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { projectPath } from "../../image/project.ts";
import { writeAtomically } from "../../lib/files/files.ts";
import { EtcdClient } from "../../plugins/consensus/etcd/etcd-client.ts";
import { ManagementRpc, NodeServiceRpc } from "../../proto/generated/index.ts";
import { type LocalNode, type RunningCluster, startCluster } from "../harness/cluster.ts";
import { bundleLikeInit } from "../harness/fabric-program.ts";
import { bareEtcdCluster } from "./bare-etcd-cluster.ts";
import { type Bench, type Row, sample, timed } from "./figures.ts";
import { residentMiB } from "./processes.ts";

const SAMPLES_PER_RUN = 20;
/** Lets the aftermath of one change, such as the node's report, pass before the next. */
const PAUSE_MS = 150;
const CHANGES = 1000;
const IDLE_MS = 30_000;

const initWithStopwatch = () => bundleLikeInit("init/main.ts", [projectPath("test/bench/stopwatch-plugin.ts")]);

/** Gives and takes a node's role through the leader. Each call returns when the node's log shows the effect. */
async function stopwatchOn(cluster: RunningCluster, node: LocalNode) {
  const leader = cluster.channelTo(await cluster.leader());
  const log = cluster.channelTo(node).stream(NodeServiceRpc.getLogs, { name: "role", tail: 0, follow: true });
  const answers: number[] = [];
  const change = async (stopwatch: boolean, effect: RegExp): Promise<RegExpMatchArray> => {
    const logged = async () => {
      for (;;) {
        const { entries } = (await log.next()).value;
        const found = entries.map(({ message }) => effect.exec(message)).find(Boolean);
        if (found) return found;
      }
    };
    const request = { id: node.nodeId, roles: { stopwatch } };
    const [found, ms] = await Promise.all([
      logged(),
      timed(() => leader.unary(ManagementRpc.updateNodeRoles, request)),
    ]);
    if (stopwatch) answers.push(ms);
    return found;
  };
  // The log is followed from this entry on.
  const following = log.next();
  await sleep(1000);
  await leader.unary(ManagementRpc.updateNodeRoles, { id: node.nodeId, roles: { stopwatch: true } });
  await following;
  const take = () => change(false, /^stop stopwatch$/);
  await take();
  return { answers, take, give: async () => BigInt((await change(true, /^reading (\d+)$/))[1]) };
}

/** Gives a function that times a put at the leader of three bare members, until a watch there has its event. */
async function bareWatch(bench: Bench): Promise<() => Promise<number>> {
  const etcd = new EtcdClient((await (await bareEtcdCluster(bench)).leader()).endpoint);
  const key = Buffer.from("role");
  const watch = etcd.open("Watch", "watch").on("error", () => {});
  watch.write({ create_request: { key } });
  await once(watch, "data");
  return () =>
    timed(() => {
      const event = once(watch, "data");
      return Promise.race([event, etcd.kv.put({ key, value: Buffer.alloc(300) }).then(() => event)]);
    });
}

/** From sending a role change to three members' leader, to the start hook on a fourth node. The two take turns. */
export async function roleChange(bench: Bench): Promise<Row[]> {
  const cluster = await startCluster(bench, { controlPlanes: 3, workers: 1, init: await initWithStopwatch() });
  const stopwatch = await stopwatchOn(cluster, cluster.nodes[3]);
  const put = await bareWatch(bench);
  const [baseline, stores] = [[], []];
  const [file, state] = [join((await cluster.local.machine("m4")).data, "stopwatch"), Buffer.alloc(4096)];
  const samples = await sample(bench.runs * SAMPLES_PER_RUN, async () => {
    await sleep(PAUSE_MS);
    baseline.push(await put());
    stores.push(await timed(() => writeAtomically(file, state)));
    await sleep(PAUSE_MS);
    const sent = process.hrtime.bigint();
    const started = await stopwatch.give();
    await stopwatch.take();
    return Number(started - sent) / 1e6;
  });
  const measure = "role change sent, to the plugin's start hook";
  return [
    {
      measure,
      unit: "ms",
      samples,
      baseline: { name: "bare etcd, put to watch event", samples: baseline },
      target: 2,
    },
    { measure: "... to the leader's answer", unit: "ms", samples: stopwatch.answers },
    { measure: "... a synced replacement of a file, as the node makes of its state", unit: "ms", samples: stores },
  ];
}

/** One node, which leads and is changed. The first thousand changes also fill its events and logs, which are bounded. */
export async function roleMemory(bench: Bench): Promise<Row[]> {
  const cluster = await startCluster(bench, { init: await initWithStopwatch() });
  const [node] = cluster.nodes;
  const { pid } = await cluster.local.machine(node.name);
  const { give, take } = await stopwatchOn(cluster, node);
  const idle = () => sleep(IDLE_MS).then(() => residentMiB(pid));
  const busy: number[] = [];
  const idleAfterChanges = async (): Promise<number> => {
    for (let count = 0; count < CHANGES; count += 2) await give().then(take);
    busy.push(await residentMiB(pid));
    return idle();
  };
  const [fresh, first] = [await idle(), await idleAfterChanges()];
  const later = await sample(bench.runs, idleAfterChanges);
  const row = (measure: string, samples: number[], name: string, before: number): Row => ({
    measure,
    unit: "MiB",
    samples,
    baseline: { name, samples: [before] },
    target: 1.05,
  });
  return [
    row("idle PID 1 memory after its first 1,000 role changes", [first], "before them", fresh),
    row("... after each further 1,000", later, "after the first 1,000", first),
    { measure: "... at the end of each 1,000, before it idles", unit: "MiB", samples: busy },
  ];
}
