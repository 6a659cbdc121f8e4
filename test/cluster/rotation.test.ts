// Three control-plane nodes and a worker, without Kubernetes, have their keys replaced. Each test builds on those before it.
import { copyFile, readFile } from "node:fs/promises";
import { join } from "node:path";
import t from "tap";
import { ownerPath, readOwner } from "../../cli/contexts/owner.ts";
import { ownerCredentials } from "../../cli/session/claim.ts";
import { parseParameters } from "../../lib/parameters/parse.ts";
import { issue, userProfile } from "../../lib/pki/authority.ts";
import { keyPairFromSeed } from "../../lib/pki/identity.ts";
import { decodeCluster } from "../../plugins/curator/state/records.ts";
import { ManagementRpc, RotationsRpc } from "../../proto/generated/index.ts";
import { cairnctl as anyCairnctl } from "../harness/cairnctl.ts";
import { outputOf, startCluster } from "../harness/cluster.ts";
import { lightNode, refusal } from "../harness/light-nodes.ts";
import { scratch, waitFor, waitForConsole } from "../harness/machines.ts";
import { answerTo, rotationOf, untilRotated } from "../harness/rotations.ts";
import { inside } from "../harness/sandbox-insides.ts";
import { storedValue } from "../harness/stored-keys.ts";
import { startWriter } from "../harness/writers.ts";

const cluster = await startCluster(t, { controlPlanes: 3, workers: 1 });
const { local, client } = cluster;
const nodes = [...cluster.nodes];
const [m1, m2, m3, m4] = nodes;
const cairnctl = (...args) => outputOf(cluster.cairnctl(...args));
const until = (what, check) => waitFor(what, check, { cluster: local });
const warnings = async () => (await client.unary(ManagementRpc.getClusterHealth, {})).warnings;
const [backup, oldOwnerFile] = [join(scratch, "before.age"), join(scratch, "old-owner.json")];

/** What etcd's peer port answers to a certificate and its key, given in PEM. */
function peerAnswer(node, identity) {
  const script = `https.get("https://127.0.0.1:7834/version", { ...JSON.parse(process.argv[1]), rejectUnauthorized: false },
    ({ statusCode }) => { console.log(statusCode); process.exit(); }).on("error", ({ code }) => console.log(code))`;
  return local.runInSandbox(node.name, ["node", "-e", script, JSON.stringify(identity)]);
}

await t.test(
  "all keys are replaced while no call fails, and the old ones are then refused by every node",
  async (t) => {
    for (const name of ["ada", "bob"]) {
      await cairnctl("user", "add", name, "--role", "viewer", "--out", join(scratch, name));
      await outputOf(anyCairnctl("context", "import", join(scratch, name)));
    }
    await cairnctl("user", "revoke", "bob");
    await cairnctl("cluster", "backup", backup);
    await copyFile(ownerPath(local.directory), oldOwnerFile);
    const { ticket } = await client.unary(ManagementRpc.getRegisterTicket, {});
    const stolen = decodeCluster(await storedValue(cluster, "/curator/cluster"));
    const peerFile = async (name) => readFile(await inside(local, m2, `/run/cairn/plugins/consensus/${name}`), "utf8");
    const peer = { cert: await peerFile("peer.crt"), key: await peerFile("peer.key") };
    t.match(await peerAnswer(m1, peer), "200");

    const writer = startWriter(cluster, m4.nodeId);
    const rotated = await cluster.json("cluster", "rotate", "all", "--yes");
    t.same(await writer.stop(), []);
    t.same(rotated.rotating, ["owner", "etcd-ca", "ca", "kubernetes-ca", "service-account-key", "secrets-key"]);
    await cluster.waitForHealth();

    const { keys, caCertificate } = cluster.context.credentials;
    const oldCa = { keys: keyPairFromSeed(stolen.caKey), certificate: stolen.caCertificate };
    const profile = userProfile("owner", "admin", new Date(Date.now() + 3_600_000));
    const forged = { keys, caCertificate, certificate: await issue(oldCa, keys.publicKey, profile) };
    for (const node of nodes) {
      t.equal(await answerTo(node, cluster.context.credentials), "the call succeeded");
      t.match(await answerTo(node, forged), /^UNAUTHENTICATED/);
    }
    for (const member of [m1, m2, m3]) t.match(await peerAnswer(member, peer), /UNKNOWN_CA|CERTIFICATE|ECONNRESET/);
    const claim = cluster.channelTo(m1, await ownerCredentials(await readOwner(oldOwnerFile), caCertificate));
    t.match(await refusal(claim.unary(ManagementRpc.claimCluster, { nonce: Buffer.alloc(16) })), /^PERMISSION_DENIED/);
    t.match(await refusal((await lightNode(cluster)).register({ ticket })), /^PERMISSION_DENIED/);
  },
);

await t.test("a context that was not used meanwhile follows by itself, unless its user is revoked", async (t) => {
  t.match(await anyCairnctl("--context", `ada@${local.name}`, "node", "list"), { code: 0, stdout: /m4/ });
  t.match(await anyCairnctl("--context", `bob@${local.name}`, "node", "list"), {
    code: 1,
    stderr: /CA has been replaced/,
  });
});

await t.test("a backup is taken with the new keys", async (t) => {
  const stored = await until("a backup", async () => (await cluster.json("cluster", "backups", "list", "m1"))[0]);
  const file = join(scratch, "after.age");
  await cairnctl("cluster", "backups", "fetch", "m1", file, "--name", stored.name);
  t.match(await cluster.cairnctl("cluster", "backups", "verify", file, "--owner", oldOwnerFile), {
    code: 1,
    stderr: /another owner key/,
  });
  await cairnctl("cluster", "backups", "verify", file);
});

await t.test(
  "nodes that are away are named and waited for, and follow by themselves if it goes on without them",
  async (t) => {
    await local.kill(m3.name, m4.name);
    const rotating = cluster.cairnctl("cluster", "rotate", "all", "--yes", "--lifetime", "40d");
    await until("both to be named", async () => (await rotationOf(cluster)).awayNodes.join() === "m3,m4");
    t.match(await cairnctl("cluster", "rotate", "status"), /owner: .*waiting for m3, m4 to come back/);
    t.match(await cluster.cairnctl("cluster", "rotate", "ca", "--yes"), {
      code: 1,
      stderr: /Another rotation is under way/,
    });
    t.match(await cluster.cairnctl("cluster", "rotate", "all", "--skip-away"), {
      code: 0,
      stderr: /went on without m3, m4/,
    });
    t.match(await rotating, { code: 0 });
    await local.start(m3.name, m4.name);
    await cluster.waitForHealth();
    for (const node of [m3, m4]) t.equal(await answerTo(node, cluster.context.credentials), "the call succeeded");
  },
);

await t.test("health warns of a CA that expires", async (t) => {
  t.match(await warnings(), [/^etcd-ca expires on /, /^ca expires on /]);
  t.match(await cluster.cairnctl("cluster", "rotate", "ca", "--yes", "--lifetime", "1d"), {
    code: 1,
    stderr: /from 30 to/,
  });
});

await t.test("health warns of a member that has left unwiped, and of none that has wiped itself", async (t) => {
  const left = async () => (await warnings()).filter((text) => text.includes("without being wiped"));
  await cluster.setRoles(m4, { consensus: true });
  await local.kill(m3.name);
  await cairnctl("node", "decommission", "m3", "--yes");
  await until("the warning", async () => (await left()).length > 0);
  await cluster.setRoles(m4, { consensus: false });
  await until("m4's word", async () => (await left()).length === 1);
  t.match(await left(), [/^m3 left the control plane/]);
});

await t.test("a rotation resumes after a power cut of every node, and ends the warnings", async (t) => {
  const before = cluster.context.credentials;
  await client.unary(RotationsRpc.startRotation, {
    id: "cut",
    keys: ["etcd-ca", "ca", "kubernetes-ca", "service-account-key", "secrets-key"],
  });
  await until("its second step", async () => /^(renewing|dropping)/.test((await rotationOf(cluster)).step));
  const alive = [m1, m2, m4];
  await local.kill(...alive.map(({ name }) => name));
  await local.start(...alive.map(({ name }) => name));
  await untilRotated(cluster);
  await cluster.waitForHealth();
  t.same(await warnings(), []);
  for (const node of alive) t.match(await answerTo(node, before), /^UNAUTHENTICATED/);
});

await t.test("a backup from before the rotations restores, for the present owner", async (t) => {
  const parameters = await cairnctl("params", "bootstrap", "--restore", "--owner", ownerPath(local.directory));
  const blank = await cluster.addNode({ parameters: parseParameters("", Buffer.from(parameters)), until: "booted" });
  await local.kill(m1.name, m2.name, m4.name);
  await waitForConsole(local, blank.name, /waiting for a backup/);
  const restored = await cluster.cairnctl("cluster", "restore", backup, "--endpoint", blank.endpoint, "--yes");
  t.match(restored, { code: 0, stderr: /The backup's keys come back with it/ });
  const users = await cluster.json("user", "list");
  t.same(
    users.map(({ name }) => name),
    ["owner", "ada"],
  );
  t.equal(
    users[0].publicKey,
    Buffer.from((await readOwner(ownerPath(local.directory))).keys.publicKey).toString("base64"),
  );
});
