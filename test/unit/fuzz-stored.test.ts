// Damaged forms of what Cairn itself writes: each is read as a sound value, or refused with a clear cause.
import { createHash, sign } from "node:crypto";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import { isDeepStrictEqual } from "node:util";
import { gunzipSync, gzipSync } from "node:zlib";
import fc from "fast-check";
import t from "tap";
import { readOwner } from "../../cli/contexts/owner.ts";
import { readSigningKey } from "../../cli/contexts/signing-key.ts";
import { recallRoster } from "../../init/api/stored-roster.ts";
import { loadNodeState } from "../../init/membership/node-state.ts";
import { LogArchive } from "../../init/observability/log-archive.ts";
import { LEVELS, LogTree } from "../../init/runtime/log-tree.ts";
import { readHeader } from "../../init/storage/encryption/luks-header.ts";
import { CHUNK_BYTES, signedHeader } from "../../lib/bundle/format.ts";
import { checkFit, openBundle } from "../../lib/bundle/reader.ts";
import { entryName, parseEntryName, VERSION_PATTERN } from "../../lib/formats/slot-entries.ts";
import { readArchive } from "../../plugins/backup-format/api.ts";
import { decrypt } from "../../plugins/backup-format/decryption.ts";
import { decodeAuthority } from "../../plugins/consensus/peer-authority.ts";
import { LeaderState } from "../../plugins/curator/state/leader-state.ts";
import { Grants } from "../../plugins/kubernetes-cluster/grants.ts";
import { decodeSecrets, loadPki, pkiOf } from "../../plugins/kubernetes-cluster/pki.ts";
import { RolloutStore } from "../../plugins/rollout/rollout-store.ts";
import { BundleChunk } from "../../proto/generated/index.ts";
import { inPieces } from "../harness/bundles.ts";
import { awkwardMessage, fuzz, mangled, retyped } from "../harness/fuzzing.ts";
import { scratch } from "../harness/machines.ts";
import { etcdEntries, holding, luksDevice, luksMetadata, releases } from "../harness/stored-formats.ts";

const { path, read } = releases().at(-1);
const entries = etcdEntries(read("etcd.json"));
const owner = await readOwner(path("owner.json"));
const signingKey = await readSigningKey(path("signing-key.json"));

function saved(name, bytes) {
  writeFileSync(join(scratch, name), bytes);
  return join(scratch, name);
}

async function readBundle(bytes) {
  const bundle = await openBundle(inPieces(bytes));
  checkFit(bundle, [signingKey.publicKey]);
  const chunks = [];
  for await (const chunk of bundle.chunks()) chunks.push(chunk);
  return { manifest: bundle.manifest, chunks };
}

t.test("an update bundle", async (t) => {
  const meant = await readBundle(read("update.bundle"));
  const common = { runs: 300, intact: [read("update.bundle")], read: readBundle, names: /^the bundle is refused: ./ };
  await fuzz(t, {
    ...common,
    inputs: mangled([read("update.bundle")]),
    sealed: true,
    isSound: (got) => isDeepStrictEqual(got, meant),
  });

  const odd = awkwardMessage(BundleChunk.type);
  const chunks = (sound) => fc.array(fc.oneof(odd, fc.constantFrom(...sound)), { maxLength: 2 });
  const body = Buffer.concat(meant.chunks.map(({ packed }) => packed));
  const signed = fc
    .record({ system: chunks(meant.manifest.system), kernel: chunks(meant.manifest.kernel) })
    .map((parts) => Buffer.concat([signedHeader({ ...meant.manifest, ...parts }, signingKey), body]));
  await fuzz(t, { ...common, inputs: signed, isSound: (got) => got.chunks.every(({ size }) => size <= CHUNK_BYTES) });
});

t.test("a backup, outside and inside its encryption", async (t) => {
  const archive = await buffer(decrypt(inPieces(read("backup.age")), owner.keys));
  const plain = gunzipSync(archive);
  const readPlain = (bytes) => readArchive(inPieces(bytes, 1000));
  const meant = await readPlain(archive);
  const common = { runs: 150, names: /^(is|has|does|goes) ./, isSound: (got) => isDeepStrictEqual(got, meant) };
  const opened = (bytes) => readArchive(decrypt(inPieces(bytes, 1000), owner.keys));
  await fuzz(t, {
    ...common,
    runs: 60,
    sealed: true,
    intact: [read("backup.age")],
    inputs: mangled([read("backup.age")], ["-> ", "--- "]),
    read: opened,
  });
  await fuzz(t, {
    ...common,
    inputs: fc.oneof(
      mangled([archive]),
      mangled([plain]).map((bytes) => gzipSync(bytes)),
    ),
    intact: [archive, gzipSync(plain)],
    sealed: true,
    read: readPlain,
  });

  const { privateKey } = (await LeaderState.load(holding(entries))).authority.keys;
  const signedWith = (manifest) => {
    const body = Buffer.from(`${manifest}\na snapshot`);
    const digest = Buffer.concat([Buffer.from("cairn backup\0"), createHash("sha256").update(body).digest()]);
    return gzipSync(Buffer.concat([body, sign(null, digest, privateKey)]));
  };
  const [line] = plain.toString().split("\n");
  t.same(await readPlain(signedWith(line)), meant);
  await fuzz(t, {
    ...common,
    inputs: retyped(JSON.parse(line)),
    intact: [line],
    read: (manifest) => readPlain(signedWith(manifest)),
    isSound: ({ time, nodeId, epoch, tpmMode, storageSecurityPolicy, ownerPublicKey }) =>
      [+time, epoch, tpmMode, storageSecurityPolicy].every((count) => Number.isSafeInteger(count) && count >= 0) &&
      /^[\w-]+$/.test(nodeId) &&
      ownerPublicKey.length === 32,
  });
});

t.test("a state file", (t) =>
  fuzz(t, {
    inputs: mangled([read("node")]),
    intact: [read("node")],
    sealed: true,
    runs: 200,
    read: (bytes) => loadNodeState(join(saved("node", bytes), "..")),
    names: /node is damaged: ./,
    isSound: (_, bytes) => bytes.equals(read("node")),
  }),
);

t.test("the roster on the ESP, which lets in nobody once it is damaged", (t) => {
  const log = new LogTree().logger("api");
  return fuzz(t, {
    inputs: mangled([read("roster")]),
    intact: [read("roster")],
    runs: 200,
    read: (bytes) => recallRoster({ log }, { read: async () => bytes }),
    isSound: ({ access }, bytes) => access.users.length === Number(bytes.equals(read("roster"))),
  });
});

t.test("the token in a LUKS2 header that is otherwise intact", (t) => {
  const metadata = luksMetadata(read("luks-token.json"));
  return fuzz(t, {
    inputs: fc.oneof(mangled([metadata]), retyped(JSON.parse(metadata))),
    intact: [Buffer.from(metadata)],
    runs: 200,
    read: (bytes) => readHeader(saved("device", luksDevice(bytes))),
    names: /device/,
    isSound: ({ present, record }) => present.every(Number.isInteger) && record.node !== null,
  });
});

const ENTRY_NAMES = ["cairn-3-a-1.2.0.efi", "cairn-12-b-2~rc1+0-1.efi", "cairn-4-b-2.failed"];

t.test("the name of a boot entry", (t) =>
  fuzz(t, {
    inputs: mangled(ENTRY_NAMES, ["+", "-"]).map(String),
    intact: ENTRY_NAMES,
    runs: 1000,
    read: parseEntryName,
    isSound: (entry) =>
      !entry || (VERSION_PATTERN.test(entry.version) && isDeepStrictEqual(parseEntryName(entryName(entry)), entry)),
  }),
);

t.test("the records in etcd", (t) =>
  fuzz(t, {
    inputs: fc.oneof(...entries.map(({ key, value }) => fc.record({ key: fc.constant(key), value: mangled([value]) }))),
    intact: entries,
    runs: 600,
    async read(damaged) {
      const store = holding(entries.map((entry) => (entry.key === damaged.key ? damaged : entry)));
      await Promise.all([RolloutStore.load(store), Grants.load(store), damaged.key === "kubernetes" && loadPki(store)]);
      decodeAuthority((await store.get("peer-authority")).value);
      return LeaderState.load(store);
    },
    names: /^the record ".+" in etcd (is damaged: .|has format \d)/,
    isSound: (ledger) => [...ledger.records].every(([id, { node }]) => node.id === id) && ledger.records.size === 1,
  }),
);

t.test("each certificate among Kubernetes' keys", async (t) => {
  const certificate = Buffer.from("no certificate");
  const damages = {
    cluster: ({ cluster }) => ({ cluster: { ...cluster, certificate } }),
    aggregation: ({ aggregation }) => ({ aggregation: { ...aggregation, certificate } }),
    cross: ({ cluster }) => ({ cluster: { ...cluster, crossCertificates: [certificate] } }),
    nextCluster: () => ({ nextCluster: { certificate } }),
    nextAggregation: () => ({ nextAggregation: { certificate } }),
    formerCluster: () => ({ formerClusterCertificate: certificate }),
    formerAggregation: () => ({ formerAggregationCertificate: certificate }),
  };
  const secrets = decodeSecrets(entries.find(({ key }) => key === "kubernetes").value);
  const cause = /^the record "kubernetes" in etcd is damaged: the certificate of a CA cannot be read$/;
  for (const [name, damage] of Object.entries(damages))
    t.throws(() => pkiOf({ ...secrets, ...damage(secrets) }), cause, name);
});

t.test("stored logs, where damage to one line costs no other", (t) => {
  const line = read("1-0.v1.jsonl");
  return fuzz(t, {
    inputs: fc.oneof(mangled([line]), retyped(JSON.parse(line))),
    intact: [line],
    runs: 100,
    async read(bytes) {
      const directory = mkdtempSync(join(scratch, "logs-"));
      writeFileSync(join(directory, "1-0.v1.jsonl"), Buffer.concat([line, bytes, Buffer.from("\n"), line]));
      return new LogArchive(directory, new LogTree()).previous().finally(() => rmSync(directory, { recursive: true }));
    },
    isSound: (stored) =>
      [stored[0], stored.at(-1)].every(({ message }) => message === "slow disk") &&
      stored.length >= 2 &&
      stored.every(({ time, level }) => LEVELS.includes(level) && new Date(time).getUTCFullYear() <= 9999),
  });
});
