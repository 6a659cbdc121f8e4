// What must hold at any size, as counts. A test asserts them of a small swarm, and a benchmark reports them of a large one.
import { setTimeout as sleep } from "node:timers/promises";
import { Health, ManagementRpc } from "../../proto/generated/index.ts";
import type { RunningCluster } from "./cluster.ts";
import { collect } from "./light-nodes.ts";
import { waitFor } from "./machines.ts";
import { scrape } from "./prometheus.ts";
import type { Swarm } from "./swarm.ts";

/** What the leader's etcd says of itself. */
export async function etcdCounts(cluster: RunningCluster): Promise<{ revision: number; watchers: number }> {
  const { name } = await cluster.leader();
  const { body } = await scrape(cluster.local, name, "/metrics/etcd", cluster.context.credentials);
  const read = (metric: string) => Number(new RegExp(`^etcd_debugging_mvcc_${metric} (.+)$`, "m").exec(body)[1]);
  return { revision: read("current_revision"), watchers: read("watcher_total") };
}

/** etcd's writes while the leader answers two heartbeats for each node. */
export async function writesDuringHeartbeats(cluster: RunningCluster, swarm: Swarm): Promise<number> {
  const before = await etcdCounts(cluster);
  const wanted = (await swarm.tally()).heartbeats + 2 * swarm.ids.length;
  await waitFor("two rounds of heartbeats", async () => (await swarm.tally()).heartbeats >= wanted);
  return (await etcdCounts(cluster)).revision - before.revision;
}

/** Labels some nodes that have no label, once each. Counts the events beyond one each, and all records of others. */
export async function needlessDeliveries(cluster: RunningCluster, swarm: Swarm, count: number): Promise<number> {
  const before = await swarm.tally();
  for (const id of swarm.ids.slice(before.labelled, before.labelled + count)) {
    await cluster.client.unary(ManagementRpc.updateNodeLabels, { id, set: { chosen: "yes" } });
  }
  await waitFor("the labels to arrive", async () => (await swarm.tally()).labelled === before.labelled + count);
  const { events, foreignRecords } = await swarm.tally();
  return events - before.events - count + foreignRecords;
}

/** Cuts the leader's power, and watches through a survivor until `afterMs` after its successor has heard every living node. */
export async function changeLeader(cluster: RunningCluster, swarm: Swarm, ms?: number, afterMs = 0) {
  const leader = await cluster.leader();
  const survivor = cluster.channelTo(cluster.nodes.find((node) => node !== leader));
  const { items, ended } = collect(survivor.stream(ManagementRpc.watchNodes, {}));
  await waitFor("the list of nodes", () => items.splice(0).some(({ snapshotComplete }) => snapshotComplete));
  await cluster.local.kill(leader.name);
  const killedAt = performance.now();

  const [heard, calledDead] = [new Set<string>(), new Set<string>()];
  // The watch begins anew with each term.
  let terms = 0;
  const hasHeardAll = (): boolean => {
    for (const { reset, nodes } of items.splice(0)) {
      if (reset) heard.clear();
      terms += Number(reset);
      for (const { id, health } of nodes.filter((node) => terms > 0 && node.id !== leader.nodeId)) {
        if (health === Health.HEALTHY) heard.add(id);
        if (health === Health.HEARTBEAT_TIMEOUT) calledDead.add(id);
      }
    }
    return heard.size === swarm.ids.length + cluster.nodes.length - 1;
  };
  const broken = ended.then((cause) => Promise.reject(new Error(`the watch ended: ${cause}`)));
  await Promise.race([waitFor("every node to be heard", hasHeardAll, { ms }), broken]).catch((error) => {
    throw new Error(`${error.message} (${heard.size} heard, ${calledDead.size} called dead, ${terms} terms)`);
  });
  const tookMs = performance.now() - killedAt;
  await Promise.race([sleep(afterMs), broken]);
  hasHeardAll();
  return { calledDead: calledDead.size, lostLocks: terms - 1, ms: tookMs };
}

/** Watches through a follower while nodes arrive. A node counts as called dead only after it has been heard. */
export async function duringArrivals(cluster: RunningCluster, arrive: () => Promise<void>, afterMs = 0) {
  const leader = await cluster.leader();
  const follower = cluster.channelTo(cluster.nodes.find((node) => node !== leader));
  const [heard, calledDead, watching] = [new Set<string>(), new Set<string>(), new AbortController()];
  let terms = 0;
  const watch = async (): Promise<never> => {
    for await (const { reset, nodes } of follower.stream(ManagementRpc.watchNodes, {}, { signal: watching.signal })) {
      terms += Number(reset);
      for (const { id, health } of nodes) {
        if (health === Health.HEALTHY) heard.add(id);
        if (health === Health.HEARTBEAT_TIMEOUT && heard.has(id)) calledDead.add(id);
      }
    }
    throw new Error("the watch has ended");
  };
  const broken = watch();
  try {
    await Promise.race([waitFor("the list of nodes", () => terms > 0), broken]);
    const began = performance.now();
    await Promise.race([arrive(), broken]);
    const ms = performance.now() - began;
    await Promise.race([sleep(afterMs), broken]);
    return { calledDead: calledDead.size, lostLocks: terms - 1, ms };
  } finally {
    watching.abort();
  }
}

/** Stops the swarm, and waits until the leader has missed every node. */
export async function untilAllAreDown(cluster: RunningCluster, swarm: Swarm): Promise<void> {
  await swarm.powerOff();
  await waitFor("the leader to miss every node", async () => {
    const { nodes } = await cluster.client.unary(ManagementRpc.getNodes, { filter: "node.health == HEALTHY" });
    return nodes.length === cluster.nodes.length;
  });
}
