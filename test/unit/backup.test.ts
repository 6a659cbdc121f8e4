import { execFileSync } from "node:child_process";
import { randomBytes } from "node:crypto";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import { gunzipSync, gzipSync } from "node:zlib";
import fc from "fast-check";
import t from "tap";
import { ensureOwner } from "../../cli/contexts/owner.ts";
import { isFull } from "../../init/storage/disk-space.ts";
import { createAuthority } from "../../lib/pki/authority.ts";
import { announcedDirectory, announcementOf, nextEpoch } from "../../lib/pki/epoch.ts";
import { generateKeyPair } from "../../lib/pki/identity.ts";
import { checkBackup } from "../../plugins/backup/cli/backup-file.ts";
import { backupName, latestOf, surplusOf } from "../../plugins/backup/names.ts";
import { BadBackupError, ownerProof, readArchive, writeArchive } from "../../plugins/backup-format/api.ts";
import { decrypt } from "../../plugins/backup-format/decryption.ts";
import { revisionBump } from "../../plugins/consensus/recovery/reseeding.ts";
import { defragmentingPays } from "../../plugins/consensus/upkeep/defragmentation.ts";
import { inheritedRoles } from "../../plugins/curator/leadership/recovery.ts";
import { ClusterConfiguration, Directory } from "../../proto/generated/index.ts";
import { inPieces } from "../harness/bundles.ts";
import { encrypt } from "../harness/encrypting.ts";
import { scratch } from "../harness/machines.ts";
import { configurationFaults } from "../harness/settings.ts";

const MIB = 1024 * 1024;
const ownerFile = join(scratch, "owner.json");
const owner = await ensureOwner(ownerFile);
const [ours, theirs] = await Promise.all([1, 2].map(() => createAuthority("test", generateKeyPair())));
const nodeId = `cairn-${"0".repeat(32)}`;
const snapshot = randomBytes(150_000);

function archiveOf({ ca = ours, signer = ca, secret = owner.claimSecret, bytes = snapshot }) {
  const manifest = {
    time: new Date(0),
    nodeId,
    epoch: 3,
    tpmMode: 1,
    storageSecurityPolicy: 2,
    caCertificate: ca.certificate,
    ownerPublicKey: owner.keys.publicKey,
    proof: ownerProof(secret, ca.certificate),
    snapshotBytes: bytes.length,
  };
  return writeArchive(manifest, inPieces(bytes, 4096), signer.keys);
}
const backupOf = (made, key = owner.keys.publicKey) => buffer(encrypt(archiveOf(made), key));
const good = await backupOf({});

t.test("the owner gets back the snapshot and its manifest", async (t) => {
  const parts = [];
  const manifest = await readArchive(decrypt(inPieces(good, 777), owner.keys), (chunk) => void parts.push(chunk));
  t.ok(Buffer.concat(parts).equals(snapshot));
  t.has(manifest, { epoch: 3, nodeId, tpmMode: 1, storageSecurityPolicy: 2, snapshotBytes: snapshot.length });
});

t.test("what can shrink does, beside what cannot, and both Cairn and gunzip read it all", async (t) => {
  const text = Buffer.alloc(2 * MIB, "apiVersion: v1\n");
  const bytes = Buffer.concat([text, randomBytes(2 * MIB), text]);
  const archive = await buffer(archiveOf({ bytes }));
  t.ok(archive.length < 2.6 * MIB, `${archive.length} bytes`);
  const parts = [];
  await readArchive(inPieces(archive, 777), (chunk) => void parts.push(chunk));
  t.ok(Buffer.concat(parts).equals(bytes));
  t.ok(execFileSync("gunzip", { input: archive, maxBuffer: 8 * MIB }).includes(bytes));
});

t.test("a backup with any bit flipped, or cut or lengthened anywhere, is refused", async (t) => {
  const place = fc.oneof(fc.nat(200), fc.nat(good.length - 1));
  const isRefused = (bytes) =>
    readArchive(decrypt(inPieces(bytes, 4096), owner.keys)).then(
      () => false,
      (error) => error instanceof BadBackupError,
    );
  const property = fc.asyncProperty(place, fc.nat(7), async (at, bit) => {
    const flipped = Buffer.from(good);
    flipped[at] ^= 1 << bit;
    const lengthened = Buffer.concat([good, good.subarray(at)]);
    return (await Promise.all([flipped, good.subarray(0, at), lengthened].map(isRefused))).every(Boolean);
  });
  await t.resolves(fc.assert(property, { seed: 1, numRuns: 25 }));
});

t.test("an archive that was edited under its encryption, or has a newer format, is refused", async (t) => {
  const plain = gunzipSync(await buffer(archiveOf({}))).toString("latin1");
  const read = (text) => readArchive(inPieces(gzipSync(Buffer.from(text, "latin1")), 4096));
  await t.rejects(read(plain.replace('"epoch":3', '"epoch":4')), /not signed by the cluster/);
  await t.rejects(read(plain.replace('"format":1', '"format":2')), /has format 2/);
  await t.rejects(read(`${plain}x`), /past its signature/);
  await t.rejects(read("x".repeat(MIB)), /does not begin like/);
});

t.test("only a backup of the cluster that is meant passes the check", async (t) => {
  const context = { name: "prod", credentials: { caCertificate: ours.certificate } };
  const check = async (bytes, given) => {
    await writeFile(join(scratch, "backup"), bytes);
    return checkBackup(join(scratch, "backup"), { owner: ownerFile }, given);
  };
  await t.resolves(check(good, context));
  await t.resolves(check(good, undefined), "with every context lost, the claim secret vouches");
  await t.rejects(check(await backupOf({ ca: theirs }), context), /of another cluster/);
  await t.rejects(check(await backupOf({ signer: theirs }), context), /not signed by the cluster/);
  await t.rejects(check(await backupOf({ ca: theirs, secret: randomBytes(32) }), undefined), /does not show/);
  await t.rejects(check(await backupOf({}, generateKeyPair().publicKey), context), /another owner key/);
  await t.rejects(check(Buffer.alloc(0), context), /is not a Cairn backup/);
});

t.test("retention deletes the oldest backups, and a wrong clock neither stops nor loses new ones", async (t) => {
  const [a, b, c, future] = [1, 2, 3, 9000].map((day) => backupName(ours.certificate, new Date(day * 86_400_000)));
  t.same(surplusOf([c, "notes.txt", a, b], c, 2), [a]);
  t.same(surplusOf([a, future], a, 1), [future]);
  t.equal(latestOf([a, future, b], 4 * 86_400_000), b);
});

t.test("settings out of range are refused, and so is a bucket URL with a password, unquoted", async (t) => {
  const backupConfig = { intervalSeconds: 4, keep: 1001, s3: { url: "https://key:hunter2@s3.invalid/b" } };
  const faults = configurationFaults(
    ClusterConfiguration.create({ backupConfig, consensusConfig: { quotaMebibytes: 15 } }),
  );
  t.match(faults, [/quota_mebibytes: 15/, /interval_seconds: 4/, /keep: 1001/, /s3\.url: everyone can read it/]);
  t.notMatch(faults.join(), "hunter2");
});

t.test("a later restore of one backup has a greater epoch and revision, and only the CA announces it", async (t) => {
  const [first, second] = [0, 60_000].map((ms) => nextEpoch(0, 1_800_000_000_000 + ms));
  t.ok(revisionBump({ previousEpoch: 0, epoch: second }) > revisionBump({ previousEpoch: 0, epoch: first }) + 1e6);
  t.equal(nextEpoch(second, 0), second + 1);
  const directory = Directory.create({ epoch: second });
  t.equal(announcedDirectory(announcementOf(directory, ours.keys), ours.certificate).epoch, second);
  t.equal(announcedDirectory(announcementOf(directory, theirs.keys), ours.certificate), undefined);
});

t.test("a restored node inherits control-plane roles, and others only if every member had them", async (t) => {
  const roles = new Map(Object.entries({ consensus: {}, controller: { requires: ["consensus"] }, worker: {} }));
  t.same(inheritedRoles([["consensus", "controller", "worker"], ["consensus"]], roles), ["controller"]);
  t.same(inheritedRoles([["consensus", "worker", "unknown"]], roles), ["worker"]);
});

t.test("defragmenting waits until it pays, and a disk stays full until the reserve fits again", async (t) => {
  const pays = (file, used) => defragmentingPays({ fileBytes: file * MIB, usedBytes: used * MIB }, 2048 * MIB);
  t.same([pays(60, 1), pays(1000, 600), pays(200, 90)], [false, false, true]);
  t.same([isFull(63 * MIB, true), isFull(191 * MIB, false), isFull(128 * MIB, true)], [true, true, false]);
});
