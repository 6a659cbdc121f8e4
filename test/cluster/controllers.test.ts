// Three control-plane nodes, two of them controllers and one a worker. Each test builds on those before it.
import t from "tap";
import { outputOf, startCluster } from "../harness/cluster.ts";
import { systemPod, useSystemNamespace } from "../harness/host-pods.ts";
import { buildBusybox, isReady, Kubectl } from "../harness/kubernetes.ts";
import { logText } from "../harness/logs.ts";
import { pidOf } from "../harness/sandbox-insides.ts";

const CONTROLLER = "kubernetes-controller";
const LEASES = ["kube-controller-manager", "kube-scheduler"];
const cluster = await startCluster(t, { controlPlanes: 3 });
const [m1, m2, m3] = cluster.nodes;
const cairnctl = (...args) => outputOf(cluster.cairnctl(...args));
await Promise.all([cluster.setRoles(m1, { [CONTROLLER]: true }), cluster.setRoles(m3, { "kubernetes-worker": true })]);
await cluster.waitForHealth();
const kubectl = await new Kubectl(cluster).connect();
await useSystemNamespace(kubectl);

const leases = async () => (await kubectl.until("the leases", () => kubectl.get("leases", ...LEASES))).items;
const holders = async () => (await leases()).map(({ spec }) => spec.holderIdentity);
const holdingNodes = async () => (await holders()).map((holder) => holder?.split("_")[0]);
const untilHealthSays = (pattern) =>
  kubectl.until(`health to say ${pattern}`, async () => {
    const { code, stdout, stderr } = await cluster.cairnctl("cluster", "health");
    return code !== 0 && pattern.test(stdout + stderr);
  });

await t.test("a Node object that is deleted comes back with its labels, and its pods keep running", async (t) => {
  await cairnctl("local", "load", (await buildBusybox()).archive);
  await kubectl.until("the pod to be accepted", () => kubectl.apply(systemPod("stays")).then(() => true));
  const container = async () => (await kubectl.readyPods("app=stays", 1))[0].status.containerStatuses[0].containerID;
  const [before, { metadata }] = [await container(), await kubectl.get("node", m3.nodeId)];
  await kubectl.run("delete", "node", m3.nodeId, "--wait=false");
  await kubectl.until("a new Node object", async () => {
    const node = await kubectl.get("node", m3.nodeId);
    return node.metadata.uid !== metadata.uid && isReady(node) && node.metadata.labels["cairn.dev/hostname"] === "m3";
  });
  t.equal(await container(), before);
});

await t.test(
  "health fails while a webhook keeps labels from Node objects, and they follow once it is gone",
  async (t) => {
    await cairnctl("cluster", "configure", 'kubernetes_config.node_labels_to_synchronize=["^zone$"]');
    const webhook = {
      name: "nodes.example.org",
      clientConfig: { service: { namespace: "default", name: "absent" } },
      rules: [{ apiGroups: [""], apiVersions: ["v1"], operations: ["UPDATE"], resources: ["nodes"] }],
      admissionReviewVersions: ["v1"],
      sideEffects: "None",
    };
    const kind = "ValidatingWebhookConfiguration";
    await kubectl.apply({
      apiVersion: "admissionregistration.k8s.io/v1",
      kind,
      metadata: { name: "nodes" },
      webhooks: [webhook],
    });
    await kubectl.until(
      "the webhook",
      async () => (await kubectl.try("label", "node", m3.nodeId, "a=b", "--dry-run=server")).code !== 0,
    );
    await cairnctl("node", "label", "m3", "zone=a");
    await untilHealthSays(/cannot update Kubernetes' Node objects.*m3: .*nodes\.example\.org/s);
    await kubectl.run("delete", kind, "nodes");
    await cluster.waitForHealth();
    t.equal((await kubectl.get("node", m3.nodeId)).metadata.labels.zone, "a");
  },
);

await t.test("a controller that does not hold the leases leaves them alone when it stops", async (t) => {
  const before = await holders();
  await cluster.setRoles(m2, { [CONTROLLER]: true });
  await cluster.waitForHealth();
  await cluster.setRoles(m2, { [CONTROLLER]: false });
  t.strictSame(await holders(), before);
});

await t.test("a controller hands its leases over before it reboots", async (t) => {
  await cluster.setRoles(m2, { [CONTROLLER]: true });
  await cluster.waitForHealth();
  t.strictSame(await holdingNodes(), ["m1", "m1"]);
  await cairnctl("node", "reboot", "m1", "--wait");
  const log = await cairnctl("node", "logs", "m1", `role.${CONTROLLER}.drain`, "--previous");
  for (const lease of LEASES) t.match(log, `handed over the lease of ${lease}`);
  t.strictSame(await holdingNodes(), ["m2", "m2"]);
});

await t.test("a controller hands its leases over before it loses its role", async (t) => {
  await cluster.waitForHealth();
  await cluster.setRoles(m2, { [CONTROLLER]: false });
  await kubectl.until("the handover", async () => {
    const log = await cairnctl("node", "logs", "m2", `role.${CONTROLLER}`);
    return LEASES.every((lease) => log.includes(`handed over the lease of ${lease}`));
  });
  t.strictSame(await holdingNodes(), ["m1", "m1"]);
});

await t.test("health fails while the holder of a lease is gone and the lease has not run out", async (t) => {
  await cluster.waitForHealth();
  const [gone] = await holders();
  const pid = await pidOf(cluster, m1, `role.${CONTROLLER}.controller-manager`);
  await cluster.local.runInSandbox(m1.name, ["node", "-e", `process.kill(${pid}, "SIGKILL")`]);
  await untilHealthSays(/controller-manager/);
  await cluster.waitForHealth();
  t.not((await holders())[0], gone);
});

await t.test("a scheduler whose node is cut off is replaced early, and stops when the node is back", async (t) => {
  await cluster.setRoles(m2, { [CONTROLLER]: true });
  await cluster.waitForHealth();
  const scheduler = `role.${CONTROLLER}.scheduler`;
  const named = async () => (await leases())[1].metadata.annotations?.["cairn.dev/holder"];
  await kubectl.until("m1 to name itself", async () => (await named()) === `${(await holders())[1]} ${m1.nodeId}`);
  const logOf = (node) => logText(cluster.channelTo(node), node.nodeId, scheduler);
  const earlier = new Map([
    [m1, await logOf(m1)],
    [m2, await logOf(m2)],
  ]);
  const untilLogged = (node, pattern) =>
    kubectl.until(`${node.name} to log ${pattern}`, async () =>
      pattern.test((await logOf(node)).slice(earlier.get(node).length)),
    );
  await cluster.local.isolate(m1.name);
  await untilLogged(m2, new RegExp(`ended the lease of ${m1.nodeId}.*acquired lease`, "s"));
  const pid = await pidOf(cluster, m2, scheduler);
  await cluster.local.heal(m1.name);
  // On a slow machine the scheduler's own deadline can pass first.
  await untilLogged(m1, /has taken its lease|failed to renew lease/);
  await cluster.waitForHealth();
  t.equal((await holdingNodes())[1], "m2");
  t.equal(await pidOf(cluster, m2, scheduler), pid);
});
