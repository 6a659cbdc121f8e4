// A running IPv4 cluster is given more pod addresses, and IPv6. Each test builds on those before it.
import t from "tap";
import { outputOf, startCluster } from "../harness/cluster.ts";
import { configuring, foundedWith } from "../harness/configuring.ts";
import { buildBusybox, IMAGE, Kubectl } from "../harness/kubernetes.ts";
import { balanced, fetchFrom, WEB } from "../harness/moving-addresses.ts";
import { policy } from "../harness/policy-model.ts";

const WORKER = { "kubernetes-worker": true };
const configuration = await foundedWith("kubernetes.node_names=hostname", "kubernetes.pod_range=10.200.0.0/23");
const cluster = await startCluster(t, { kubernetes: true, configuration });
const { local } = cluster;
const cairnctl = (...args) => outputOf(cluster.cairnctl(...args));
const configure = (values) => outputOf(configuring(cluster, values));
const { archive } = await buildBusybox();
const kubectl = await new Kubectl(cluster).connect();
const until = (what, check) => kubectl.until(what, check);
const get = (host, port) => kubectl.shell("client", `printf 'GET / HTTP/1.0\\r\\n\\r\\n' | nc -w 2 ${host} ${port}`);
const webOn = async (node, count) =>
  (await kubectl.readyPods("app=web", count)).find(({ spec }) => spec.nodeName === node);
const v6Of = ({ status }) => status.podIPs.find(({ ip }) => ip.includes(":"))?.ip;
await local.runInFabric(["ip", "address", "add", "fd00:70::1/64", "dev", "br0", "nodad"]);

await t.test("a pod range that has run out is extended", async (t) => {
  await cluster.setRoles(await cluster.addNode(), WORKER);
  const third = await cluster.addNode();
  const refusal = await cluster.cairnctl("node", "role", "add", third.name, "kubernetes-worker");
  t.match(refusal, { code: 1, stderr: /used up.*extra_pod_ranges/ });
  const overlapping = await configuring(cluster, { "kubernetes.extra_pod_ranges": ["10.70.0.0/16"] });
  t.match(overlapping, { code: 1, stderr: /holds 10\.70\.0\.1\d, the address of m\d/ });
  await configure({ "kubernetes.extra_pod_ranges": ["10.210.0.0/20"] });
  await cluster.setRoles(third, WORKER);
  await cluster.waitForHealth();
  await cairnctl("local", "load", archive);
  await kubectl.apply(WEB);
  t.match((await webOn("m3", 3)).status.podIP, /^10\.210\./);
});

await t.test("IPv6 is added while pods run, and new pods reach each other by both families", async (t) => {
  const ids = async () =>
    (await kubectl.readyPods("app=web", 3)).map(({ status }) => status.containerStatuses[0].containerID);
  const before = await ids();
  await configure({ "kubernetes.pod_range_v6": "fd00:10::/48", "kubernetes.service_range_v6": "fd00:96::/112" });
  await cluster.waitForHealth();
  t.strictSame(await ids(), before);
  await kubectl.run("delete", "pods", "--selector=app=web");
  await kubectl.run(
    "run",
    "client",
    `--image=${IMAGE}`,
    '--overrides={"spec":{"nodeName":"m1"}}',
    "--",
    "sleep",
    "86400",
  );
  await kubectl.readyPods("run=client", 1);
  const far = await webOn("m3", 3);
  t.match(v6Of(far), /^fd00:10:/);
  t.match(await until("IPv6", () => get(v6Of(far), 8080)), far.metadata.name);
  t.match(await get(far.status.podIP, 8080), far.metadata.name);
});

await t.test("a dual-stack Service has a name, and an address from a pool, in each family", async (t) => {
  for (const [index, { name }] of cluster.nodes.entries())
    await local.runInSandbox(name, ["ip", "address", "add", `fd00:70::1${index}/64`, "dev", "eth0", "nodad"]);
  const pool = { name: "both", addresses: ["10.70.0.64/30", "fd00:70::a0-fd00:70::a3"] };
  await configure({ "load_balancer.pools": [pool] });
  await kubectl.apply(balanced("web", { ipFamilyPolicy: "RequireDualStack" }));
  const { spec, status } = await until("both addresses", async () =>
    [await kubectl.get("service", "web")].find(({ status }) => status.loadBalancer.ingress?.length === 2),
  );
  const lookUp = () => kubectl.shell("client", "nslookup -type=aaaa web.default.svc.cluster.local.");
  t.match(await until("the name", lookUp), spec.clusterIPs[1]);
  t.match(await until("the Service", () => get(spec.clusterIPs[1], 80)), /web-/);
  for (const { ip } of status.loadBalancer.ingress)
    t.match(await until(ip, () => fetchFrom(cluster, `http://${ip.includes(":") ? `[${ip}]` : ip}/`)), /^web-/);
});

await t.test("policies judge IPv6", async (t) => {
  const address = v6Of(await webOn("m3", 3));
  const reaches = () =>
    get(address, 8080).then(
      (said) => said !== "",
      () => false,
    );
  const allowing = (from) =>
    policy("default", "web", { podSelector: { matchLabels: { app: "web" } }, ingress: [{ from }] });
  await kubectl.apply(allowing([{ ipBlock: { cidr: "0.0.0.0/0" } }]));
  t.ok(await until("the refusal", async () => !(await reaches())));
  await kubectl.apply(allowing([{ podSelector: { matchLabels: { run: "client" } } }]));
  t.ok(await until("the permission", reaches));
  await kubectl.run("delete", "networkpolicy", "web");
});
