// Kubernetes' own options, on three nodes that have every role, from examples/home-lab.yaml. Each test builds on those
// before it.
import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import t from "tap";
import { projectPath } from "../../image/project.ts";
import { GATEWAY } from "../../local/record/address-plan.ts";
import { testTool } from "../../setup/test-tools.mjs";
import { startProgram } from "../harness/cairnctl.ts";
import { outputOf, startCluster } from "../harness/cluster.ts";
import { configuring, foundedWith } from "../harness/configuring.ts";
import { systemPod, useSystemNamespace } from "../harness/host-pods.ts";
import { buildBusybox, Kubectl } from "../harness/kubernetes.ts";
import { scratch } from "../harness/machines.ts";
import { pidOf } from "../harness/sandbox-insides.ts";

const configuration = await foundedWith("kubernetes.node_names=hostname");
const cluster = await startCluster(t, { controlPlanes: 3, kubernetes: true, configuration });
const { local, nodes } = cluster;
const cairnctl = (...args) => outputOf(cluster.cairnctl(...args));
const configure = (values, node) => outputOf(configuring(cluster, values, node));
await cairnctl("local", "load", (await buildBusybox()).archive);
const kubectl = await new Kubectl(cluster).connect();
await useSystemNamespace(kubectl);
const until = (what, check) => kubectl.until(what, check);
const exists = async (...what) => (await kubectl.run("get", ...what, "--ignore-not-found")) !== "";
const health = () => cluster.cairnctl("cluster", "health").then(({ stdout, stderr }) => stdout + stderr);
const sysctl = async (node, path) =>
  (await local.runInSandbox(node, ["node", "-p", `fs.readFileSync("/proc/sys/${path}", "utf8")`])).trim();

/** Asks all API servers ten times a second whether they are ready. `stop` gives the fewest that were, and the most. */
async function watchApiServers(owner) {
  const script = `process.env.NODE_TLS_REJECT_UNAUTHORIZED = "0";
    const ready = (host) => fetch("https://" + host + ":6443/readyz", { signal: AbortSignal.timeout(10000) })
      .then((response) => response.text().then(() => response.ok), () => false);
    (async () => { for (let round = 0; round < 9000; round++) {
      console.log((await Promise.all(["10.70.0.11", "10.70.0.12", "10.70.0.13"].map(ready))).filter(Boolean).length);
      await require("node:timers/promises").setTimeout(100);
    } })()`;
  const [program, ...args] = await local.fabricCommand([process.execPath, "-e", script]);
  const watcher = startProgram(program, args);
  owner.teardown(() => void watcher.child.kill());
  await until("the first look", () => watcher.stdout.includes("3"));
  return () => [...new Set(watcher.stdout.trim().split("\n").map(Number))].sort();
}

await t.test("what can be checked is refused before it is stored, with the field and the reason", async (t) => {
  for (const [path, value, message] of [
    ["kubernetes.api_server.arguments", { "authorization-mode": "AlwaysAllow" }, /authorization-mode.*refused/],
    ["kubernetes.api_server.audit_policy", { rules: [{ level: "All" }] }, /rules\[0\]\.level.*Metadata/],
    ["kubernetes.kubelet.configuration", { authorization: { mode: "AlwaysAllow" } }, /authorization.*refused/],
    ["kubernetes.taints", ["a=b:Never"], /taints\[0\].*NoSchedule/],
    ["kubernetes.manifests", [{ name: "a", content: "kind: Pod" }], /manifests\[0\].*apiVersion/],
    ["kubernetes.node_names", "id", /node_names.*founded/],
    ["kubernetes.kube_proxy", false, /kube_proxy.*pod_network/],
    ["machine.sysctls", { "../../etc/passwd": "1" }, /sysctl's name/],
    ["logs.destinations", [{ url: "http://logs.example" }], /url.*syslog\+tcp/],
  ])
    t.match(await configuring(cluster, { [path]: value }), { code: 1, stderr: message }, path);
});

await t.test("the home lab's file is applied, and Nodes go by their host names", async (t) => {
  const before = await sysctl("m2", "net/core/somaxconn");
  const [file, example] = [join(scratch, "lab.yaml"), await readFile(projectPath("examples/home-lab.yaml"), "utf8")];
  await writeFile(file, example.replaceAll("192.168.1.", "10.70.0."));
  t.match(await cluster.cairnctl("apply", "-f", file, "--yes"), { code: 0, stderr: /fs\.inotify/ });
  await cluster.waitForHealth();
  const capacities = async () => (await kubectl.get("nodes")).items.map(({ status }) => status.capacity.pods).join();
  t.ok(await until("the kubelets' capacities", async () => (await capacities()) === "200,200,200"));
  t.ok(await until("the manifest", () => exists("limitrange", "defaults", "--namespace=media")));
  t.equal(await kubectl.run("cordon", "m2"), "node/m2 cordoned");
  await kubectl.run("uncordon", "m2");
  t.equal(await sysctl("m2", "net/core/somaxconn"), "8192");
  await configure({ "machine.sysctls": undefined });
  t.equal(await sysctl("m2", "net/core/somaxconn"), before, "a sysctl that is removed is restored");
});

await t.test("options go to one API server at a time, and are in force when configure returns", async (t) => {
  const readyCounts = await watchApiServers(t);
  await configure({
    "kubernetes.api_server.arguments": { "service-node-port-range": "20000-20100" },
    "kubernetes.api_server.admission": { plugins: [{ name: "DenyServiceExternalIPs" }] },
    "kubernetes.feature_gates": { ImageVolume: true },
    "kubernetes.controller_manager.arguments": { "terminated-pod-gc-threshold": "50" },
    "kubernetes.scheduler.configuration": {
      profiles: [{ schedulerName: "default-scheduler" }, { schedulerName: "second" }],
    },
  });
  t.strictSame(readyCounts(), [2, 3]);
  await kubectl.run("create", "service", "nodeport", "low", "--tcp=80", "--node-port=20001");
  const external = await kubectl.try("patch", "service", "low", '--patch={"spec":{"externalIPs":["192.0.2.1"]}}');
  t.match(external, { code: 1, stderr: /external IPs is denied/ });
  t.match(await kubectl.run("get", "--raw=/metrics"), /^kubernetes_feature_enabled\{name="ImageVolume".*\} 1$/m);
  await kubectl.apply(systemPod("client", {}, { schedulerName: "second" }));
  await kubectl.readyPods("app=client", 1);
});

await t.test("a flag that the API server refuses is taken back, and only one server ever had it", async (t) => {
  const readyCounts = await watchApiServers(t);
  const pids = () => Promise.all(nodes.map((node) => pidOf(cluster, node, "role.kubernetes-controller.api-server")));
  const before = await pids();
  const outcome = await configuring(cluster, { "kubernetes.api_server.arguments.no-such-flag": "1" });
  t.match(outcome, { code: 1, stderr: /unknown flag: --no-such-flag.*taken back/s });
  await cluster.waitForHealth();
  t.strictSame(readyCounts(), [2, 3]);
  t.equal((await pids()).filter((pid, at) => pid !== before[at]).length, 1);
  const exported = await cairnctl("export");
  t.notMatch(exported, "no-such-flag");
  t.match(exported, "20000-20100");
});

await t.test("one node's kubelet field or sysctl that does not exist is taken back too", async (t) => {
  const misspelt = await configuring(cluster, { "kubernetes.kubelet.configuration": { maxPodz: 3 } }, "m3");
  t.match(misspelt, { code: 1, stderr: /maxPodz/ });
  const absent = await configuring(cluster, { "machine.sysctls": { "net.ipv4.tcp_keepalive_time": "soon" } }, "m3");
  t.match(absent, { code: 1, stderr: /tcp_keepalive_time/ });
  await cluster.waitForHealth();
  t.notMatch(await cairnctl("export"), /maxPodz|soon/);
});

await t.test("pods get the hosts, and a stub domain's names from its server", async (t) => {
  const corefile = join(scratch, "Corefile");
  await writeFile(corefile, `corp.test:5353 {\n bind ${GATEWAY}\n hosts {\n 192.0.2.8 db.corp.test\n }\n}\n`);
  const [program, ...args] = await local.fabricCommand([testTool("coredns"), "-conf", corefile]);
  const server = startProgram(program, args);
  t.teardown(() => void server.child.kill());
  await configure({
    "kubernetes.dns": { stub_domains: { "corp.test": [`${GATEWAY}:5353`] }, hosts: { "nas.lan": ["192.0.2.9"] } },
  });
  const lookUp = (name) => until(name, () => kubectl.shell("client", `nslookup -type=a ${name}.`));
  t.match(await lookUp("db.corp.test"), "192.0.2.8");
  t.match(await lookUp("nas.lan"), "192.0.2.9");
});

await t.test("manifests are applied in order, kept applied, named when they fail, and pruned", async (t) => {
  const object = (apiVersion, kind, name, rest = {}) => ({
    apiVersion,
    kind,
    metadata: { name, namespace: "shop" },
    ...rest,
  });
  const manifest = (name, ...objects) => ({
    name,
    content: objects.map((each) => JSON.stringify(each)).join("\n---\n"),
  });
  const versions = [{ name: "v1", served: true, storage: true, schema: { openAPIV3Schema: { type: "object" } } }];
  const definition = {
    apiVersion: "apiextensions.k8s.io/v1",
    kind: "CustomResourceDefinition",
    metadata: { name: "hats.example.org" },
    spec: { group: "example.org", scope: "Namespaced", names: { plural: "hats", kind: "Hat" }, versions },
  };
  const claim = { spec: { accessModes: ["ReadWriteOnce"], resources: { requests: { storage: "16Mi" } } } };
  const shop = manifest(
    "shop",
    object("example.org/v1", "Hat", "top"),
    object("v1", "ConfigMap", "prices", { data: { top: "5" } }),
    object("v1", "PersistentVolumeClaim", "stock", claim),
    definition,
    { apiVersion: "v1", kind: "Namespace", metadata: { name: "shop" } },
  );
  await configure({ "kubernetes.manifests": [shop, manifest("wrong", object("v1", "ConfigMap", "x", { dta: {} }))] });
  t.ok(await until("the custom object", () => exists("hat", "top", "--namespace=shop")));
  t.match(await until("health to name it", async () => /wrong.*/.exec(await health())?.[0]), /dta/);
  await kubectl.run("patch", "configmap", "prices", "--namespace=shop", '--patch={"data":{"top":"0"}}');
  t.ok(await until("the value", async () => (await kubectl.get("cm", "prices", "--namespace=shop")).data.top === "5"));
  await configure({ "kubernetes.manifests": undefined });
  t.ok(await until("the pruning", async () => !(await exists("configmap/prices", "hat/top", "--namespace=shop"))));
  await cluster.waitForHealth();
  t.ok(await exists("pvc", "stock", "--namespace=shop"));
  t.notOk((await kubectl.get("namespace", "shop")).metadata.deletionTimestamp);
});

await t.test("a node that calls itself by another's host name does not get that Node", async (t) => {
  const { metadata } = await kubectl.get("node", "m2");
  const twin = await cluster.addNode({ parameters: { hostname: "m2" } });
  const outcome = await cluster.cairnctl("node", "role", "add", twin.nodeId, "kubernetes-worker");
  t.match(outcome, { code: 1, stderr: /m2/ });
  t.match((await kubectl.get("node", "m2")).metadata, {
    uid: metadata.uid,
    labels: { "cairn.dev/node-id": nodes[1].nodeId },
  });
});
