import { spawn } from "node:child_process";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { invite } from "../../cli/registration.ts";
import { projectPath } from "../../image/project.ts";
import { Health, ManagementRpc, NodeParameters, NodeState } from "../../proto/generated/index.ts";
import { outputOf, type RunningCluster, startCluster } from "../harness/cluster.ts";
import { collect } from "../harness/light-nodes.ts";
import { waitFor } from "../harness/machines.ts";
import { type Bench, type Row, sample, timed } from "./figures.ts";
import { cpuMs, residentMiB } from "./processes.ts";

const SIZES = [500, 5000];
const WINDOW_MS = 15_000;
const LONGEST_MS = 30 * 60_000;

/** Gives a function that grows the swarm of light nodes to a size, approving each. */
async function startSwarm(bench: Bench, { client, local }: RunningCluster) {
  // In memory, so that the light nodes' own syncs do not slow etcd's.
  const directory = await mkdtemp("/dev/shm/cairn-swarm-");
  const file = join(directory, "parameters");
  await writeFile(file, NodeParameters.encode({ register: (await invite(client)).register }));
  const [program, ...args] = await local.fabricCommand([
    process.execPath,
    projectPath("test/script.mjs"),
    "test/bench/swarm.ts",
    file,
  ]);
  const swarm = spawn(program, args, { stdio: ["pipe", "pipe", "inherit"], detached: true });
  bench.teardown(() => rm(directory, { recursive: true, force: true, maxRetries: 5 }));
  bench.teardown(() => void process.kill(-swarm.pid, "SIGINT"));
  const lines = createInterface({ input: swarm.stdout })[Symbol.asyncIterator]();
  return async (size: number) => {
    const growing = new AbortController();
    const approve = async () => {
      const signal = AbortSignal.any([growing.signal, AbortSignal.timeout(LONGEST_MS)]);
      for await (const { nodes } of client.stream(
        ManagementRpc.watchNodes,
        { filter: "node.state == NODE_STATE_NEW" },
        { signal },
      )) {
        for (const { id } of nodes) await client.unary(ManagementRpc.approveNode, { id });
      }
    };
    swarm.stdin.write(`${size}\n`);
    const { done } = await Promise.race([lines.next(), approve()]);
    growing.abort();
    if (done) throw new Error("the swarm has ended");
  };
}

/** The leader's cost at 500 and at 5,000 nodes, and a change of leader with all of them connected. */
export async function scale(bench: Bench): Promise<Row[]> {
  const cluster = await startCluster(bench, { controlPlanes: 3 });
  const { client, local } = cluster;
  const grow = await startSwarm(bench, cluster);
  const found = [];
  for (const size of SIZES) {
    await grow(size);
    console.error(`${size} light nodes are up`);
    await sleep(WINDOW_MS);
    const { pid } = await local.machine((await cluster.leader()).name);
    const cpu = await sample(bench.runs, async () => {
      const before = await cpuMs(pid);
      await sleep(WINDOW_MS);
      return (((await cpuMs(pid)) - before) * 1000) / WINDOW_MS;
    });
    const memory = [await residentMiB(pid)];
    found.push({
      cpu,
      memory,
      list: await sample(bench.runs, () => timed(() => outputOf(cluster.cairnctl("node", "list")))),
    });
  }

  const leader = await cluster.leader();
  const survivor = cluster.channelTo(cluster.nodes.find((node) => node !== leader));
  const { items } = collect(survivor.stream(ManagementRpc.watchNodes, {}));
  await waitFor("the snapshot", () => items.splice(0).some(({ snapshotComplete }) => snapshotComplete));
  await local.kill(leader.name);
  const [heard, calledDead] = [new Set(), new Set()];
  const terms = [];
  const takeIn = () => {
    for (const event of items.splice(0)) {
      if (event.reset) terms.push(heard.clear());
      for (const { id, health, state } of terms.length > 0 ? event.nodes : []) {
        if (health === Health.HEALTHY) heard.add(id);
        if (health === Health.HEARTBEAT_TIMEOUT && state === NodeState.NODE_STATE_UP && id !== leader.nodeId)
          calledDead.add(id);
      }
    }
    return heard.size >= SIZES[1] + 2;
  };
  const reconnectMs = await timed(() => waitFor("every node to reconnect", takeIn, { ms: LONGEST_MS / 3 }));
  await client.unary(ManagementRpc.getClusterInfo, {});

  const [few, many] = found;
  const row = (key, measure, unit): Row => ({
    measure: `${measure}, 5,000 nodes`,
    unit,
    samples: many[key],
    baseline: { name: "500 nodes", samples: few[key] },
    target: 11,
  });
  return [
    row("cpu", "leader's CPU", "ms/s"),
    row("memory", "leader's memory", "MiB"),
    row("list", "`cairnctl node list`", "ms"),
    { measure: "leader loses power, to all 5,000 heard again", unit: "s", samples: [reconnectMs / 1000] },
    { measure: "... living nodes called dead", unit: "nodes", samples: [calledDead.size], target: 0 },
    { measure: "... further changes of leader", unit: "changes", samples: [terms.length - 1], target: 0 },
  ];
}
