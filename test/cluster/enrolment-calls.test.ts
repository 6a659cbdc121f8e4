import { randomBytes } from "node:crypto";
import protobuf from "protobufjs";
import t from "tap";
import { generateKeyPair } from "../../lib/pki/identity.ts";
import { newNonce, verifyStatement } from "../../lib/rpc/statement.ts";
import { MAX_PENDING } from "../../plugins/curator/nodes/pending.ts";
import { MAX_STATUS_BURST } from "../../plugins/curator/nodes/status-updates.ts";
import {
  CuratorRpc,
  Health,
  ManagementRpc,
  NodeReport,
  NodeServiceRpc,
  NodeState,
  NodeStatus,
  Permission,
  SERVICES,
} from "../../proto/generated/index.ts";
import { startCluster } from "../harness/cluster.ts";
import { collect, lightNode, refusal } from "../harness/light-nodes.ts";
import { waitFor } from "../harness/machines.ts";

const cluster = await startCluster(t);
const { client } = cluster;
const recordOf = (id) => cluster.record({ nodeId: id });
const newTicket = async (request = {}) => (await client.unary(ManagementRpc.getRegisterTicket, request)).ticket;

t.test("a node goes NEW, STANDBY, UP, and each call can be repeated", async (t) => {
  const node = await lightNode(cluster);
  const { id } = node;
  t.match(await refusal(node.commit()), /^PERMISSION_DENIED: .*not registered/);
  t.match(await refusal(node.join()), /^NOT_FOUND/, "an unknown node is not told to erase its keys");
  for (const _ of [1, 2])
    t.equal((await node.register({ hostname: "a", labels: { z: "1" } })).state, NodeState.NODE_STATE_NEW);
  t.match(await refusal(node.commit()), /^FAILED_PRECONDITION: .*not been approved/);
  t.match(await refusal(node.join()), /^FAILED_PRECONDITION: this node is NEW/);
  t.match(await refusal(node.register({ joinPublicKey: generateKeyPair().publicKey })), /another join key/);
  for (const reference of [{ id }, { publicKey: node.keys.publicKey }]) {
    t.equal((await client.unary(ManagementRpc.approveNode, reference)).state, NodeState.NODE_STATE_STANDBY);
  }
  t.match(await refusal(node.commit({ clusterUnlockKey: randomBytes(5) })), /^INVALID_ARGUMENT: .*32 bytes/);
  for (const _ of [1, 2]) t.ok((await node.commit()).certificate.length > 0);
  t.match(await refusal(node.commit({ clusterUnlockKey: randomBytes(32) })), /another unlock key/);
  t.equal((await node.register()).state, NodeState.NODE_STATE_UP);
  for (const _ of [1, 2]) t.same((await node.join()).clusterUnlockKey, node.clusterUnlockKey);
  t.match(await refusal(node.join(node.keys)), /^PERMISSION_DENIED/, "only the join key gets the unlock key");
  t.match(await recordOf(id), { hostname: "a", labels: { z: "1" }, health: Health.HEALTH_UNKNOWN });
  const { events } = await client.unary(ManagementRpc.getEvents, {});
  t.same(
    events.filter(({ nodeId }) => nodeId === id).map(({ actor, action }) => `${actor} ${action}`),
    [`${id} node.register`, "owner node.approve", `${id} node.commit`],
  );
});

t.test("a wrong, expired or rotated ticket is refused, but not for a node that is already waiting", async (t) => {
  const [early, late] = [await lightNode(cluster), await lightNode(cluster)];
  const ticket = await newTicket();
  await early.register({ ticket });
  t.match(
    await refusal(late.register({ ticket: randomBytes(ticket.length) })),
    /^PERMISSION_DENIED: .*not this cluster's/,
  );
  const { ticket: brief, expires } = await client.unary(ManagementRpc.getRegisterTicket, { ttl: { nanos: 1e6 } });
  await waitFor("its expiry", () => Date.now() > (Number(expires.seconds) + 1) * 1000);
  t.match(await refusal(late.register({ ticket: brief })), /^PERMISSION_DENIED: .*expired/);
  t.match(await refusal(newTicket({ ttl: { seconds: 1e9 } })), /^INVALID_ARGUMENT: .*a year/);
  const rotated = await newTicket({ rotate: true });
  t.match(await refusal(late.register({ ticket })), /^PERMISSION_DENIED: .*rotated/);
  t.equal((await early.register({ ticket })).state, NodeState.NODE_STATE_NEW);
  t.match(
    await refusal(late.register({ hostname: "a\nb", labels: { "-": "x" } })),
    /^INVALID_ARGUMENT: .*host name.*label key/s,
  );
  t.equal((await late.register({ ticket: rotated })).state, NodeState.NODE_STATE_NEW);
});

t.test("a node's certificate cannot do a manager's work or another node's", async (t) => {
  const node = await lightNode(cluster);
  const channel = await node.enrol();
  const open = [Permission.PERMISSION_ENROL, Permission.PERMISSION_MEMBER, Permission.PERMISSION_NODE];
  for (const method of Object.values(SERVICES)
    .flatMap(Object.values)
    .filter((m) => !open.includes(m.permission))) {
    const request = method.requestStream ? (async function* () {})() : {};
    t.match(await collect(channel.stream(method, request)).ended, /^PERMISSION_DENIED/, method.path);
  }
  const owner = { kind: "user", name: "owner", role: "admin", publicKey: "00" };
  const metadata = { "cairn-forwarded-for-bin": Buffer.from(JSON.stringify(owner)) };
  for (const method of [ManagementRpc.getRegisterTicket, NodeServiceRpc.reboot]) {
    t.match(
      await refusal(channel.unary(method, {}, { metadata })),
      /is not a control-plane node/,
      "nor say that it forwards",
    );
  }

  const report = (nodeId, externalAddress) =>
    channel.unary(CuratorRpc.updateNodeStatus, { nodeId, status: { externalAddress } });
  t.match(await refusal(report(cluster.nodes[0].nodeId, "192.0.2.1")), /^PERMISSION_DENIED: .*its own/);
  for (const address of [
    "",
    "host",
    "192.0.2.256",
    "192.0.2.1:80",
    "0.0.0.0",
    "127.0.0.1",
    "224.0.0.1",
    "fe80::1",
    "192.0.2.1\nx",
  ]) {
    t.match(
      await refusal(report(node.id, address)),
      /^INVALID_ARGUMENT: .*not an IP address/s,
      JSON.stringify(address),
    );
  }
  await report(node.id, "2001:db8::1");
  t.equal((await recordOf(node.id)).status.externalAddress, "2001:db8::1");
  t.match(
    await refusal(client.unary(CuratorRpc.updateNodeStatus, { nodeId: node.id })),
    /^PERMISSION_DENIED/,
    "nor a manager a node's",
  );
});

t.test("a node cannot make the leader keep or write as much as it likes", async (t) => {
  const withUnknown = (codec, known, bytes) => {
    const unknown = protobuf.Writer.create()
      .uint32((1000 << 3) | 2)
      .bytes(Buffer.alloc(bytes))
      .finish();
    return codec.decode(Buffer.concat([codec.encode(known), unknown]));
  };
  const status = (bootId, bytes = 0) => withUnknown(NodeStatus, { externalAddress: "192.0.2.1", bootId }, bytes);
  const tooLarge = /^INVALID_ARGUMENT: fields that this version does not know take \d+ bytes; the limit is 2048/;
  const node = await lightNode(cluster);
  const { id: nodeId } = node;
  t.match(await refusal(node.register({ status: status("first", 3000) })), tooLarge);
  await node.register({ status: status("first") });
  await node.register({ status: status("second"), ticket: Buffer.alloc(0) });
  t.equal((await recordOf(nodeId)).status.bootId, "second", "an unapproved node's new status is shown");
  await client.unary(ManagementRpc.approveNode, { id: nodeId });
  t.equal((await recordOf(nodeId)).status.bootId, "first", "but was not stored");

  const channel = await node.enrol();
  const report = (...args) => channel.unary(CuratorRpc.updateNodeStatus, { nodeId, status: status(...args) });
  t.match(await refusal(report("third", 3000)), tooLarge);
  const oversized = { ...status("third"), components: { etcd: "3".repeat(3000) } };
  t.match(await refusal(channel.unary(CuratorRpc.updateNodeStatus, { nodeId, status: oversized })), /components must/);
  await report("third", 2000);
  t.same(NodeStatus.encode((await recordOf(nodeId)).status), NodeStatus.encode(status("third", 2000)));
  const beats = (async function* () {
    yield { report: withUnknown(NodeReport, {}, 3000) };
  })();
  t.match(await collect(channel.stream(CuratorRpc.heartbeat, beats)).ended, tooLarge);
  const outcomes = await Promise.all(Array.from({ length: 3 * MAX_STATUS_BURST }, (_, n) => refusal(report(`${n}`))));
  t.match(outcomes[0], "succeeded");
  t.match(outcomes.at(-1), /^RESOURCE_EXHAUSTED: .*changes too often/);
});

t.test("a statement gives addresses only to the node that it is about", async (t) => {
  const [node, other] = [await lightNode(cluster), await lightNode(cluster)];
  await node.enrol();
  const ask = async ({ stranger }, nonce = newNonce()) => {
    const answer = await stranger.unary(CuratorRpc.getStatement, { nonce, nodeId: node.id });
    return verifyStatement(answer, cluster.context.credentials.caCertificate, nonce);
  };
  const { nodeId: leaderId } = cluster.nodes[0];
  const directory = (address) => ({ nodes: [{ id: leaderId, address }] });
  t.match(await ask(node), { leaderId, nodeState: NodeState.NODE_STATE_UP, directory: directory(/^10\./) });
  t.match(await ask(other), { leaderId, nodeState: NodeState.NODE_STATE_UNSPECIFIED, directory: directory(/^$/) });
  t.match(await refusal(ask(node, randomBytes(4))), /^INVALID_ARGUMENT: nonce has 4 bytes/);
});

t.test("decommissioning ends a node's streams and refuses its credentials at once", async (t) => {
  const node = await lightNode(cluster);
  const { id } = node;
  const channel = await node.enrol();
  async function* oneBeat() {
    yield { report: { problems: ["it is raining"] } };
    await new Promise(() => {});
  }
  const streams = [
    collect(channel.stream(CuratorRpc.watch, { nodeId: id })),
    collect(channel.stream(CuratorRpc.watchLeader, {})),
    collect(channel.stream(CuratorRpc.heartbeat, oneBeat())),
  ];
  await waitFor("the streams to open", () => streams.every(({ items }) => items.length > 0));
  t.match(await recordOf(id), {
    health: Health.HEALTHY,
    timeSinceHeartbeat: Object,
    report: { problems: ["it is raining"] },
  });

  t.match(
    await refusal(client.unary(ManagementRpc.deleteNode, { id })),
    /^FAILED_PRECONDITION: .*decommission it first/,
  );
  for (const _ of [1, 2]) {
    t.equal((await client.unary(ManagementRpc.decommissionNode, { id })).state, NodeState.NODE_STATE_DECOMMISSIONED);
  }
  t.match(await refusal(channel.unary(CuratorRpc.updateNodeStatus, { nodeId: id })), /^UNAUTHENTICATED/);
  for (const { ended } of streams) t.match(await ended, /^UNAUTHENTICATED/);
  for (const call of [node.join, node.commit, node.register])
    t.match(await refusal(call()), /^PERMISSION_DENIED: .*decommissioned/i);
  t.match(await refusal(client.unary(ManagementRpc.approveNode, { id })), /^FAILED_PRECONDITION/);
  await client.unary(ManagementRpc.deleteNode, { id });
  t.equal(await recordOf(id), undefined);
  t.match(await refusal(node.join()), /^PERMISSION_DENIED: this node was deleted/);
  t.match(await refusal(client.unary(ManagementRpc.deleteNode, { id })), /^NOT_FOUND/);
  t.match(await collect(channel.stream(CuratorRpc.watch, {})).ended, /^UNAUTHENTICATED/);
});

t.test("pending registrations are capped, and a snapshot of them all comes in several events", async (t) => {
  const ticket = await newTicket();
  const pending = async () =>
    (await client.unary(ManagementRpc.getNodes, { filter: "node.state == NODE_STATE_NEW" })).nodes;
  for (let count = (await pending()).length; count < MAX_PENDING; count++) {
    const node = await lightNode(cluster);
    await node.register({ ticket }).finally(() => node.stranger.close());
  }
  const extra = await lightNode(cluster);
  t.match(await refusal(extra.register({ ticket })), /^RESOURCE_EXHAUSTED: 256 nodes are waiting/);

  const { items } = collect(client.stream(ManagementRpc.watchNodes, { filter: "node.state == NODE_STATE_NEW" }));
  await waitFor("the snapshot", () => items.at(-1)?.snapshotComplete);
  t.same(
    items.map(({ reset }) => reset),
    [true, false, false, false],
  );
  t.equal(items.flatMap(({ nodes }) => nodes).length, MAX_PENDING);

  await client.unary(ManagementRpc.deleteNode, { id: (await pending())[0].id });
  t.equal((await extra.register({ ticket })).state, NodeState.NODE_STATE_NEW);
});

t.test("an address that has filled the list gives way to a machine at another", async (t) => {
  const { nodeId } = await cluster.addNode({ until: "registered" });
  const { nodes } = await client.unary(ManagementRpc.getNodes, { filter: "node.state == NODE_STATE_NEW" });
  t.same([nodes.length, nodes.some(({ id }) => id === nodeId)], [MAX_PENDING, true]);
  t.match(await refusal((await lightNode(cluster)).register()), /^RESOURCE_EXHAUSTED/);
});
