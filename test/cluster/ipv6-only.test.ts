// Two machines without IPv4, set up as the manual says. cairnctl and kubectl run in the fabric, which has IPv6.
import { copyFile } from "node:fs/promises";
import t from "tap";
import { testTool } from "../../setup/test-tools.mjs";
import { CAIRNCTL } from "../harness/cairnctl.ts";
import { buildBusybox, IMAGE, isReady, webPod } from "../harness/kubernetes.ts";
import { testCluster, waitFor } from "../harness/machines.ts";
import { inside } from "../harness/sandbox-insides.ts";

const ROUTER = "fd00:70::1";
const SETTINGS = [
  "node_names=hostname",
  "pod_network=direct",
  "pod_range_v6=fd00:10::/48",
  "service_range_v6=fd00:96::/112",
];
const local = await testCluster(t);
await local.setDhcp({ enabled: false });
await local.runInFabric(["ip", "address", "add", `${ROUTER}/64`, "dev", "br0", "nodad"]);
const cairnctl = (...args) => local.runInFabric([process.execPath, CAIRNCTL, ...args]);
const kubectl = (...args) =>
  local.runInFabric([testTool("kubectl"), "--cache-dir=", "--namespace=kube-system", ...args]);
const until = (what, check) => waitFor(what, check, { cluster: local });

async function boot(number, ...command) {
  const link = { name: "eth0", addresses: [`fd00:70::${number}0/64`], routes: [{ to: "default", via: ROUTER }] };
  const parameters = await cairnctl("params", ...command, `--hostname=m${number}`);
  await local.addMachine({ parameters: `${parameters}\nnetwork: ${JSON.stringify({ interfaces: [link] })}\n` });
}

await t.test("a cluster is founded, and becomes healthy with Kubernetes", async (t) => {
  await boot(1, "bootstrap", ...SETTINGS.map((setting) => `--set=kubernetes.${setting}`));
  await cairnctl("cluster", "claim", "--endpoint=[fd00:70::10]", "--context=six", "--timeout=90s");
  await boot(2, "register");
  await until("m2 to register", () => cairnctl("node", "approve", "m2", "--wait").then(() => true));
  await cairnctl("node", "role", "add", "m1", "kubernetes-controller", "kubernetes-worker");
  await cairnctl("node", "role", "add", "m2", "kubernetes-worker");
  await cairnctl("cluster", "health", "--wait=2m");
  await cairnctl("kubeconfig");
  t.match(await kubectl("get", "nodes", "--output=wide"), /^m1 +Ready .*fd00:70::10.*^m2 +Ready .*fd00:70::20/ms);
});

await t.test("pods reach each other, a Service by its name, the API and the router", async (t) => {
  const { archive } = await buildBusybox();
  for (const name of ["m1", "m2"]) {
    await copyFile(archive, await inside(local, { name }, "/tmp/image.tar"));
    await local.runInSandbox(name, ["ctr", "--namespace=k8s.io", "images", "import", "/tmp/image.tar"]);
    const overrides = JSON.stringify({ spec: webPod({}, { nodeName: name }) });
    await until("the pod to be accepted", () =>
      kubectl("run", `on-${name}`, `--image=${IMAGE}`, `--overrides=${overrides}`),
    );
  }
  const { status } = await until("the pods", async () => {
    const { items } = JSON.parse(await kubectl("get", "pods", "--output=json"));
    return items.every(isReady) && items[1];
  });
  const shell = (script) => kubectl("exec", "on-m1", "--", "sh", "-c", script);
  const get = (host) => until(host, () => shell(`printf 'GET / HTTP/1.0\\r\\n\\r\\n' | nc -w 2 ${host} 8080`));
  t.equal(status.podIPs.length, 2);
  for (const { ip } of status.podIPs) t.match(await get(ip), "on-m2", ip);
  await kubectl("expose", "pod", "on-m2", "--port=8080");
  const lookUp = () => shell("nslookup on-m2.kube-system.svc.cluster.local. | grep -A9 ^Name");
  t.match(await get(/Address: (\S+)/.exec(await until("the name", lookUp))[1]), "on-m2");
  t.match(await shell("nc -w 5 $KUBERNETES_SERVICE_HOST 443 -e true && echo open"), "open");
  t.match(await shell(`ping -6 -c 1 -w 5 ${ROUTER}`), "1 packets received");
});
