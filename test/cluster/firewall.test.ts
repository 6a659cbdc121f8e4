// The firewall, on a controller and a worker. The fabric's router stands for the operator, and for all that is outside.
import t from "tap";
import { GATEWAY } from "../../local/record/address-plan.ts";
import { startProgram } from "../harness/cairnctl.ts";
import { outputOf, startCluster } from "../harness/cluster.ts";
import { configuring } from "../harness/configuring.ts";
import { untilListening } from "../harness/fabric-servers.ts";
import { systemPod, useSystemNamespace } from "../harness/host-pods.ts";
import { buildBusybox, Kubectl } from "../harness/kubernetes.ts";

const OUTSIDE = "203.0.113.7";
const cluster = await startCluster(t, { kubernetes: true, workers: 1 });
const { local } = cluster;
const [m1, m2] = cluster.nodes;
const configure = (values) => outputOf(configuring(cluster, values));
await outputOf(cluster.cairnctl("local", "load", (await buildBusybox()).archive));
const kubectl = await new Kubectl(cluster).connect();
await useSystemNamespace(kubectl);
const server = { command: ["sh", "-c", "httpd -p 8001; httpd -f -p 8002"] };
const pods = [
  systemPod("client", {}, { nodeName: m2.nodeId }),
  systemPod("server", server, { nodeName: m2.nodeId, hostNetwork: true }),
];
await kubectl.until("the pods to be accepted", () => kubectl.apply(...pods).then(() => true));
await kubectl.readyPods("app in (client, server)", 2);
await local.runInFabric(["ip", "address", "add", `${OUTSIDE}/32`, "dev", "br0"]);

const dial = (
  host,
  port,
  from,
) => `const socket = net.connect({ host: "${host}", port: ${port}, localAddress: ${JSON.stringify(from)}, timeout: 1500 });
  for (const event of ["connect", "timeout", "error"]) socket.on(event, () => { console.log(event); process.exit(); })`;
const isOpen = async ({ address }, port, from = GATEWAY) =>
  (await local.runInFabric([process.execPath, "-e", dial(address, port, from)])).trim() === "connect";
const podReaches = async (host, port) =>
  (await kubectl.shell("client", `nc -w 2 ${host} ${port} -e true && echo open || echo closed`)).trim() === "open";

await t.test("pods reach neither etcd's peers nor the closed prefixes, which are link-local by default", async (t) => {
  const ruleset = await local.runInSandbox(m2.name, ["nft", "list", "table", "inet", "cairn-firewall"]);
  t.match(ruleset, /ip daddr 169\.254\.0\.0\/16 reject/);
  const addresses = (await cluster.json("node", "links", "m1")).flatMap((link) => link.addresses);
  const [inPodRange] = addresses
    .find((address) => address.startsWith("10.") && !address.startsWith("10.70."))
    .split("/");
  for (const host of [m1.address, inPodRange])
    t.same([await podReaches(host, 7835), await podReaches(host, 7834)], [true, false], host);

  const [program, ...args] = await local.fabricCommand([
    process.execPath,
    "-e",
    "net.createServer((c) => c.on('error', () => {}).end()).listen(8003)",
  ]);
  const listener = startProgram(program, args);
  t.teardown(() => void listener.child.kill());
  await untilListening(local, 8003);
  t.ok(await podReaches(OUTSIDE, 8003));
  await configure({ "firewall.closed_to_pods": ["169.254.0.0/16", "203.0.113.0/24"] });
  t.same([await podReaches(OUTSIDE, 8003), await podReaches(GATEWAY, 8003)], [false, true]);
  t.match(
    await local.runInSandbox(m2.name, ["node", "-e", dial(OUTSIDE, 8003)]),
    /^connect/,
    "the node itself still does",
  );
});

await t.test("with deny, only the rules' ports and the declared ones are open, and the cluster works", async (t) => {
  t.same([await isOpen(m2, 8001), await isOpen(m2, 10250), await isOpen(m1, 7834)], [true, true, true]);
  await configure({ firewall: { default: "deny", rules: [{ ports: [8002], from: [`${OUTSIDE}/32`] }] } });
  t.same([await isOpen(m2, 8001), await isOpen(m2, 8002), await isOpen(m2, 8002, OUTSIDE)], [false, false, true]);
  t.same([await isOpen(m2, 7835), await isOpen(m1, 6443)], [true, true]);
  t.same([await isOpen(m2, 10250), await isOpen(m1, 7834)], [false, false], "these are for the control plane alone");
  t.match(await kubectl.shell("client", "nslookup kubernetes.default.svc.cluster.local"), /Address: 10\./);
  await cluster.setRoles(await cluster.addNode(), { consensus: true });
  await t.resolves(cluster.waitForHealth(), "a further member joins");
});
