import t from "tap";
import { CALL_RATE, HANDSHAKE_RATE, STRANGER_CALL_RATE } from "../../init/api/connections/limits.ts";
import { nodeProfile, selfSign } from "../../lib/pki/authority.ts";
import { generateKeyPair } from "../../lib/pki/identity.ts";
import { CuratorRpc, Health, ManagementRpc, NodeServiceRpc } from "../../proto/generated/index.ts";
import { outputOf, startCluster } from "../harness/cluster.ts";
import { bundleLikeInit, startInFabric } from "../harness/fabric-program.ts";
import { tlsOptionsOf } from "../harness/floods.ts";
import { collect, lightNode, refusal } from "../harness/light-nodes.ts";
import { waitFor } from "../harness/machines.ts";
import { addUser } from "../harness/users.ts";
import { startWriter } from "../harness/writers.ts";

const cluster = await startCluster(t, { controlPlanes: 3, workers: 1 });
const { client, local } = cluster;
const patiently = { cluster: local };
const controlPlanes = cluster.nodes.slice(0, 3);
const worker = cluster.nodes[3];
const id = worker.nodeId;
const labelsNow = async () => (await cluster.record(worker)).labels;
const successorOf = (leader) => waitFor("another leader", async () => (await cluster.leader()) !== leader, patiently);
const label = (caller, set, options) => caller.unary(ManagementRpc.updateNodeLabels, { id, set }, options);

t.test("every control-plane node serves management and reaches other nodes; a worker does neither", async (t) => {
  for (const node of controlPlanes) {
    const channel = cluster.channelTo(node);
    t.equal((await label(channel, { via: node.name })).labels.via, node.name);
    t.equal((await channel.unary(NodeServiceRpc.getStatus, { nodeId: id })).id, id);
  }
  t.equal((await client.unary(ManagementRpc.getEvents, {})).events.at(-1).actor, "owner");
  t.match(
    await refusal(label(cluster.channelTo(worker), { via: "x" })),
    /^UNAVAILABLE: .*does not run the control plane/,
  );
});

t.test("a follower passes on a node's single calls, but not its streams", async (t) => {
  const leader = await cluster.leader();
  const node = await lightNode(
    cluster,
    controlPlanes.find((each) => each !== leader),
  );
  const channel = await node.enrol();
  await channel.unary(CuratorRpc.updateNodeStatus, { nodeId: node.id, status: { externalAddress: "192.0.2.1" } });
  t.match(await refusal(channel.stream(CuratorRpc.watch, {}).next()), /^UNAVAILABLE: .* does not lead/);
  await client.unary(ManagementRpc.deleteNode, { id: node.id, bypassNotDecommissioned: true });
});

t.test("a planned handover fails no call, even for a client that repeats nothing", async (t) => {
  const leader = await cluster.leader();
  const channel = cluster.channelTo(controlPlanes.find((node) => node !== leader));
  const { bootId } = await client.unary(NodeServiceRpc.reboot, { nodeId: leader.nodeId });
  const leaders = new Set();
  for (let count = 0, back = false; !back && count < 5000; count++) {
    await label(channel, { planned: String(count) });
    leaders.add((await channel.unary(ManagementRpc.getClusterInfo, {})).leaderId);
    const { nodes } = await channel.unary(ManagementRpc.getNodes, {});
    back = nodes.find((node) => node.id === leader.nodeId).status.bootId !== bootId;
  }
  // The handover may end before the first call does, so the old leader need not be among those that answered.
  leaders.delete(leader.nodeId);
  t.ok(leaders.size > 0, "another member led meanwhile");
  await cluster.waitForHealth();
});

t.test(
  "when the leader loses power, writes resume, watches miss nothing and no living node is called dead",
  async (t) => {
    const leader = await cluster.leader();
    const follower = controlPlanes.find((node) => node !== leader);
    const doomed = await lightNode(cluster, follower);
    const watch = collect(cluster.channelTo(follower).stream(ManagementRpc.watchNodes, {}));
    await doomed.register();
    const seen = () => {
      const nodes = new Map();
      for (const event of watch.items) {
        if (event.reset) nodes.clear();
        for (const node of event.nodes) nodes.set(node.id, node);
        for (const gone of event.deletedNodeIds) nodes.delete(gone);
      }
      return nodes;
    };
    await waitFor("the watch", () => seen().has(doomed.id));
    const writer = startWriter(cluster, id);
    await writer.progress();

    await local.kill(leader.name);
    await client.unary(ManagementRpc.deleteNode, { id: doomed.id });
    t.same(await writer.stop(), []);
    const { count } = await labelsNow();
    await waitFor("the watch to catch up", () => seen().get(id)?.labels.count === count, patiently);
    t.notOk(seen().has(doomed.id));

    const timedOut = () =>
      watch.items.flatMap(({ nodes }) => nodes).filter((node) => node.health === Health.HEARTBEAT_TIMEOUT);
    await waitFor("the old leader to be missed", () => timedOut().some((node) => node.id === leader.nodeId), patiently);
    t.same(
      timedOut().filter((node) => node.id !== leader.nodeId),
      [],
    );
    await local.start(leader.name);
    await cluster.waitForHealth();
  },
);

t.test(
  "while one client floods the control plane, it is held to its rates, and heartbeats, writes and a failover go on",
  async (t) => {
    const [from, keys] = ["10.70.0.250", generateKeyPair()];
    const user = await addUser(cluster, "flo", "viewer");
    const stranger = { ...user, keys, certificate: await selfSign(keys, nodeProfile(keys.publicKey)) };
    await local.runInFabric(["ip", "address", "add", `${from}/24`, "dev", "br0"]);
    const flooder = await startInFabric(t, local, await bundleLikeInit("test/harness/flood-program.ts"));
    const leader = await cluster.leader();
    const follower = controlPlanes.find((node) => node !== leader);
    const watch = collect(cluster.channelTo(follower).stream(ManagementRpc.watchNodes, {}));
    const silent = () =>
      new Set(
        watch.items.flatMap(({ nodes }) =>
          nodes.flatMap((node) => (node.health === Health.HEARTBEAT_TIMEOUT ? node.id : [])),
        ),
      );
    const writer = startWriter(cluster, id, "flooded");
    const began = performance.now();
    await flooder.ask(
      "flood",
      from,
      controlPlanes.map(({ address }) => address),
      ...[user, stranger].map(tlsOptionsOf),
    );
    const rates = Object.entries({ calls: CALL_RATE, registrations: STRANGER_CALL_RATE, handshakes: HANDSHAKE_RATE });
    const answeredBy = async ({ address }) => (await flooder.ask("counts"))[address];
    const isPastBursts = (counts) => rates.every(([name, { burst }]) => counts[name] > burst);
    await waitFor("the flood to use up its bursts", async () => isPastBursts(await answeredBy(leader)));
    t.equal(await cluster.leader(), leader, "the leader keeps its lock");
    const [counts, seconds] = [await answeredBy(leader), (performance.now() - began) / 1000];
    for (const [name, { burst, perSecond }] of rates) t.ok(counts[name] <= burst + perSecond * seconds, name);

    await local.kill(leader.name);
    t.same(await writer.stop(), []);
    await waitFor("the old leader to be missed", () => silent().has(leader.nodeId), patiently);
    t.same([...silent()], [leader.nodeId]);
    await local.start(leader.name);
    await cluster.waitForHealth();
  },
);

t.test("a leader that was frozen cannot write from its old state when it wakes", async (t) => {
  const leader = await cluster.leader();
  const channel = cluster.channelTo(leader);
  await label(channel, { frozen: "before" });
  await local.pause(leader.name);
  // These wait in its socket. Were they carried out on its own copy of the node, that would undo the write below.
  const queued = [
    label(channel, { queued: "yes" }),
    channel.unary(ManagementRpc.getNodes, { filter: `node.id == "${id}"` }),
  ];
  const outcomes = Promise.allSettled(queued);
  await successorOf(leader);
  await label(client, { frozen: "after" });
  await local.resume(leader.name);
  const [write, read] = await outcomes;
  await cluster.waitForHealth();
  const labels = await labelsNow();
  t.equal(labels.frozen, "after");
  if (write.status === "fulfilled") t.equal(labels.queued, "yes");
  if (read.status === "fulfilled") t.equal(read.value.nodes[0].labels.frozen, "after");
});

t.test("a leader that is cut off from the other members answers neither writes nor reads", async (t) => {
  const leader = await cluster.leader();
  const channel = cluster.channelTo(leader);
  await label(channel, { cut: "before" });
  const others = controlPlanes.filter((node) => node !== leader);
  const route = (verb) =>
    Promise.all(
      others.map(({ address }) => local.runInSandbox(leader.name, ["ip", "route", verb, "blackhole", address])),
    );
  await route("add");
  const lostWrite = refusal(label(channel, { cut: "stale", stale: "yes" }));
  await successorOf(leader);
  await label(client, { cut: "after" });
  t.match(await refusal(channel.unary(ManagementRpc.getNodes, {})), /^UNAVAILABLE/);
  t.match(await lostWrite, /^UNAVAILABLE/);
  await route("del");
  await cluster.waitForHealth();
  t.match(await labelsNow(), { cut: "after", stale: undefined });
});

t.test("after all nodes lose power they come back in any order, and a member without quorum says so", async (t) => {
  const before = await labelsNow();
  const [a, b, c] = controlPlanes;
  await local.kill(...cluster.nodes.map(({ name }) => name));
  await local.start(worker.name, c.name);
  const status = () => cluster.channelTo(c).unary(NodeServiceRpc.getStatus, {});
  await waitFor("the complaint", async () => /quorum/.test((await status()).problems.join()), patiently);
  t.same((await status()).roles, ["consensus"], "it runs its cached roles");
  t.match(await outputOf(cluster.cairnctl("node", "logs", c.name, "role.consensus")), /etcd/);
  await local.start(b.name);
  t.same(await labelsNow(), before);
  await local.start(a.name);
  await cluster.waitForHealth();
});

t.test("the leader's address can change", async (t) => {
  const leader = await cluster.leader();
  const address = leader.address.replace(/\d+$/, "200");
  await local.kill(leader.name);
  await local.setAddress(leader.name, address);
  await local.start(leader.name);
  await waitFor(
    "the new address",
    async () => (await cluster.record(leader)).status.externalAddress === address,
    patiently,
  );
  await cluster.waitForHealth();
  await local.kill(controlPlanes.find((node) => node !== leader).name);
  t.equal((await label(client, { moved: "yes" })).labels.moved, "yes", "and it counts towards the quorum");
});
