// What only a real kernel shows: WireGuard, cgroup v2, the out-of-memory killer, and a reboot from disk.
import t from "tap";
import { outputOf, startCluster } from "../harness/cluster.ts";
import { buildBusybox, isReady, Kubectl, webPod } from "../harness/kubernetes.ts";

const cluster = await startCluster(t, { driver: "qemu" });
const [m1] = cluster.nodes;
const give = (...nodeAndRoles) => outputOf(cluster.cairnctl("node", "role", "add", ...nodeAndRoles));
await give("m1", "kubernetes-controller", "kubernetes-worker");
// The second machine boots while Kubernetes starts on the first.
const m2 = await cluster.addNode();
await give("m2", "kubernetes-worker");
await cluster.waitForHealth(600_000);
await outputOf(cluster.cairnctl("local", "load", (await buildBusybox()).archive));
const kubectl = await new Kubectl(cluster).connect();

const pod = (name, spec, namespace = "default") => ({
  apiVersion: "v1",
  kind: "Pod",
  metadata: { name, namespace, labels: { app: "web" } },
  spec,
});
const on = ({ nodeId }) => ({ nodeSelector: { "kubernetes.io/hostname": nodeId } });
const fetchIn = (name, host) =>
  kubectl.until(`${host} to answer`, () => kubectl.shell(name, `timeout 20 wget -qO- http://${host}`));
const onHost = (script) => kubectl.run("exec", "--namespace=kube-system", "host", "--", "sh", "-c", script);

await kubectl.apply(
  pod("near", webPod({}, on(m1))),
  pod("far", webPod({ resources: { limits: { memory: "48Mi", cpu: "500m" } } }, on(m2))),
  pod(
    "host",
    webPod(
      { command: ["sleep", "3600"] },
      { ...on(m1), hostNetwork: true, hostPID: true, terminationGracePeriodSeconds: 0 },
    ),
    "kube-system",
  ),
  {
    apiVersion: "v1",
    kind: "Service",
    metadata: { name: "web" },
    spec: { selector: { app: "web" }, ports: [{ port: 8080 }] },
  },
);
const [far] = await kubectl.readyPods("app=web", 2);
await kubectl.until("the host's pod", async () => isReady(await kubectl.get("pod", "host", "--namespace=kube-system")));

await t.test("two machines pass pod traffic over WireGuard, in packets of the pods' full size too", async (t) => {
  const received = async () => Number(await onHost("cat /sys/class/net/cairn-pods/statistics/rx_bytes"));
  t.match(await onHost("cat /sys/class/net/cairn-pods/uevent"), "DEVTYPE=wireguard");
  t.equal(await fetchIn("near", `${far.status.podIP}:8080`), "far");
  const before = await received();
  await kubectl.shell("far", "head -c 200000 /dev/zero >/www/large");
  t.equal(await kubectl.shell("near", `wget -qO- http://${far.status.podIP}:8080/large | wc -c`), "200000");
  t.ok((await received()) - before > 200_000);
  t.match(await fetchIn("far", "web:8080"), /^(near|far)$/);
});

await t.test(
  "a pod's cgroup v2 limits are enforced, and the system's programs are the last to be killed",
  async (t) => {
    t.equal(
      await kubectl.shell("far", "cat /sys/fs/cgroup/memory.max /sys/fs/cgroup/cpu.max"),
      `${48 * 2 ** 20}\n50000 100000`,
    );
    t.equal(
      await onHost("for name in etcd containerd kubelet; do cat /proc/$(pidof $name)/oom_score_adj; done"),
      "-1000\n-999\n-999",
    );
    const { capacity, allocatable } = (await kubectl.get("node", m1.nodeId)).status;
    const reservedKiB = Number.parseInt(capacity.memory, 10) - Number.parseInt(allocatable.memory, 10);
    t.ok(reservedKiB >= (384 + 256 + 640) * 1024, "memory is kept from pods for init, etcd and the controller");
    await kubectl.try("exec", "far", "--", "dd", "if=/dev/zero", "of=/dev/null", "bs=100M", "count=1");
    const ended = await kubectl.until(
      "the kill",
      async () => (await kubectl.get("pod", "far")).status.containerStatuses[0].lastState.terminated,
    );
    t.equal(ended.reason, "OOMKilled");
  },
);

await t.test("a pod returns after its node's reboot, from the image on its disk, and is reached again", async (t) => {
  await outputOf(cluster.cairnctl("node", "reboot", "m2", "--wait", "10m"));
  const back = await kubectl.until("the pod to return", async () => {
    const now = await kubectl.get("pod", "far");
    return isReady(now) && now.status.containerStatuses[0].restartCount > 1 && now;
  });
  t.equal(back.metadata.uid, far.metadata.uid);
  t.equal(await fetchIn("near", `${back.status.podIP}:8080`), "far");
  t.notOk((await kubectl.get("node", m2.nodeId)).spec.unschedulable);
});
