// What applications need of a cluster: metrics, network policy and addresses. Three nodes have every role. Each test
// builds on those before it.
import { spawn } from "node:child_process";
import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { isDeepStrictEqual } from "node:util";
import fc from "fast-check";
import t from "tap";
import { saveContext } from "../../cli/contexts/contexts.ts";
import { LIBRARY_DIRECTORY } from "../../image/programs.ts";
import { GATEWAY } from "../../local/record/address-plan.ts";
import { testTool } from "../../setup/test-tools.mjs";
import { CAIRNCTL } from "../harness/cairnctl.ts";
import { outputOf, startCluster } from "../harness/cluster.ts";
import { buildBusybox, IMAGE, isReady, Kubectl, webPod } from "../harness/kubernetes.ts";
import { scratch } from "../harness/machines.ts";
import { addressOf, answerers, balanced, fetchFrom, WEB } from "../harness/moving-addresses.ts";
import { podEntry, startProber } from "../harness/pod-probes.ts";
import { allows, NAMESPACES, POD_SHAPES, PORTS, policy, randomPolicies } from "../harness/policy-model.ts";
import { scrape } from "../harness/prometheus.ts";
import { inside, pidOf } from "../harness/sandbox-insides.ts";

const API_ADDRESS = "10.70.0.250";
const cluster = await startCluster(t, { controlPlanes: 3, kubernetes: true });
const { local, nodes } = cluster;
const cairnctl = (...args) => outputOf(cluster.cairnctl(...args));
const configure = (values) =>
  cairnctl(
    "cluster",
    "configure",
    ...Object.entries(values).map(([path, value]) => `${path}=${JSON.stringify(value)}`),
  );
await cairnctl("local", "load", (await buildBusybox()).archive);
const kubectl = await new Kubectl(cluster).connect();
const until = (what, check) => kubectl.until(what, check);
const metricsOf = async ({ name }) => (await scrape(local, name, "/metrics", cluster.context.credentials)).body;
const untilEvent = (name, pattern, namespace = "default") =>
  until(`the event ${pattern}`, async () =>
    pattern.test(await kubectl.run("events", "--namespace", namespace, "--for", name)),
  );

function podManifest(name, { namespace, labels, ports }, { nodeId: nodeName }) {
  const containers = [{ name: "main", image: IMAGE, command: ["sleep", "86400"], ports }];
  const spec = { nodeName, containers, terminationGracePeriodSeconds: 0 };
  return { apiVersion: "v1", kind: "Pod", metadata: { name, namespace, labels }, spec };
}

async function startEnd(owner, { metadata: { namespace, name } }) {
  const pod = await until(name, async () => [await kubectl.get("pod", name, "--namespace", namespace)].find(isReady));
  return { address: pod.status.podIP, pod, probe: startProber(owner, await podEntry(cluster, pod)) };
}

const busy = webPod({
  command: ["sh", "-c", "while :; do usleep 10000; done"],
  resources: { requests: { cpu: "1m" } },
});
const scaled = { apiVersion: "apps/v1", kind: "Deployment", name: "busy" };
const manifests = POD_SHAPES.map((shape, index) => podManifest(`end-${index}`, shape, nodes[index % 2]));
await until("the workloads to be accepted", async () => {
  await kubectl.apply(
    ...NAMESPACES.map((each) => ({ apiVersion: "v1", kind: "Namespace", ...each })),
    WEB,
    ...manifests,
    {
      ...{ apiVersion: "apps/v1", kind: "Deployment", metadata: { name: "busy" } },
      spec: {
        selector: { matchLabels: { app: "busy" } },
        template: { metadata: { labels: { app: "busy" } }, spec: busy },
      },
    },
  );
  return true;
});

const ends = await Promise.all(manifests.map((manifest) => startEnd(t, manifest)));
const outside = { address: GATEWAY, probe: startProber(t, await local.fabricCommand(["env"])) };

await t.test("kubectl top shows nodes and pods, and an autoscaler scales on them", async (t) => {
  const spec = { scaleTargetRef: scaled, maxReplicas: 2, targetCPUUtilizationPercentage: 50 };
  await kubectl.apply({
    apiVersion: "autoscaling/v1",
    kind: "HorizontalPodAutoscaler",
    metadata: { name: "busy" },
    spec,
  });
  const measured = (text) => text.match(/^\S+ +[1-9]\d*m .* \d+Mi/gm) ?? [];
  t.ok(await until("the nodes' use", async () => measured(await kubectl.run("top", "nodes")).length === 3));
  const pods = await until(
    "the pod's use",
    async () => measured(await kubectl.run("top", "pods", "-l", "app=busy"))[0],
  );
  t.match(pods, /^busy-/);
  t.equal((await kubectl.readyPods("app=busy", 2)).length, 2);
  await kubectl.run("delete", "hpa,deployment", "busy", "--wait=false");
  const viewer = ["--as=x", "--as-group=cairn:viewer"];
  t.equal((await kubectl.try("top", "nodes", ...viewer)).code, 0);
  t.match(await kubectl.try("get", "pods.metrics.k8s.io", "--as=x"), { code: 1, stderr: /forbidden/i });
  t.match(await kubectl.try("get", "pods.metrics.k8s.io", "absent"), { code: 1, stderr: /NotFound/ });
  t.match(await metricsOf(nodes[0]), /^cairn_metrics_api_available\S* 1$/m);
});

await t.test("the metrics API can be turned off, which removes its registration", async (t) => {
  const isRegistered = async () => (await kubectl.run("get", "apiservices")).includes("cairn-metrics");
  t.ok(await isRegistered());
  await configure({ "kubernetes.metrics_api": false });
  t.ok(await until("the registration to go", async () => !(await isRegistered())));
  await cairnctl("cluster", "configure", "kubernetes.metrics_api-");
  t.ok(await until("the API to return", () => kubectl.run("top", "nodes")));
});

const DENY_RED = policy("red", "deny", { podSelector: {}, policyTypes: ["Ingress", "Egress"] });
const reaches = async (from, { address }, port = 8080) => (await from.probe([{ address, protocol: "TCP", port }]))[0];

async function setPolicies(policies) {
  await kubectl.run("delete", "networkpolicies", "--all", "--all-namespaces");
  if (policies.length > 0) await kubectl.apply(...policies);
}

/** Resolves to the number of closed connections, once each pod reaches exactly what the model says. */
async function untilAsModelled(policies) {
  const connectionsOf = (from) =>
    [...ends, outside].flatMap((to) =>
      ["TCP", "UDP"].flatMap((protocol) => PORTS.map((port) => ({ from, to, address: to.address, protocol, port }))),
    );
  const expected = ends.map((from) => connectionsOf(from).map((connection) => allows(policies, connection)));
  await until("packets to pass as the policies say", async () => {
    const targets = (from) => connectionsOf(from).map(({ address, protocol, port }) => ({ address, protocol, port }));
    const found = await Promise.all(ends.map((from) => from.probe(targets(from))));
    if (isDeepStrictEqual(found, expected)) return true;
    throw new Error(JSON.stringify([found, expected].map((rows) => rows.map((row) => row.map(Number).join("")))));
  });
  return expected.flat().filter((passes) => !passes).length;
}

await t.test("real packets pass exactly as random policies say, on one node and across nodes", async (t) => {
  t.equal(await untilAsModelled([]), 0);
  const closed = new Set();
  for (const policies of fc.sample(
    randomPolicies.filter(({ length }) => length > 2),
    { seed: 3, numRuns: 6 },
  )) {
    await setPolicies(policies);
    closed.add(await untilAsModelled(policies));
  }
  t.ok(closed.size > 3, "the policies differ in what they close");
  t.match(await metricsOf(nodes[0]), /^cairn_network_policy_denied_packets_total\S* [1-9]/m);
});

await t.test("a policy holds through a Service, and for a client outside the cluster", async (t) => {
  const from = [
    { namespaceSelector: {}, podSelector: { matchLabels: { team: "b" } } },
    { ipBlock: { cidr: `${GATEWAY}/32` } },
  ];
  const podSelector = { matchLabels: { app: "a" } };
  const admitting = (peers) =>
    policy("red", "web", {
      podSelector,
      policyTypes: ["Ingress"],
      ingress: [{ from: peers, ports: [{ port: "web" }] }],
    });
  const service = balanced("guarded", { selector: podSelector.matchLabels, externalTrafficPolicy: "Local" });
  await setPolicies([admitting(from), { ...service, metadata: { name: "guarded", namespace: "red" } }]);
  const { spec, status } = await until("its address", async () =>
    [await kubectl.get("service", "guarded", "--namespace=red")].find(({ status }) => status.loadBalancer.ingress),
  );
  const [inner, outer] = [{ address: spec.clusterIP }, { address: status.loadBalancer.ingress[0].ip }];
  await until("the admitted clients", async () => (await reaches(ends[3], inner, 80)) && reaches(outside, outer, 80));
  t.same([await reaches(ends[1], inner, 80), await reaches(ends[2], inner, 80)], [false, false]);
  t.same(await answerers(cluster, outer.address), ["m1"], "only the node with the pod answers for the address");
  await kubectl.apply(admitting(from.slice(0, 1)));
  t.ok(await until("the outsider to be shut out", async () => !(await reaches(outside, outer, 80))));
  await kubectl.run("delete", "service", "guarded", "--namespace=red");
});

await t.test("while the agent is away the rules hold, and a new pod is closed until it is back", async (t) => {
  await setPolicies([DENY_RED]);
  await untilAsModelled([DENY_RED]);
  const pid = await pidOf(cluster, nodes[0], "role.kubernetes-network-policy.agent");
  const signal = (name) => local.runInSandbox("m1", ["node", "-e", `process.kill(${pid}, "${name}")`]);
  await signal("SIGSTOP");
  const manifest = podManifest("late", POD_SHAPES[3], nodes[0]);
  await kubectl.apply(manifest);
  const late = await startEnd(t, manifest);
  t.same(
    [await reaches(late, ends[3]), await reaches(ends[3], late), await reaches(ends[3], ends[0])],
    [false, false, false],
  );
  t.ok(await until("an open pod to stay open", () => reaches(ends[3], ends[2])));
  await signal("SIGKILL");
  t.ok(await until("the new pod to open", async () => (await reaches(late, ends[3])) && reaches(ends[3], late)));
  t.equal(await reaches(late, ends[0]), false);
});

await t.test("policies that were made while none was enforced wait for the operator, who is told", async (t) => {
  await configure({ "kubernetes.network_policy": false });
  await untilAsModelled([]);
  await cairnctl("cluster", "configure", "kubernetes.network_policy-");
  const told = async () =>
    /red\/deny were made while.*network_policy=true/.test(
      Object.values(await cluster.cairnctl("cluster", "health")).join(),
    );
  t.ok(await until("health to name the policy", told));
  t.ok(await untilEvent("networkpolicy/deny", /NotEnforced/, "red"));
  await untilAsModelled([]);
  await configure({ "kubernetes.network_policy": true });
  t.ok(await untilAsModelled([DENY_RED]));
  await kubectl.run("delete", "namespace", "red", "blue", "--wait=false");
});

const untilServed = (address) => until(`an answer at ${address}`, () => fetchFrom(cluster, `http://${address}`));
const POOL = { name: "small", addresses: ["10.70.0.200-10.70.0.201"] };

await t.test("Services get addresses as they ask, and one that cannot says why", async (t) => {
  await kubectl.apply(balanced("web"));
  t.match(await addressOf(kubectl, "web"), /^10\.70\.0\.6\d$/, "from the local cluster's own pool");
  await configure({ "load_balancer.pools": [POOL] });
  await until("the new pool", async () => (await addressOf(kubectl, "web")) === "10.70.0.200");
  await kubectl.apply(
    balanced("asked", { loadBalancerIP: "10.70.0.201" }),
    balanced("foreign", { loadBalancerClass: "example.com/other" }),
  );
  t.equal(await addressOf(kubectl, "asked"), "10.70.0.201");
  t.match(await untilServed("10.70.0.201"), /^web-/);
  await kubectl.apply(balanced("waiting"));
  t.ok(await untilEvent("service/waiting", /PoolExhausted.*No address is free in small/));
  await kubectl.run("delete", "service", "asked");
  t.equal(await addressOf(kubectl, "waiting"), "10.70.0.201");
  t.same((await kubectl.get("service", "foreign")).status, { loadBalancer: {} });
  await kubectl.run("delete", "service", "waiting", "foreign");
  t.ok(await until("nobody to answer", async () => (await answerers(cluster, "10.70.0.201")).length === 0));
  t.equal(
    await reaches(outside, { address: "10.70.0.200" }, 7835),
    false,
    "the node's own ports are not at the address",
  );
});

await t.test("a pool is advertised to a real router, over a session with a password", async (t) => {
  const root = join(local.directory, "root");
  const sessions = nodes.map(
    ({ address }, index) => `protocol bgp n${index} { local as 65000; neighbor ${address} as 65001;
    passive; password "a b\\c"; ipv4 { import all; export none; }; }`,
  );
  const kernel = "protocol kernel { merge paths; ipv4 { export all; }; }";
  await writeFile(
    join(scratch, "bird.conf"),
    [`router id ${GATEWAY};`, "protocol device {}", kernel, ...sessions].join("\n"),
  );
  const libraries = join(root, LIBRARY_DIRECTORY);
  const bird = [join(libraries, "ld-linux-x86-64.so.2"), "--library-path", libraries, join(root, "usr/sbin/bird")];
  const [program, ...args] = await local.fabricCommand([...bird, "-f", "-c", "bird.conf", "-s", "bird.socket"]);
  const router = spawn(program, args, { cwd: scratch, stdio: "inherit" });
  t.teardown(() => router.kill());
  await configure({
    "load_balancer.pools": [POOL, { name: "routed", addresses: ["192.0.2.8/30"], announce: "bgp" }],
    "load_balancer.bgp.asn": 65001,
    "load_balancer.bgp.peers": [{ address: GATEWAY, asn: 65000, password: "a b\\c" }],
  });
  await kubectl.apply(balanced("routed", { externalTrafficPolicy: "Local" }, { "cairn.dev/pool": "routed" }));
  const hops = async () => (await local.runInFabric(["ip", "route", "show", "192.0.2.8"])).match(/(?<=via )\S+/g) ?? [];
  await until("a route through each worker", async () => (await hops()).length === 3);
  t.match(await untilServed(await addressOf(kubectl, "routed")), /^web-/);
  await kubectl.run("label", "node", nodes[2].nodeId, "node.kubernetes.io/exclude-from-external-load-balancers=");
  t.ok(
    await until("the excluded node to withdraw", async () =>
      isDeepStrictEqual((await hops()).sort(), [nodes[0].address, nodes[1].address]),
    ),
  );
  await kubectl.run("label", "node", nodes[2].nodeId, "node.kubernetes.io/exclude-from-external-load-balancers-");
  await kubectl.run("patch", "service", "routed", '--patch={"spec":{"selector":{"app":"none"}}}');
  t.ok(await until("nodes without a pod to withdraw", async () => (await hops()).length === 0));
  await cairnctl("cluster", "configure", "load_balancer.bgp.peers-", `load_balancer.pools=${JSON.stringify([POOL])}`);
});

const kubeconfig = join(scratch, "inside.kubeconfig");
const throughApiAddress = () =>
  local.runInFabric([
    testTool("kubectl"),
    `--kubeconfig=${kubeconfig}`,
    "--request-timeout=3s",
    "get",
    "--raw=/readyz",
  ]);

const KUBELET_CLIENT = "/run/cairn/plugins/kubernetes-controller/kubelet-client.pem";

await t.test("the API address leads to both APIs, and is in the certificates and the kubeconfig", async (t) => {
  const clientCertificates = () =>
    Promise.all(nodes.map(async (node) => readFile(await inside(local, node, KUBELET_CLIENT), "utf8")));
  const before = await clientCertificates();
  await configure({ "kubernetes.api_address": API_ADDRESS });
  // This is the context of an operator on the nodes' own network.
  const endpoints = [{ host: (await cluster.record(nodes[0])).status.externalAddress, port: 7835 }];
  await saveContext({ ...cluster.context, name: "inside", localCluster: undefined, endpoints });
  const text = await local.runInFabric([process.execPath, CAIRNCTL, "--context=inside", "kubeconfig", "--stdout"]);
  t.match(text, `https://${API_ADDRESS}:6443`);
  await writeFile(kubeconfig, text);
  t.equal(await until("Kubernetes' API", throughApiAddress), "ok");
  t.equal(await reaches(outside, { address: API_ADDRESS }, 7835), true);
  t.equal(await reaches(outside, { address: API_ADDRESS }, 7834), false);
  t.same(await clientCertificates(), before, "a new one would make the next kubectl logs fail");
});

/** Resolves to the holder once it is not `former`. It throws if two nodes ever answer together. */
async function holderOf(address, former) {
  const names = await until(`a new holder of ${address}`, async () => {
    const found = await answerers(cluster, address);
    return (found.length > 1 || (found.length === 1 && found[0] !== former)) && found;
  });
  if (names.length > 1) throw new Error(`${names.join(" and ")} both answer for ${address}`);
  return names[0];
}

await t.test("an address moves from a frozen holder, whose kernel stops answering by itself", async (t) => {
  const first = await holderOf("10.70.0.200");
  await local.pause(first);
  const second = await holderOf("10.70.0.200", first);
  await local.resume(first);
  for (let look = 0; look < 3; look++) t.notOk((await answerers(cluster, "10.70.0.200")).includes(first));
  await untilServed("10.70.0.200");
  t.ok(await untilEvent("service/web", new RegExp(`Announcing.*${second} answers for 10.70.0.200`)));
});

await t.test("a holder that is cut off from the others gives its address up", async (t) => {
  await cluster.waitForHealth();
  const first = await holderOf(API_ADDRESS);
  const others = nodes
    .filter(({ name }) => name !== first)
    .map(({ address }) => address)
    .join(", ");
  await local.runInSandbox(first, [
    "nft",
    `table ip cut { chain in { type filter hook input priority 0; ip saddr { ${others} } drop; }; }`,
  ]);
  t.not(await holderOf(API_ADDRESS, first), first);
  await local.runInSandbox(first, ["nft", "delete table ip cut"]);
  t.equal(await until("Kubernetes' API", throughApiAddress), "ok");
});

await t.test("a holder hands its address over before a reboot, and the Service keeps it", async (t) => {
  await cluster.waitForHealth();
  const first = await holderOf("10.70.0.200");
  await cairnctl("node", "reboot", first);
  await holderOf("10.70.0.200", first);
  const previous = await until("the next boot", () => cairnctl("node", "logs", first, "--previous"));
  t.match(previous, /shutdown.*rebooting[\s\S]*released 10\.70\.0\.200/);
  // The API's address has given the controller new certificates since its programs started.
  t.notMatch(previous, /was not handed over/);
  await cluster.waitForHealth();
  await kubectl.connect();
  t.equal(await addressOf(kubectl, "web"), "10.70.0.200");
  t.match(await untilServed("10.70.0.200"), /^web-/);
});

await t.test("after its holder loses power, a client learns the address's new place without asking", async (t) => {
  const first = await holderOf("10.70.0.200");
  const machines = await local.machines();
  const known = async () => {
    const entry = await local.runInFabric(["ip", "neighbour", "show", "10.70.0.200"]);
    return machines.find(({ nics }) => entry.includes(nics[0].mac))?.name;
  };
  await untilServed("10.70.0.200");
  t.equal(await known(), first);
  await local.kill(first);
  // The client sends nothing meanwhile, so only the new holder's broadcast can change its entry.
  const second = await until("the new holder's broadcast", async () => [await known()].find((name) => name !== first));
  t.equal(await holderOf("10.70.0.200", first), second);
  t.match(await untilServed("10.70.0.200"), /^web-/);
});
