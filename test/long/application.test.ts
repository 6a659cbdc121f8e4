// A stateful application with no add-ons, on two QEMU machines that begin with Kubernetes 1.33. A client writes to it
// from the first test to the last.
import { join } from "node:path";
import t from "tap";
import { ownSigningKey } from "../../cli/contexts/signing-key.ts";
import { buildImage } from "../../image/build.ts";
import { writeBundle } from "../../image/bundle.ts";
import { outputOf, startCluster } from "../harness/cluster.ts";
import { foundedWith } from "../harness/configuring.ts";
import { DATABASE_CLAIM, DatabaseClient, databaseImage, installDatabase } from "../harness/database.ts";
import { debianTree, imageOf } from "../harness/debian-programs.ts";
import { Kubectl, releaseOf } from "../harness/kubernetes.ts";
import { scratch, waitFor } from "../harness/machines.ts";
import { addressOf } from "../harness/moving-addresses.ts";
import { askAnyNode, deployReplicas, keepAsking } from "../harness/serving.ts";
import { inApp, podUsing } from "../harness/volumes.ts";

const SLOW_MS = 15 * 60_000;
const job = { onProgress: (message: string) => console.error(`# ${message}`) };
const bundle = join(scratch, "2.bundle");
await writeBundle(await buildImage({ ...job, version: "2" }), await ownSigningKey(), bundle, job);
const image = await databaseImage();
const SOCAT = "registry.invalid/socat:1";
const socatImage = await imageOf(SOCAT, await debianTree("socat"), ["socat1"]);

const configuration = await foundedWith("kubernetes.pod_range_v6=fd00:10::/48");
const cluster = await startCluster(t, { driver: "qemu", workers: 1, configuration, ...releaseOf("1.33") });
const cairnctl = (...args) => outputOf(cluster.cairnctl(...args));
const pools = JSON.stringify([{ name: "local", addresses: ["10.70.0.200-10.70.0.210"] }]);
await cairnctl("cluster", "configure", "update_config.trial_timeout_seconds=1800", `load_balancer.pools=${pools}`);
await cairnctl("node", "role", "add", "m1", "kubernetes-controller", "kubernetes-worker");
await cairnctl("node", "role", "add", "m2", "kubernetes-worker");
await cluster.waitForHealth(SLOW_MS);
await cairnctl("local", "load", image);
const kubectl = await new Kubectl(cluster).connect();
// The database begins on m2, so that every run takes the same course.
await kubectl.run("cordon", cluster.nodes[0].nodeId);
await installDatabase(kubectl);
await kubectl.run("uncordon", cluster.nodes[0].nodeId);
const client = new DatabaseClient(cluster, await addressOf(kubectl, "shop"));
await client.startWriting(t, SLOW_MS);

async function holder() {
  const [{ nodeId }] = (await cluster.json("volume", "list")).filter(({ state }) => state === "bound");
  return cluster.nodes.find((node) => node.nodeId === nodeId);
}

await t.test("the chart works as installed: its claim, its address, its policy and its autoscaler", async (t) => {
  t.same(await client.lostRows(SLOW_MS), []);
  const [{ status }] = await kubectl.readyPods("app=shop", 1);
  const dial = (address, port) =>
    inApp(kubectl, "shop-front", `nc -w 5 ${address} ${port} -e true && echo open || echo closed`);
  t.equal(await dial("$KUBERNETES_SERVICE_HOST", 443), "open");
  t.equal(await dial(status.podIP, 5432), "closed");
  const isMeasured = async () => (await kubectl.get("hpa", "shop-front")).status.currentMetrics?.[0].resource;
  t.ok(await waitFor("the autoscaler to have metrics", isMeasured, { cluster: cluster.local, ms: SLOW_MS }));
});

// A sandbox has only its host's protocols, so SCTP is tested here.
await t.test("a policy judges SCTP, through a Service and across nodes", async (t) => {
  await cairnctl("local", "load", socatImage);
  const ports = [9000, 9001].map((port) => ({ name: `p${port}`, protocol: "SCTP", port }));
  const listen = ports.map(({ port }) => `socat1 SCTP4-LISTEN:${port},fork EXEC:'echo ${port}' &`).join(" ");
  const container = { image: SOCAT, command: ["sh", "-c", `${listen} wait`] };
  const pods = ["listener", "caller"].map((name, index) =>
    podUsing(name, { container, volume: { emptyDir: {} }, nodeName: cluster.nodes[index].nodeId }),
  );
  const [metadata, selector] = [{ name: "listener" }, { app: "listener" }];
  await kubectl.apply(...pods, { apiVersion: "v1", kind: "Service", metadata, spec: { selector, ports } });
  const call = (port) =>
    inApp(kubectl, "caller", `timeout 15 socat1 -u SCTP4-CONNECT:listener:${port} - || echo closed`);
  const untilAnswer = (port, answer) =>
    kubectl.until(`${answer} at ${port}`, async () => (await call(port)) === answer);
  t.ok(await untilAnswer(9001, "9001"));
  const [{ status }] = await kubectl.readyPods("app=listener", 1);
  const ping = `ping -6 -c 1 -w 20 ${status.podIPs[1].ip}`;
  t.match(await inApp(kubectl, "caller", ping), /1 packets received/, "the mesh carries IPv6 too");

  const ingress = [{ ports: [{ protocol: "SCTP", port: 9000 }, { port: 9001 }] }];
  const spec = { podSelector: { matchLabels: selector }, ingress };
  await kubectl.apply({ apiVersion: "networking.k8s.io/v1", kind: "NetworkPolicy", metadata, spec });
  t.ok(await untilAnswer(9001, "closed"));
  t.equal(await call(9000), "9000");
  await kubectl.run("delete", "pod", "listener", "caller");
});

await t.test("no acknowledged row is lost when the volume moves", async (t) => {
  const source = await holder();
  const target = cluster.nodes.find((node) => node !== source);
  await cairnctl("volume", "move", DATABASE_CLAIM, target.name);
  t.same(await client.lostRows(SLOW_MS), []);
  t.equal((await kubectl.readyPods("app=shop", 1))[0].spec.nodeName, target.nodeId);
});

await t.test("no acknowledged row is lost when the database's node reboots", async (t) => {
  const node = await holder();
  const { bootId } = (await cluster.record(node)).status;
  await cairnctl("node", "reboot", node.name, "--wait", "15m");
  t.not((await cluster.record(node)).status.bootId, bootId);
  t.same(await client.lostRows(SLOW_MS), []);
});

await t.test(
  "an update to Kubernetes 1.34 loses no acknowledged row, and a web server serves throughout",
  async (t) => {
    await cluster.waitForHealth(SLOW_MS);
    const kubelets = async () => (await kubectl.get("nodes")).items.map(({ status }) => status.nodeInfo.kubeletVersion);
    t.match(await kubelets(), [/^v1\.33/, /^v1\.33/]);
    await deployReplicas(kubectl, "registry.invalid/postgresql:17");
    await kubectl.until("the web server to answer", () => askAnyNode(cluster));
    const { pods, unanswered } = keepAsking(t, cluster);
    await cairnctl("cluster", "update", bundle, "--wait", "40m");
    t.same(unanswered, []);
    t.ok(pods.size > 2, "a pod that was made during the update has answered");
    t.match(await kubelets(), [/^v1\.34/, /^v1\.34/]);
    t.same(
      (await cluster.json("node", "list")).map(({ status }) => status.version),
      ["2", "2"],
    );
    t.same(await client.lostRows(SLOW_MS), []);
    console.error(`# ${client.acknowledged.length} rows were acknowledged`);
  },
);
