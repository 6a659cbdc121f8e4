// Machines with the release's image are updated to today's, and rolled back. Each test builds on the last.
// m1 is the control plane, on a disk that its TPM opens. m2 has a plain disk. m3's disk is opened by the cluster.
// They run no Kubernetes, which would take an emulated machine most of an hour: see release-pods.test.ts.
import t from "tap";
import { copyOfHeader, opensWith } from "../harness/disks.ts";
import { scratch } from "../harness/machines.ts";
import { MixedCluster, RELEASED } from "../harness/mixed-cluster.ts";
import { readRecords, storeRecords } from "../harness/mixed-workload.ts";
import { bundleWith, componentsIn } from "../harness/versions.ts";

const ALL = ["m1", "m2", "m3"];
const cluster = await MixedCluster.ofVirtualMachines(t);
const { released, today, local, patience } = cluster;

const { bundle } = await today.json(
  "image",
  "build",
  "--version",
  "today",
  "--without",
  "kubernetes",
  "--out",
  scratch,
);
await cluster.found(["update_config.trial_timeout_seconds=1200"], { tpm: true });
await cluster.enrol(released, "m2", { storageSecurityPolicy: "STORAGE_SECURITY_POLICY_NEEDS_INSECURE" });
await cluster.enrol(released, "m3");
await storeRecords(cluster);
const stored = await readRecords(cluster, released);
const recoveryKey = async (operator) => (await operator.run("node", "unlock", "m3", "--print-key")).trim();
const releasedKey = await recoveryKey(released);

const DISKS = {
  m1: { encrypted: true, sealedInTpm: true, keySlots: ["LOCAL", "CLUSTER", "RECOVERY"] },
  m2: { encrypted: false, sealedInTpm: false, keySlots: [] },
  m3: { encrypted: true, sealedInTpm: false, keySlots: ["CLUSTER", "RECOVERY"] },
};

async function diskOf(hostname) {
  const { encrypted = false, sealedInTpm = false, keySlots = [] } = (await cluster.nodes())[hostname].status.storage;
  return { encrypted, sealedInTpm, keySlots: keySlots.map((kind) => kind.replace("KEY_SLOT_KIND_", "")) };
}

async function checkCluster(t, operator) {
  await cluster.healthy();
  t.same(await cluster.followers(operator), ALL);
  t.has(await readRecords(cluster, operator), stored);
  for (const hostname of ALL) t.same(await diskOf(hostname), DISKS[hostname], hostname);
  t.equal(await recoveryKey(operator), releasedKey);
  t.ok(await opensWith(await copyOfHeader(await local.machine("m3")), releasedKey), "the recovery key still opens m3");
}

/** The command asks the node itself, which stores its new status in the cluster a moment later. */
async function rollBack(operator, hostname) {
  const recordedVersion = async () => (await cluster.nodes())[hostname].status.version;
  const before = await recordedVersion();
  await operator.run("node", "rollback", hostname, "--wait", patience);
  await cluster.until(`${hostname} to report its other version`, async () => (await recordedVersion()) !== before);
}

await t.test("today's cairnctl sends a node of the release no bundle that its etcd would not survive", async (t) => {
  const outcome = await today.try("node", "update", "m1", await bundleWith({ etcd: "3.6.4" }));
  t.match(outcome, { code: 1, stderr: /needs 3\.5\.26.*m1 runs 3\.5\.16/ });
});

await t.test("the release rolls today's bundle out, and its plain and encrypted disks open whole", async (t) => {
  const rollout = await released.json("cluster", "update", bundle, "--max-unavailable", "2");
  t.has(rollout, { state: "ROLLOUT_STATE_DONE", version: "today" });
  t.same(await cluster.mix(), { released: [], leader: "today" });
  await checkCluster(t, today);
});

await t.test("today's nodes and leader refuse such bundles by themselves, from the release's cairnctl", async (t) => {
  const path = await bundleWith({ etcd: "3.6.4" });
  t.match(await released.try("node", "update", "m1", path), { code: 1, stderr: /needs 3\.5\.26/ });
  t.match(await released.try("cluster", "update", path), { code: 1, stderr: /needs 3\.5\.26/ });
  const { etcd } = (await today.json("node", "describe", "m1")).status.components;
  t.has(await componentsIn(bundle), { etcd }, "the bundle named the version that the node now runs");
});

await t.test("the other nodes are rolled back, and today's leader opens the release's encrypted disk", async (t) => {
  await Promise.all([rollBack(today, "m2"), rollBack(released, "m3")]);
  t.same(await cluster.mix(), { released: ["m2", "m3"], leader: "today" });
  await checkCluster(t, released);
});

await t.test("the control plane is rolled back, and the release's leader opens today's encrypted disk", async (t) => {
  await today.run("node", "label", "m1", "written=today");
  const written = await readRecords(cluster, released);
  // A leader of the release lists only the events of leaders.
  const ofNodes = (await today.json("cluster", "events")).filter(({ reportedByNode }) => reportedByNode);
  const isOfNode = ({ time, action }) => ofNodes.some((event) => event.time === time && event.action === action);
  written.events = written.events.filter((event) => !isOfNode(event));
  await rollBack(today, "m1");
  await cluster.healthy();
  t.has(await readRecords(cluster, released), written, "the release reads what today's code wrote");
  await rollBack(released, "m3");
  t.same(await cluster.mix(), { released: ["m1", "m2"], leader: RELEASED });
  await checkCluster(t, released);
});
