// One control-plane node and one worker. Each test builds on those before it.
import { randomBytes } from "node:crypto";
import { readFile, stat } from "node:fs/promises";
import { totalmem } from "node:os";
import { join } from "node:path";
import t from "tap";
import { StateFile } from "../../init/storage/state-file.ts";
import { parseParameters } from "../../lib/parameters/parse.ts";
import { privateKeyPem } from "../../lib/pki/identity.ts";
import { run } from "../../local/host/programs.ts";
import { EtcdClient } from "../../plugins/consensus/etcd/etcd-client.ts";
import { ClusterRecord, NodeRecord, PeerAuthority, StoredNode } from "../../proto/generated/index.ts";
import { CAIRNCTL } from "../harness/cairnctl.ts";
import { outputOf, startCluster } from "../harness/cluster.ts";
import { scratch, waitFor } from "../harness/machines.ts";
import { inside } from "../harness/sandbox-insides.ts";
import { openTerminal } from "../harness/terminal.ts";

const cluster = await startCluster(t, { workers: 1 });
const { local } = cluster;
const [m1, m2] = cluster.nodes;
const cairnctl = (...args) => outputOf(cluster.cairnctl(...args));
const previousLogs = (...args) =>
  waitFor("the previous boot's logs", () => cairnctl("node", "logs", "m2", "--previous", ...args), { cluster: local });

/** Writes an archive and unpacks it with tar. */
async function support(name) {
  const [path, directory] = [join(scratch, `${name}.tar.gz`), join(scratch, name)];
  await cairnctl("support", path, "--timeout", "8s");
  const listed = await run(["tar", "-xzvf", path, `--one-top-level=${directory}`]);
  const files = new Map();
  for (const file of listed.trim().split("\n")) {
    files.set(file.replace("cairn-support/", ""), await readFile(join(directory, file), "utf8"));
  }
  return { path, files };
}

/** Every key that the nodes and their etcd really hold. */
async function storedSecrets() {
  const secrets = {};
  for (const node of cluster.nodes) {
    const stored = await new StateFile(await inside(local, node, "/data/node/node"), StoredNode, 1).read();
    for (const key of ["nodeKey", "joinKey"]) secrets[`${node.name} ${key}`] = stored[key];
  }
  const etcd = new EtcdClient(`unix://${await inside(local, m1, "/run/cairn/plugins/consensus/etcd.sock")}`);
  const { kvs } = await etcd.kv.range({ key: Buffer.of(0), range_end: Buffer.of(0) }).finally(() => etcd.disconnect());
  const value = (pattern) => kvs.find(({ key }) => pattern.test(key.toString())).value;
  for (const { name, nodeId } of cluster.nodes) {
    secrets[`${name} clusterUnlockKey`] = NodeRecord.decode(value(new RegExp(`nodes/${nodeId}$`))).clusterUnlockKey;
  }
  const { caKey, claimSecret, ticketKey } = ClusterRecord.decode(value(/curator.cluster$/));
  return { ...secrets, caKey, claimSecret, ticketKey, etcdCaKey: PeerAuthority.decode(value(/pki.*authority/)).caKey };
}

/** As text, in hex, as a list of numbers, and in base64 wherever in a longer value it may begin. */
function spellings(secret) {
  const bytes = Buffer.from(secret);
  const inner = [0, 1, 2].map((skip) => bytes.subarray(skip, skip + 15));
  const encoded = inner.flatMap((part) => [part.toString("base64"), part.toString("base64url")]);
  return [bytes.toString(), bytes.toString("hex"), bytes.join(","), ...encoded];
}

t.test("node describe shows the processor, memory, data and links", async (t) => {
  const text = await cairnctl("node", "describe", "m2");
  const { address, mac } = await local.machine("m2");
  t.match(text, /^Processors: +[1-9]\d* x \S/m);
  t.match(text, /^Data: +[\d.]+ \wiB free of [\d.]+ \wiB$/m);
  t.match(text, `eth0: up, ${address}/24, DHCP, ${mac}, MTU 1500`);
  t.equal((await cluster.json("node", "describe", "m2")).hardware.memoryBytes, totalmem());
});

t.test("logs survive a reboot and a power cut, and --previous gives just the boot before", async (t) => {
  const none = await cluster.cairnctl("node", "logs", "m2", "--previous");
  t.match(none, { code: 1, stderr: /no logs of a previous boot/ });
  await cairnctl("node", "reboot", "m2");
  t.match(await previousLogs("shutdown"), /rebooting: asked by owner/);

  const running = await waitFor("the second boot's logs", async () => {
    const text = await cairnctl("node", "logs", "m2", "network");
    const stored = await readFile(await inside(local, m2, "/data/logs/2-0.v1.jsonl"), "utf8");
    return stored.includes("cluster reached") && text;
  });
  await local.kill("m2");
  await local.start("m2");
  const afterCut = await previousLogs();
  t.match(afterCut, running.split("\n")[0]);
  t.notMatch(afterCut, /rebooting/);
  t.equal(await previousLogs("--tail", "1"), `${afterCut.trimEnd().split("\n").at(-1)}\n`);
});

t.test("with no room for logs the node stays healthy, and stores them again when there is", async (t) => {
  const makeNoise = () => local.runInSandbox("m2", ["ip", "link", "set", "eth0", "down"]);
  const says = (pattern) =>
    waitFor(`${pattern}`, async () => pattern.test(await cairnctl("node", "logs", "m2", "log-archive")));
  await local.runInSandbox("m2", ["mount", "-t", "tmpfs", "-o", "size=4k", "tmpfs", "/data/logs"]);
  await makeNoise();
  await says(/kept in memory only: the disk is nearly full/);
  await cluster.waitForHealth();
  await local.runInSandbox("m2", ["umount", "/data/logs"]);
  await makeNoise();
  await says(/stored again/);
  t.match(
    await readFile(await inside(local, m2, "/data/logs/3-0.v1.jsonl"), "utf8"),
    /before this one were not stored/,
  );
});

t.test("a support archive has every node's state and logs, and none of the cluster's secrets", async (t) => {
  const password = randomBytes(12).toString("hex");
  const mirror = { registry: "example.test", url: "https://mirror.example.test", username: "puller", password };
  await cairnctl("cluster", "configure", `kubernetes_config.registry_mirrors=${JSON.stringify([mirror])}`);
  const esp = await inside(local, m2, "/esp/cairn/parameters.yaml");
  const { ticket } = parseParameters(esp, await readFile(esp)).register;
  const ownerKey = Buffer.from(privateKeyPem(cluster.context.credentials.keys).split("\n")[1], "base64").subarray(-32);
  const secrets = { ...(await storedSecrets()), ticket, password, ownerKey };

  const { path, files } = await support("whole");
  t.equal((await stat(path)).mode & 0o777, 0o600);
  t.match(files.get("summary.txt"), /Gaps:\n {2}none/);
  t.match(files.get("cluster/info.json"), "puller");
  t.match(files.get(`nodes/m1_${m1.nodeId}/logs.txt`), "role.consensus.etcd: ");
  t.match(files.get(`nodes/m2_${m2.nodeId}/previous-logs.txt`), "cluster reached");
  const everything = [...files.values()].join("\n");
  const appears = (secret) => spellings(secret).some((spelling) => everything.includes(spelling));
  t.ok(appears((await cluster.record(m2)).publicKey), "the search finds a key that is meant to be there");
  for (const [name, secret] of Object.entries(secrets)) t.ok(secret.length >= 16 && !appears(secret), `no ${name}`);
  t.match(await cluster.cairnctl("support", path), { code: 1, stderr: /pass --yes/ });
});

t.test("the dashboard follows the cluster through keys, a resize and the loss of a node", async (t) => {
  t.match(await cluster.cairnctl("dashboard"), { code: 1, stderr: /needs a terminal/ });
  const terminal = await openTerminal(t, 80, 24);
  await terminal.press(`${process.execPath} ${CAIRNCTL} dashboard`, "Enter");
  await terminal.shows(
    /2\/2 nodes up {2}leader: m1/,
    /^> m1 \* +healthy .* consensus$/m,
    /Services of m1/,
    /─ resolver +healthy/,
  );
  await terminal.press("Down", "Tab");
  await terminal.shows(/^> m2 /m, /Logs of m2/, /log-archive: logs are stored again/);
  await terminal.resize(160, 50);
  await terminal.shows(/Services of m2 .* Logs of m2/, /─ heartbeat +healthy/);
  await local.kill("m2");
  await terminal.shows(/not healthy {2}1\/2 nodes up/, /^> m2 .* down /m, /Cannot ask the node/);
});

t.test("the dashboard gives the terminal back however it ends", async (t) => {
  const terminal = await openTerminal(t, 80, 24);
  const pidFile = join(scratch, "dashboard.pid");
  const endings = {
    q: () => terminal.press("q"),
    "Ctrl-C": () => terminal.press("C-c"),
    SIGTERM: async () => process.kill(Number(await readFile(pidFile, "utf8")), "SIGTERM"),
  };
  for (const [name, end] of Object.entries(endings)) {
    const command = `sh -c 'echo $$ >${pidFile}; exec ${process.execPath} ${CAIRNCTL} dashboard'`;
    await terminal.press(
      `a=$(stty -g); ${command}; echo "${name} $? $([ $a = $(stty -g) ] && echo as before)"`,
      "Enter",
    );
    await terminal.shows(/Services of m1/);
    await end();
    await terminal.shows(new RegExp(`^${name} 0 as before$`, "m"));
    t.equal(await terminal.tmux("display", "-p", "#{alternate_on} #{cursor_flag} #{wrap_flag}"), "0 1 1\n", name);
  }
});

t.test("a node that is down is noted in the archive, and the rest is collected", async (t) => {
  const { files } = await support("partial");
  t.match(files.get("summary.txt"), `m2 (${m2.nodeId}) does not answer`);
  t.ok(files.has(`nodes/m1_${m1.nodeId}/services.txt`));
});
