// How soon pods are scheduled again after the active scheduler's node loses power. Three sandboxes have every role.
import { setTimeout as sleep } from "node:timers/promises";
import { ManagementRpc } from "../../proto/generated/index.ts";
import { startCluster } from "../harness/cluster.ts";
import { Kubectl } from "../harness/kubernetes.ts";
import { type Benchmark, timed } from "./figures.ts";

/** A member that has just started has its election timer run ahead. The random part spreads the cuts over a renewal. */
const settle = (): Promise<void> => sleep(2000 + Math.random() * 2000);

const podOn = (name: string, nodeId: string): object => ({
  apiVersion: "v1",
  kind: "Pod",
  metadata: { name, namespace: "default" },
  spec: { nodeSelector: { "kubernetes.io/hostname": nodeId }, containers: [{ name: "main", image: "absent" }] },
});

export const scheduling: Benchmark = async (bench) => {
  const cluster = await startCluster(bench, { controlPlanes: 3, kubernetes: true });
  const { local, nodes } = cluster;
  const kubectl = new Kubectl(cluster);
  const other = (than) => nodes.find((node) => node !== than);
  const [samples, allowed] = [[], []];
  while (samples.length < bench.runs) {
    await cluster.waitForHealth();
    await settle();
    const leader = await cluster.leader();
    await local.kill(leader.name);
    const write = { id: leader.nodeId, set: { at: String(Date.now()) } };
    const failover = await timed(() => cluster.channelTo(other(leader)).unary(ManagementRpc.updateNodeLabels, write));
    allowed.push((3 * failover) / 1000);
    await local.start(leader.name);
    await cluster.waitForHealth();

    await kubectl.connect();
    const lease = await kubectl.get("lease", "kube-scheduler", "--namespace=kube-system");
    const holder = nodes.find(({ name }) => lease.spec.holderIdentity.startsWith(`${name}_`));
    const [name, survivor] = [`pod-${samples.length}`, other(holder)];
    await kubectl.run("config", "set-cluster", `cairn-${local.name}`, `--server=https://${survivor.endpoints[6443]}`);
    await settle();
    await local.kill(holder.name);
    const resumed = await timed(async () => {
      // A write through Cairn waits for etcd's new leader, if one is needed. One through Kubernetes would time out.
      await cluster.channelTo(survivor).unary(ManagementRpc.updateNodeLabels, write);
      await kubectl.apply(podOn(name, survivor.nodeId));
      await kubectl.run("wait", "--for=condition=PodScheduled", `pod/${name}`, "--timeout=60s");
    });
    samples.push(resumed / 1000);
    await local.start(holder.name);
  }
  const measure = "the active scheduler loses power, to a pod scheduled";
  return [
    { measure, unit: "s", samples, baseline: { name: "three times Cairn's failover", samples: allowed }, target: 1 },
  ];
};
