// One controller and one worker, backed up, lost and restored. Each test builds on those before it.
import { existsSync, readdirSync } from "node:fs";
import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import t from "tap";
import { ownerPath } from "../../cli/contexts/owner.ts";
import { parseParameters } from "../../lib/parameters/parse.ts";
import { createAuthority } from "../../lib/pki/authority.ts";
import { fingerprint } from "../../lib/pki/certificates.ts";
import { generateKeyPair } from "../../lib/pki/identity.ts";
import { checkBackup } from "../../plugins/backup/cli/backup-file.ts";
import { writeArchive } from "../../plugins/backup-format/api.ts";
import {
  Health,
  ManagementRpc,
  NodeServiceRpc,
  RunnableState,
  StorageSecurityPolicy,
} from "../../proto/generated/index.ts";
import { startCairnctl } from "../harness/cairnctl.ts";
import { outputOf, startCluster } from "../harness/cluster.ts";
import { encrypt } from "../harness/encrypting.ts";
import { buildBusybox, isReady, Kubectl, webPod } from "../harness/kubernetes.ts";
import { scratch, waitFor, waitForConsole } from "../harness/machines.ts";
import { S3_KEY, startS3 } from "../harness/s3-server.ts";

const cluster = await startCluster(t, { workers: 1, kubernetes: true });
const { local } = cluster;
const [m1, worker] = cluster.nodes;
const s3 = await startS3(t, local);
const kubectl = await new Kubectl(cluster).connect();
const cairnctl = (...args) => outputOf(cluster.cairnctl(...args));
const until = (what, check) => waitFor(what, check, { cluster: local });
const problems = async () => (await cluster.cairnctl("cluster", "health")).stdout;
const file = join(scratch, "prod.age");
const configMap = (name) => ({ apiVersion: "v1", kind: "ConfigMap", metadata: { name }, data: { word: "plaintext" } });
const containerId = async () => (await kubectl.readyPods("app=web", 1))[0].status.containerStatuses[0].containerID;

await cairnctl("local", "load", (await buildBusybox()).archive);
const pod = { apiVersion: "v1", kind: "Pod", metadata: { name: "web", labels: { app: "web" } }, spec: webPod() };
await until("the pod to be accepted", () => kubectl.apply(configMap("before"), pod).then(() => true));
const restoring = await cairnctl("params", "bootstrap", "--restore");
const blank = await cluster.addNode({ parameters: parseParameters("", Buffer.from(restoring)), until: "booted" });
const container = await containerId();

await t.test("scheduled backups reach the disk and the bucket, and only the newest are kept", async (t) => {
  const secret = join(scratch, "secret.txt");
  const setSecret = async (text) => {
    await writeFile(secret, `\ufeff${text}\r\n`);
    await cairnctl("cluster", "backups", "credentials", S3_KEY.accessKey, "--secret-file", secret);
  };
  await s3.ready();
  await setSecret("wrong");
  const settings = ["interval_seconds=5", "keep=2", `s3.url=${s3.url}`].map((each) => `backup_config.${each}`);
  await cairnctl("cluster", "configure", ...settings);
  await until("health to name the refusal", async () => /bucket: .*403 SignatureDoesNotMatch/.test(await problems()));
  await setSecret(S3_KEY.secretKey);
  const [first] = await until("an upload", async () => (await s3.names()).length > 0 && s3.names());
  await cairnctl("cluster", "configure", `backup_config.s3.url=${s3.secureUrl}`);
  await until("health to name the unknown CA", async () => /bucket: .*certificate/.test(await problems()));
  const newest = (await s3.names()).at(-1);
  await cairnctl("cluster", "configure", `backup_config.s3.ca_certificate=${s3.caCertificate}`);
  await until("an upload over HTTPS", async () => (await s3.names()).at(-1) > newest);
  await until("retention in the bucket", async () => !(await s3.names()).includes(first));
  await cairnctl("cluster", "configure", "backup_config.interval_seconds=86400");
  // Their older ones may differ, since the bucket never gets a backup that a newer one overtook during a slow upload.
  const latest = await until("two backups each on the disk and in the bucket, with the same latest", async () => {
    const onDisk = (await cluster.json("cluster", "backups", "list")).map(({ name }) => name);
    const inBucket = await s3.names();
    if (onDisk.length === 2 && inBucket.length === 2 && onDisk[1] === inBucket[1]) return onDisk[1];
    throw new Error(`the disk has ${onDisk}, and the bucket ${inBucket}`);
  });
  await cairnctl("cluster", "backups", "fetch", "m1", file, "--name", latest);
  t.ok((await readFile(file)).equals(await s3.read(latest)));
  t.match(await cluster.json("cluster", "backups", "verify", file), { nodeId: m1.nodeId, epoch: 0 });
  t.match(
    (await cluster.cairnctl("cluster", "backups", "fetch", "m1", `${file}2`, "--name", "../x")).stderr,
    /no backup/,
  );
  for (const command of [
    ["cluster", "info"],
    ["cluster", "events"],
    ["node", "logs", "m1"],
  ])
    t.notMatch(await cairnctl(...command), S3_KEY.secretKey);
  await cairnctl("cluster", "configure", "backup_config.s3.url=");
  s3.stop();
});

const restore = (path, ...flags) => ["cluster", "restore", path, "--endpoint", blank.endpoint, "--yes", ...flags];
const stored = () => readdirSync(join(blank.data, "plugins/consensus"));

await t.test(
  "a damaged or foreign backup, or a cluster that still runs, stops a restore before it begins",
  async (t) => {
    await writeFile(file, "an earlier backup");
    t.match((await cluster.cairnctl("cluster", "backup", file)).stderr, /exists\. Replace it\?/);
    await cairnctl("cluster", "backup", file, "--yes");
    await waitForConsole(local, blank.name, /waiting for a backup/);
    const bytes = await readFile(file);
    bytes[bytes.length - 100] ^= 1;
    await writeFile(`${file}.bad`, bytes);
    const refusal = async (...args) => (await cluster.cairnctl(...restore(...args))).stderr;
    t.match(await refusal(`${file}.bad`), /is damaged or cut short\. Nothing was changed/);
    t.match(await refusal(file, "--ca-fingerprint", "ab".repeat(32)), /is of another cluster/);
    t.match(await refusal(file), /still has a leader/);
    t.match(await refusal(file, "--force", "--node", m1.nodeId), /Nothing shows that .* is your node/);
    t.same(stored(), []);
  },
);

await t.test("a node that does not meet the backup's storage policy refuses it", async (t) => {
  // No sandbox can found such a cluster, so its backup is made here.
  const ca = await createAuthority("Encrypted", generateKeyPair());
  const owner = ownerPath(local.directory);
  const { manifest } = await checkBackup(file, { owner }, cluster.context);
  const storageSecurityPolicy = StorageSecurityPolicy.STORAGE_SECURITY_POLICY_NEEDS_ENCRYPTION;
  const demanding = { ...manifest, caCertificate: ca.certificate, storageSecurityPolicy, snapshotBytes: 0 };
  await writeFile(`${file}.strict`, encrypt(writeArchive(demanding, [], ca.keys), manifest.ownerPublicKey));
  const flags = ["--owner", owner, "--ca-fingerprint", fingerprint(ca.certificate)];
  t.match(await cluster.cairnctl(...restore(`${file}.strict`, ...flags)), {
    code: 1,
    stderr: /cannot hold the cluster: storage_security_policy is needs_encryption, and this node lacks disk encryption/,
  });
  t.same(stored(), []);
});

await t.test("a restore that loses power can be repeated, and brings back the objects and the worker", async (t) => {
  await kubectl.apply(configMap("after"));
  const { resourceVersion } = (await kubectl.get("configmap", "after")).metadata;
  await local.kill(m1.name);

  const cutOff = startCairnctl(restore(file));
  const isStaging = () => stored().some((name) => name.startsWith("etcd.epoch-"));
  while (!isStaging() && cutOff.child.exitCode === null) await sleep(1);
  await local.kill(blank.name);
  t.match((await cutOff.ended).stderr, /safe to run this command again/);
  t.notOk(existsSync(join(blank.data, "plugins/consensus/member")));
  await local.start(blank.name);
  await until("the node to wait again", () => !isStaging());
  await until("the restore", () => cairnctl(...restore(file)));

  const info = await cluster.json("cluster", "info");
  t.same(
    info.consensusMembers.map(({ nodeId }) => nodeId),
    [blank.nodeId],
  );
  await until("the worker to rejoin", async () => (await cluster.record(worker)).health === Health.HEALTHY);
  await until("Kubernetes", async () => (await kubectl.connect()).get("configmap", "before"));
  t.equal((await kubectl.get("configmap", "before")).data.word, "plaintext");
  t.match((await kubectl.try("get", "configmap", "after")).stderr, /NotFound/);
  const watch = `/api/v1/configmaps?watch=1&timeoutSeconds=5&resourceVersion=${resourceVersion}`;
  t.match(await kubectl.run("get", "--raw", watch), /"code":410/, "a watcher from before must list again");
  await until("the kubelet to answer", async () => (await kubectl.run("logs", "web")) === "web");
  t.ok(isReady(await kubectl.get("node", worker.nodeId)));
  t.equal(await containerId(), container, "the pod never stopped");
});

await t.test("the former member, which is a quorum by itself, is named and can be brought over", async (t) => {
  await local.start(m1.name);
  const [former, restored] = [cluster.channelTo(m1), cluster.channelTo(blank)];
  await until("it to lead its own cluster", () => former.unary(ManagementRpc.getClusterInfo, {}));
  const problems = async () => (await restored.unary(ManagementRpc.getClusterHealth, {})).problems.join("\n");
  await until("health to name it", async () => /may run a second cluster with this CA.*: m1$/m.test(await problems()));
  t.ok(existsSync(join(m1.data, "plugins/consensus/etcd")), "it keeps its state until the operator says otherwise");
  await cairnctl("node", "redirect", "m1", "--yes");
  await until("its copy of the state to go", () => !existsSync(join(m1.data, "plugins/consensus/etcd")));
  await cluster.waitForHealth();
  t.same((await cluster.record(m1)).roles, {});
  t.equal((await cluster.leader()).nodeId, blank.nodeId);
});

await t.test("the recovery is not announced again by a later leader, even to nodes that are away", async (t) => {
  const restored = cluster.channelTo(blank);
  const hasEnded = async () => {
    const { runnables } = await restored.unary(NodeServiceRpc.getRunnables, {});
    return runnables.find(({ name }) => name.endsWith(".herald"))?.state === RunnableState.RUNNABLE_STATE_DONE;
  };
  await until("every node's arrival to be recorded", hasEnded);
  await local.kill(m1.name, worker.name, blank.name);
  await local.start(blank.name);
  t.ok(await until("the next leader to find nobody to call", hasEnded));
});
