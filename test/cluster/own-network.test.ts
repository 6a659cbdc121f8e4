// examples/own-cni.yaml on two nodes, and what other DaemonSets need of a host. Each test builds on those before it.
import t from "tap";
import { projectPath } from "../../image/project.ts";
import { outputOf, startCluster } from "../harness/cluster.ts";
import { configuring, foundedWith } from "../harness/configuring.ts";
import { startDevicePlugin } from "../harness/device-plugin.ts";
import { hostPathPod, systemPod, useSystemNamespace } from "../harness/host-pods.ts";
import { buildBusybox, Kubectl } from "../harness/kubernetes.ts";
import { WEB } from "../harness/moving-addresses.ts";
import { inside, pidOf } from "../harness/sandbox-insides.ts";

const configuration = await foundedWith("kubernetes.node_names=hostname", "kubernetes.pod_network=none");
const cluster = await startCluster(t, { workers: 2, kubernetes: true, configuration });
const cairnctl = (...args) => outputOf(cluster.cairnctl(...args));
const kubectl = await new Kubectl(cluster).connect();
await useSystemNamespace(kubectl);
const until = (what, check) => kubectl.until(what, check);
const get = (pod, host, port) => kubectl.shell(pod, `printf 'GET / HTTP/1.0\\r\\n\\r\\n' | nc -w 3 ${host} ${port}`);

await t.test("health says that it waits for a CNI, until the example's DaemonSet has installed one", async (t) => {
  const { code, stdout, stderr } = await cluster.cairnctl("cluster", "health");
  t.match({ code, said: stdout + stderr }, { code: 1, said: /m2.*waits for a CNI/ });
  await cairnctl("local", "load", (await buildBusybox()).archive);
  await cairnctl("apply", "-f", projectPath("examples/own-cni.yaml"), "--yes");
  await cluster.waitForHealth();
});

await t.test("pods on that network reach each other across nodes, Services and DNS", async (t) => {
  await kubectl.apply(WEB, systemPod("client", {}, { nodeName: "m2" }));
  await kubectl.run("create", "service", "clusterip", "web", "--tcp=80:8080");
  await kubectl.readyPods("app=client", 1);
  const far = (await kubectl.readyPods("app=web", 2)).find(({ spec }) => spec.nodeName === "m3");
  t.match(far.status.podIP, /^10\.192\.13\./);
  t.match(await get("client", far.status.podIP, 8080), far.metadata.name);
  const address = (await kubectl.get("service", "web")).spec.clusterIP;
  const lookUp = () => kubectl.shell("client", "nslookup -type=a web.kube-system.svc.cluster.local.");
  t.match(await until("the name", lookUp), address);
  t.match(await until("the Service", () => get("client", address, 80)), /web-/);
  t.match((await kubectl.get("node", "m3")).spec.podCIDR, /^10\.\d+\.\d+\.0\/24$/);
});

await t.test("a log shipper finds containers' logs, and a device plugin hands out a device by CDI", async (t) => {
  const shipper = hostPathPod("shipper", ["/var/log", "/etc/cdi"]);
  await kubectl.apply({ ...shipper, spec: { ...shipper.spec, nodeName: "m3" } });
  await kubectl.readyPods("app=shipper", 1);
  t.match(await kubectl.shell("shipper", "cat /host$(readlink /host/var/log/containers/web-*)"), /stdout F web-/);
  const devices = [{ name: "one", containerEdits: { env: ["DEVICE=given"] } }];
  const specification = JSON.stringify({ cdiVersion: "0.5.0", kind: "example.org/card", devices });
  await kubectl.shell("shipper", `echo '${specification}' > /host/etc/cdi/card.json`);
  const directory = await inside(cluster.local, cluster.nodes[2], "/var/lib/kubelet/device-plugins");
  await startDevicePlugin(t, directory, "example.org/card", "one");
  await kubectl.apply(systemPod("user", { resources: { limits: { "example.org/card": 1 } } }));
  await kubectl.readyPods("app=user", 1);
  t.equal(await kubectl.shell("user", "echo $DEVICE"), "given");
});

await t.test("without kube-proxy, the API stays at the local endpoint for what replaces it", async (t) => {
  const proxy = () => pidOf(cluster, cluster.nodes[1], "role.kubernetes-worker.kube-proxy");
  t.ok(await proxy());
  await outputOf(configuring(cluster, { "kubernetes.kube_proxy": false }));
  await cluster.waitForHealth();
  t.notOk(await proxy());
  const ca = (await kubectl.get("configmap", "kube-root-ca.crt")).data["ca.crt"];
  const script = `https.get("https://127.0.0.1:7837/readyz", ${JSON.stringify({ ca })}, (r) => { console.log(r.statusCode); process.exit(); })`;
  t.equal((await cluster.local.runInSandbox("m2", ["node", "-e", script])).trim(), "200");
});
