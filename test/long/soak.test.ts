// Three sandboxes with every role do an hour of ordinary work, and must not use more at its end than in its second quarter.
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import t from "tap";
import { NodeServiceRpc } from "../../proto/generated/index.ts";
import { median } from "../bench/figures.ts";
import { Applies } from "../chaos/applies.ts";
import { startCairnctl } from "../harness/cairnctl.ts";
import { outputOf, startCluster } from "../harness/cluster.ts";
import { buildBusybox, Kubectl, webPod } from "../harness/kubernetes.ts";
import { scratch } from "../harness/machines.ts";
import { addressOf, balanced, fetchFrom } from "../harness/moving-addresses.ts";
import { scrape } from "../harness/prometheus.ts";
import { usageOf } from "../harness/usage.ts";
import { claim, podUsing } from "../harness/volumes.ts";

const SOAK_MS = 3_600_000;
const ROUND_MS = 20_000;

/** How much each figure may exceed its earlier median: by a factor, and then by an amount. */
const FLAT = {
  initMiB: [1.05, 2],
  initDescriptors: [1, 4],
  ownProgramsMiB: [1.05, 4],
  otherProgramsMiB: [1.1, 0],
  otherDescriptors: [1.05, 0],
  processes: [1, 1],
  mounts: [1, 2],
  runMiB: [1, 0.5],
  dataMiB: [1.02, 0],
};
/** These grow up to a limit, which an hour need not reach. etcd keeps five files of its log, and one in advance. */
const BOUNDED = { logsMiB: 16, walMiB: 6 * 64 };

const cluster = await startCluster(t, { controlPlanes: 3, kubernetes: true });
const { local, nodes } = cluster;
const cairnctl = (...args) => outputOf(cluster.cairnctl(...args));
await cairnctl("local", "load", (await buildBusybox()).archive);
await cairnctl(
  "cluster",
  "configure",
  "kubernetes.api_address=10.70.0.250",
  "backup.interval_seconds=120",
  "backup.keep=2",
);
const kubectl = await new Kubectl(cluster).connect();
const applies = await Applies.from(cluster);

/** Every object has a new name, so that whatever is kept by name piles up. */
async function runApplication(name) {
  const pod = podUsing(name, { container: { command: webPod().containers[0].command } });
  const policy = {
    apiVersion: "networking.k8s.io/v1",
    kind: "NetworkPolicy",
    metadata: { name },
    spec: { podSelector: { matchLabels: { app: name } }, ingress: [{ ports: [{ port: 8080 }] }] },
  };
  const objects = [claim(name, "16Mi"), pod, policy, balanced(name, { selector: { app: name } })];
  await kubectl.until("the objects to be accepted", () => kubectl.apply(...objects).then(() => true));
  const address = await addressOf(kubectl, name);
  await kubectl.until("the pod's answer", async () => (await fetchFrom(cluster, `http://${address}/`)) === name);
  await kubectl.run("logs", name);
  await kubectl.run("delete", "pod,pvc,networkpolicy,service", name);
  await kubectl.until("the volume to go", async () => (await cluster.json("volume", "list")).length === 0);
}

async function operate(round) {
  const { name } = nodes[round % nodes.length];
  const follower = startCairnctl(["--context", local.name, "node", "logs", name, "--follow"]);
  await applies.apply(`round-${round}`);
  await cairnctl("node", "describe", name);
  await cairnctl("cluster", "events");
  await scrape(local, name, "/metrics", cluster.context.credentials);
  if (round % 10 === 0) await cairnctl("support", join(scratch, `support-${round}.tar.gz`));
  follower.child.kill("SIGKILL");
}

async function restarts() {
  const lists = nodes.map(async ({ name, nodeId }) => {
    const { runnables } = await cluster.client.unary(NodeServiceRpc.getRunnables, { nodeId });
    return runnables.flatMap((each) =>
      each.restarts ? `${name} ${each.name} ${each.restarts}: ${each.lastError}` : [],
    );
  });
  return (await Promise.all(lists)).flat();
}

await runApplication("first");
const restartsBefore = await restarts();
const samples = [];
for (const began = performance.now(); performance.now() - began < SOAK_MS; ) {
  const pace = sleep(ROUND_MS);
  await Promise.all([runApplication(`app-${samples.length}`), operate(samples.length), pace]);
  const usages = await Promise.all((await local.machines()).map(usageOf));
  if (samples.length % 10 === 0) console.error(`# round ${samples.length}: ${JSON.stringify(usages[0])}`);
  samples.push({ quarter: Math.min(3, Math.floor((4 * (performance.now() - began)) / SOAK_MS)), usages });
}

await t.test("after an hour's work the cluster is healthy, and no program has had to start again", async (t) => {
  await cluster.waitForHealth();
  t.ok(samples.length >= 60, `${samples.length} rounds`);
  t.same(await restarts(), restartsBefore);
});

await t.test("memory, descriptors and disk use stay flat", async (t) => {
  for (const [index, { name }] of nodes.entries()) {
    const byQuarter = (key) =>
      [0, 1, 2, 3].map((n) =>
        median(samples.flatMap(({ quarter, usages }) => (quarter === n ? usages[index][key] : []))),
      );
    for (const key of [...Object.keys(FLAT), ...Object.keys(BOUNDED)]) {
      const medians = byQuarter(key);
      const most = BOUNDED[key] ?? medians[1] * FLAT[key][0] + FLAT[key][1];
      const figures = `${name} ${key}: ${medians.map((each) => each.toFixed(1)).join(", ")}`;
      console.error(`# ${figures}`);
      t.ok(medians[3] <= most, figures);
    }
  }
});
