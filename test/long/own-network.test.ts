// What a CNI and node-exporter find of a real kernel, on one QEMU machine with examples/own-cni.yaml.
import t from "tap";
import { projectPath } from "../../image/project.ts";
import { outputOf, startCluster } from "../harness/cluster.ts";
import { foundedWith } from "../harness/configuring.ts";
import { debianTree, imageOf } from "../harness/debian-programs.ts";
import { systemPod, useSystemNamespace } from "../harness/host-pods.ts";
import { buildBusybox, Kubectl } from "../harness/kubernetes.ts";
import { waitFor } from "../harness/machines.ts";

const SLOW_MS = 15 * 60_000;
const AGENT = "registry.invalid/agent:1";
const agent = await imageOf(AGENT, await debianTree("prometheus-node-exporter", "iproute2"), [
  "prometheus-node-exporter",
  "/usr/bin/ip",
]);
const configuration = await foundedWith("kubernetes.node_names=hostname", "kubernetes.pod_network=none");
const cluster = await startCluster(t, { driver: "qemu", configuration });
const cairnctl = (...args) => outputOf(cluster.cairnctl(...args));
const until = (what, check) => waitFor(what, check, { cluster: cluster.local, ms: SLOW_MS });
await cairnctl("apply", "-f", projectPath("examples/own-cni.yaml"), "--yes");
await cairnctl("node", "role", "add", "m1", "kubernetes-controller", "kubernetes-worker");
for (const archive of [(await buildBusybox()).archive, agent])
  await until("containerd", () => cairnctl("local", "load", archive).then(() => true));
await cluster.waitForHealth(SLOW_MS);
const kubectl = await new Kubectl(cluster).connect();
await useSystemNamespace(kubectl);
const container = {
  image: AGENT,
  command: [
    "prometheus-node-exporter",
    "--path.rootfs=/host",
    "--collector.disable-defaults",
    "--collector.filesystem",
    "--collector.os",
  ],
  securityContext: { privileged: true },
  volumeMounts: [
    { name: "root", mountPath: "/host", readOnly: true, mountPropagation: "HostToContainer" },
    { name: "bpf", mountPath: "/bpf", mountPropagation: "Bidirectional" },
  ],
};
const volumes = Object.entries({ root: "/", bpf: "/sys/fs/bpf" }).map(([name, path]) => ({ name, hostPath: { path } }));
await kubectl.apply(systemPod("agent", container, { volumes, hostNetwork: true, hostPID: true }), systemPod("plain"));
await kubectl.readyPods("app=agent", 1);

await t.test("a pod gets its address from the DaemonSet's CNI", async (t) => {
  t.match((await kubectl.readyPods("app=plain", 1))[0].status.podIP, /^10\.192\.11\./);
});

await t.test("an agent has the BPF file system, and the kernel loads what it uses", async (t) => {
  t.match(await kubectl.shell("agent", "cat /proc/self/mounts"), /^bpf \/bpf bpf /m);
  const kinds = ["vxlan id 1 dstport 8472", "geneve id 1 remote 192.0.2.1", "ipip remote 192.0.2.1", "bridge"];
  await kubectl.shell("agent", kinds.map((kind, at) => `/usr/bin/ip link add own${at} type ${kind}`).join(" && "));
  const modules = await kubectl.shell("agent", "cat /proc/modules");
  for (const name of ["vxlan", "geneve", "ipip", "br_netfilter"]) t.match(modules, new RegExp(`^${name} `, "m"));
});

await t.test("node-exporter reports the host", async (t) => {
  const scrape = () => kubectl.shell("agent", "printf 'GET /metrics HTTP/1.0\\r\\n\\r\\n' | nc -w 30 127.0.0.1 9100");
  const metrics = await until("its metrics", scrape);
  t.match(metrics, /^node_os_info\{.*id="cairn"/m);
  t.match(metrics, /^node_filesystem_size_bytes\{.*mountpoint="\/data"/m);
});
