// Three members and a worker change their addresses. Each test builds on those before it.
import t from "tap";
import { loadContext, saveContext } from "../../cli/contexts/contexts.ts";
import { API_PORT } from "../../lib/network/endpoint.ts";
import { BRIDGE } from "../../local/fabric/fabric.ts";
import { PEER_PORT } from "../../plugins/consensus/api.ts";
import { ManagementRpc } from "../../proto/generated/index.ts";
import { CAIRNCTL, startProgram } from "../harness/cairnctl.ts";
import { outputOf, startCluster } from "../harness/cluster.ts";
import { waitFor } from "../harness/machines.ts";
import { etcdOf, linearizableRead, moveTo, settingsFile } from "../harness/moves.ts";
import { startWriter } from "../harness/writers.ts";

const cluster = await startCluster(t, { controlPlanes: 3, workers: 1 });
const { local } = cluster;
const [m1, m2, m3, m4] = cluster.nodes;
const members = [m1, m2, m3];
const until = (what, check) => waitFor(what, check, { cluster: local });
const nft = ({ name }, command) => local.runInSandbox(name, ["nft", command], { enter: "network" });

async function isInQuorum(node) {
  const etcd = await etcdOf(cluster, node);
  const answered = linearizableRead(etcd, 5000).then(Boolean, () => false);
  return answered.finally(() => etcd.disconnect());
}

await t.test(
  "the leader and then a follower move, each is back in the quorum when that returns, and no call fails",
  async (t) => {
    const leader = await cluster.leader();
    const writer = startWriter(cluster, m4.nodeId);
    for (const [index, node] of [leader, members.find((each) => each !== leader)].entries()) {
      await outputOf(moveTo(cluster, node, `10.70.0.${201 + index}`));
      t.ok(await isInQuorum(node));
      t.equal((await cluster.record(node)).status.externalAddress, `10.70.0.${201 + index}`);
    }
    t.same(await writer.stop(), []);
  },
);

await t.test("settings under which a member answers, but is out of the quorum, are not stored", async (t) => {
  const drop = (hook, side) =>
    `chain ${hook} { type filter hook ${hook} priority 0; ${side} 10.70.0.210 tcp dport ${PEER_PORT} drop; }`;
  await nft(m3, `table inet fault { ${drop("input", "ip daddr")}; ${drop("output", "ip saddr")}; }`);
  const before = (await cluster.record(m3)).status.externalAddress;
  t.match(await moveTo(cluster, m3, "10.70.0.210", "--revert-after", "12s"), {
    code: 1,
    stderr: /its etcd is not back in the quorum/,
  });
  await until(
    "m3 to be back",
    async () => (await cluster.record(m3)).status.externalAddress === before && isInQuorum(m3),
  );
  await nft(m3, "delete table inet fault");
  await cluster.waitForHealth();
});

await t.test("a member is refused a change that the quorum would not survive", async (t) => {
  const leader = await cluster.leader();
  const [absent, mover] = members.filter((each) => each !== leader);
  await local.kill(absent.name);
  t.match(await moveTo(cluster, mover, "10.70.0.211"), {
    code: 1,
    stderr: new RegExp(`would have no quorum.*does not reach ${absent.nodeId}.*--force`),
  });
  await local.start(absent.name);
  await until("its return", () => isInQuorum(absent));
  await cluster.waitForHealth();
});

await t.test("a member that dies in its turn holds up the others only until it has been removed", async (t) => {
  const leader = await cluster.leader();
  const [dead, mover] = members.filter((each) => each !== leader);
  await outputOf(moveTo(cluster, dead, "10.70.0.212", "--no-confirm", "--revert-after", "1h"));
  await local.kill(dead.name);
  await until("the removal", () =>
    cluster.client.unary(ManagementRpc.updateNodeRoles, { id: dead.nodeId, roles: { consensus: false } }),
  );
  t.match(await moveTo(cluster, mover, "10.70.0.213"), { code: 0 }, "one of two members moves");
  await local.start(dead.name);
  await cluster.setRoles(dead, { consensus: false });
  await cluster.setRoles(dead, { consensus: true });
  await cluster.waitForHealth();
});

await t.test("members that are moved to a new subnet all at once take turns, and a context follows them", async (t) => {
  await local.runInFabric(["ip", "address", "add", "10.71.0.1/24", "dev", BRIDGE]);
  const records = await Promise.all(members.map((node) => cluster.record(node)));
  const endpoints = records.map(({ status }) => ({ host: status.externalAddress, port: API_PORT }));
  await saveContext({ ...(await loadContext()), name: "remote", localCluster: undefined, endpoints });
  /** An operator whose computer is on the machines' own network. */
  const remote = async (...words) => {
    const [program, ...args] = await local.fabricCommand([process.execPath, CAIRNCTL, "--context", "remote", ...words]);
    return outputOf(startProgram(program, args).ended);
  };
  const newAddress = ({ name }) => `10.71.0.1${name.slice(1)}`;
  const move = async (node) => remote("node", "network", "set", node.name, await settingsFile(newAddress(node)));
  const since = new Date().toISOString();
  await Promise.all(members.map(move));
  const marks = [];
  for (const { name } of members) {
    const lines = (await remote("node", "logs", name, "network-trial")).split("\n");
    marks.push(...lines.filter((line) => line > since));
  }
  t.equal(
    marks
      .sort()
      .flatMap((line) => /trying|stored/.exec(line) ?? [])
      .join(" "),
    "trying stored trying stored trying stored",
  );
  await move(m4);

  await local.runInFabric(["ip", "address", "delete", "10.70.0.1/24", "dev", BRIDGE]);
  const names = cluster.nodes.map(({ name }) => name);
  await local.kill(...names);
  await local.start(...names);
  await remote("cluster", "health", "--wait", "90s");
  const listed = JSON.parse(await remote("node", "list", "-o", "json"));
  t.same(listed.map(({ status }) => status.externalAddress).sort(), cluster.nodes.map(newAddress));
});
