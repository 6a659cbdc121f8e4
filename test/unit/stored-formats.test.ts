import { copyFile, mkdir, writeFile } from "node:fs/promises";
import { join } from "node:path";
import t from "tap";
import { readContextFile } from "../../cli/contexts/context-file.ts";
import { readOwner } from "../../cli/contexts/owner.ts";
import { readSigningKey } from "../../cli/contexts/signing-key.ts";
import { recallRoster } from "../../init/api/stored-roster.ts";
import { loadNodeState } from "../../init/membership/node-state.ts";
import { LogArchive } from "../../init/observability/log-archive.ts";
import { LogTree } from "../../init/runtime/log-tree.ts";
import { readHeader } from "../../init/storage/encryption/luks-header.ts";
import { frame, unframe } from "../../init/storage/state-file.ts";
import { checkFit, openBundle } from "../../lib/bundle/reader.ts";
import { parseEntryName } from "../../lib/formats/slot-entries.ts";
import { recoveryKeyFor } from "../../lib/pki/recovery-key.ts";
import { checkBackup } from "../../plugins/backup/cli/backup-file.ts";
import { readArchive } from "../../plugins/backup-format/api.ts";
import { decodeAuthority } from "../../plugins/consensus/peer-authority.ts";
import { LeaderState } from "../../plugins/curator/state/leader-state.ts";
import { Grants } from "../../plugins/kubernetes-cluster/grants.ts";
import { loadPki } from "../../plugins/kubernetes-cluster/pki.ts";
import { RolloutStore } from "../../plugins/rollout/rollout-store.ts";
import { NodeState } from "../../proto/generated/index.ts";
import { inPieces } from "../harness/bundles.ts";
import { parseParameters } from "../harness/settings.ts";
import { etcdEntries, holding, luksDevice, luksMetadata, releases } from "../harness/stored-formats.ts";

const SEGMENT = "1-0.v1.jsonl";

for (const { version, path, read } of releases()) {
  const entries = etcdEntries(read("etcd.json"));
  const id = entries.find(({ key }) => key.startsWith("nodes/")).key.slice("nodes/".length);

  t.test(`what a node of ${version} kept on its disk still opens`, async (t) => {
    const { parameters, view, nodeKey } = await loadNodeState(path(""));
    t.equal(nodeKey.length, 32);
    t.equal(parameters.network.interfaces[1].vlan.id, 7);
    t.has(view.node, { id, state: NodeState.NODE_STATE_UP, labels: { zone: "a" } });
    t.equal((await recallRoster({}, { read: async () => read("roster") })).access.users[0].name, "vera");

    const directory = t.testdir({ device: luksDevice(luksMetadata(read("luks-token.json"))) });
    const { record } = await readHeader(join(directory, "device"));
    t.equal(record.node.id, id);
    const { keys } = await readOwner(path("owner.json"));
    t.same(await recoveryKeyFor(keys, record.slots[0].recovery), read("recovery-key"), "the owner can unlock it");

    await copyFile(path(SEGMENT), join(directory, SEGMENT));
    const line = { time: Date.UTC(2026, 0, 1), name: "role.consensus", level: "warn", message: "slow disk" };
    t.same(await new LogArchive(directory, new LogTree()).previous(), [{ ...line, fields: '{"ms":900}' }]);
  });

  t.test(`what a cluster of ${version} kept in etcd still loads`, async (t) => {
    const store = holding(entries);
    const ledger = await LeaderState.load(store);
    t.same(ledger.directory.get().nodes, [{ id, address: "192.0.2.10", forwards: true }]);
    t.equal(ledger.configuration.get().backupConfig.keep, 3);
    t.equal(ledger.events()[0].action, "cluster.claim");
    t.equal((await RolloutStore.load(store)).rebootedFrom(id), "b1");
    t.equal((await Grants.load(store)).all.get(id).prefix, "10.128.0.0/24");
    t.equal((await loadPki(store)).pki.encryptionKeys[0].length, 32);
    t.equal(decodeAuthority((await store.get("peer-authority")).value).issued[id].incarnation, "founder");
  });

  t.test(`the files that users of ${version} keep still open`, async (t) => {
    const context = await readContextFile(path("context.json"));
    t.has(context, { name: "prod", endpoints: [{ host: "cp.example", port: 7835 }] });
    for (const name of ["bootstrap", "register"]) t.ok(parseParameters(name, read(`${name}.yaml`))[name], name);

    const backup = await checkBackup(path("backup.age"), { owner: path("owner.json") });
    t.has(backup.manifest, { nodeId: id, epoch: 3, time: new Date("2026-01-01") });
    let snapshot = "";
    await readArchive(backup.archive(), (chunk) => void (snapshot += chunk));
    t.equal(snapshot, "a snapshot");

    const bundle = await openBundle(inPieces(read("update.bundle")));
    checkFit(bundle, [(await readSigningKey(path("signing-key.json"))).publicKey]);
    const parts = [];
    for await (const { part } of bundle.chunks()) parts.push(part);
    t.same(parts, ["system", "system", "kernel"]);
  });
}

t.test("the names of boot entries keep their meanings", async (t) => {
  const endings = {
    ".partial": "incomplete",
    "+1.efi": "untried",
    "+0-1.efi": "tried",
    ".efi": "good",
    ".failed": "failed",
  };
  for (const [ending, kind] of Object.entries(endings)) {
    t.same(parseEntryName(`cairn-12-b-1.2.0~rc1${ending}`), { generation: 12, slot: "b", version: "1.2.0~rc1", kind });
  }
});

t.test("a newer format is refused by its number, wherever it is stored", async (t) => {
  const { read } = releases().at(-1);
  const directory = t.testdir();
  const saved = async (name, content) => writeFile(join(directory, name), content).then(() => join(directory, name));
  const reframed = (name) => frame(unframe(name, read(name), 1), 99);
  const renumbered = (name) => Buffer.from(JSON.stringify({ ...JSON.parse(read(name)), format: 99 }));

  await saved("node", reframed("node"));
  await t.rejects(loadNodeState(directory), /has format 99/);
  await t.rejects(
    readHeader(await saved("device", luksDevice(luksMetadata(renumbered("luks-token.json"))))),
    /format 99/,
  );
  await t.rejects(readOwner(await saved("owner.json", renumbered("owner.json"))), /a newer cairnctl wrote it/);

  const logs = new LogTree();
  const roster = await recallRoster({ log: logs.logger("api") }, { read: async () => reframed("roster") });
  t.same(roster.access.users, []);
  t.match(logs.read({ prefix: "", level: "warn" })[0].message, /only the owner is answered.*has format 99/);

  await mkdir(join(directory, "logs"));
  await saved("logs/1-0.v99.jsonl", read(SEGMENT));
  await t.rejects(new LogArchive(join(directory, "logs"), logs).previous(), /format 99/);

  // Of two values for one field, protobuf takes the last.
  for (const [prefix, versionField, load] of [
    ["cluster", 1, LeaderState.load],
    ["rollout/record", 1, RolloutStore.load],
    ["kubernetes/", 1, Grants.load],
    ["kubernetes", 1, loadPki],
    ["peer-authority", 6, async (store) => decodeAuthority((await store.get("peer-authority")).value)],
  ]) {
    const entries = etcdEntries(read("etcd.json"));
    const entry = entries.find(({ key }) => key.startsWith(prefix));
    entry.value = Buffer.concat([entry.value, Buffer.of(versionField << 3, 99)]);
    await t.rejects(load(holding(entries)), { message: `"${entry.key}" in etcd has format 99; update this node` });
  }
});
