import fc from "fast-check";
import t from "tap";
import { compileDiskSelector } from "../../lib/disks/selector.ts";
import { createAuthority } from "../../lib/pki/authority.ts";
import { generateKeyPair } from "../../lib/pki/identity.ts";
import { parseSize } from "../../lib/text/sizes.ts";
import { attachmentPrefix, attachmentTimeOf, timeOf } from "../../plugins/backup/names.ts";
import { namesOf } from "../../plugins/kubernetes-storage-clients/clients.ts";
import { bestNode, refusalOf, sizeOf } from "../../plugins/kubernetes-volumes/leader/claims.ts";
import { bytesOf, FINALIZER } from "../../plugins/kubernetes-volumes/leader/objects.ts";
import { plan } from "../../plugins/kubernetes-volumes/leader/plan.ts";
import { CREATING, DELETING, IMPORTING, READY } from "../../plugins/kubernetes-volumes/leader/records.ts";
import { DRIVER, MIB } from "../../plugins/kubernetes-volumes/names.ts";
import { parseExtents } from "../../plugins/kubernetes-volumes/node/extents.ts";
import { planDisks } from "../../plugins/kubernetes-volumes/node/pool-plan.ts";
import { Disk } from "../../proto/generated/index.ts";

const GIB = 1024 * MIB;
const CLASS = { metadata: { name: "local" }, provisioner: DRIVER };
const claimOf = (storage = "1Gi", spec = {}) => ({
  metadata: { namespace: "shop", name: "db", uid: "u1" },
  spec: { accessModes: ["ReadWriteOnce"], storageClassName: "local", resources: { requests: { storage } }, ...spec },
  status: {},
});
const volumeOf = (phase, policy = "Delete", metadata = {}, claimUid = "u1") => ({
  metadata: { name: "pvc-u1", finalizers: [FINALIZER], ...metadata },
  spec: {
    ...{ capacity: { storage: "1Gi" }, csi: { driver: DRIVER, volumeHandle: "v1" } },
    ...{ persistentVolumeReclaimPolicy: policy, claimRef: { namespace: "shop", name: "db", uid: claimUid } },
  },
  status: { phase },
});
const actions = (state, claims, volumes, classes = [CLASS]) => {
  const records = new Map(state ? [["v1", { state, name: "pvc-u1", claim: "shop/db", claimUid: "u1" }]] : []);
  return plan({ records, claims, volumes, classes }).map(({ action }) => action);
};

t.test("quantities are read as Kubernetes writes them, and sizes as people do", async (t) => {
  const quantities = {
    "1Gi": GIB,
    "1536Mi": 1.5 * GIB,
    "2G": 2e9,
    "5k": 5000,
    "1e9": 1e9,
    "7": 7,
    "1500m": 2,
    "1E": 1e18,
  };
  for (const [text, bytes] of Object.entries(quantities)) t.equal(bytesOf(text), bytes, text);
  t.same(
    ["1", "20M", "1Gi"].map((storage) => sizeOf(claimOf(storage))),
    [16 * MIB, 20 * MIB, GIB],
  );
  t.same(["20GiB", "20Gi", "1.5G", "20", "-1G", "G"].map(parseSize), [
    20 * GIB,
    20 * GIB,
    1.5e9,
    undefined,
    undefined,
    undefined,
  ]);
});

t.test("nothing that a claim or its class asks for is silently ignored", async (t) => {
  t.equal(refusalOf(claimOf("1Gi", { accessModes: ["ReadWriteOncePod"] }), CLASS), undefined);
  const cases = [
    [{ accessModes: ["ReadWriteOnce", "ReadOnlyMany"] }, {}, /cannot be ReadOnlyMany/],
    [{ dataSourceRef: { kind: "PersistentVolumeClaim" } }, {}, /no data source/],
    [{ selector: {} }, {}, /selector/],
    [{ volumeAttributesClassName: "gold" }, {}, /no attributes/],
    [{ resources: { requests: { storage: "16Ti" } } }, {}, /at most 16 TiB/],
    [{ resources: { requests: { storage: "1Mi" }, limits: { storage: "2Mi" } } }, {}, /16 MiB, over its limit/],
    [{}, { parameters: { replicas: "3" } }, /parameter replicas/],
    [{}, { parameters: { "csi.storage.k8s.io/fstype": "xfs" } }, /another file system/],
    [{}, { allowedTopologies: [{}] }, /allowedTopologies/],
  ];
  for (const [spec, terms, reason] of cases) t.match(refusalOf(claimOf("1Gi", spec), { ...CLASS, ...terms }), reason);
});

t.test("a volume goes where one disk has most room for it", async (t) => {
  const pool = (nodeId, name, largestBytes) => ({
    nodeId,
    name,
    largestBytes,
    freeBytes: 9 * GIB,
    totalBytes: 10 * GIB,
  });
  const pools = [pool("a", "local", 2 * GIB), pool("b", "local", 3 * GIB), pool("c", "fast", 8 * GIB)];
  t.same(bestNode({ pool: "local", sizeBytes: GIB }, pools), { nodeId: "b" });
  t.match(bestNode({ pool: "local", sizeBytes: 4 * GIB }, pools), { why: /4 GiB fit on no node: .* is 3 GiB/ });
  t.match(bestNode({ pool: "bulk", sizeBytes: GIB }, pools), { why: /no worker has a disk in the pool bulk/ });
});

t.test("each state of a claim and its volume has its step", async (t) => {
  const [waiting, bound] = [claimOf(), claimOf("1Gi", { volumeName: "pvc-u1" })];
  const dropped = { deletionTimestamp: "now" };
  t.same(actions(undefined, [waiting], []), ["place"]);
  t.same(actions(undefined, [waiting], [], [{ ...CLASS, provisioner: "another" }]), []);
  t.same(actions(undefined, [waiting], [volumeOf("Available", "Retain", {}, "")]), [], "a volume is promised to it");
  t.same(actions(undefined, [bound], []), [], "a claim that has lost its volume gets no empty one");
  t.same(actions(CREATING, [waiting], []), ["create"]);
  t.same(actions(IMPORTING, [waiting], []), []);
  t.same(actions(DELETING, [waiting], []), ["delete", "place"]);
  t.same(actions(READY, [bound], [volumeOf("Bound")]), []);
  t.same(actions(READY, [claimOf("2Gi", { volumeName: "pvc-u1" })], [volumeOf("Bound")]), ["grow"]);
  t.same(actions(READY, [], [volumeOf("Bound", "Retain", {}, "u2")]), ["follow"]);
  t.same(actions(READY, [], [volumeOf("Released")]), ["reclaim"]);
  t.same(actions(READY, [], [volumeOf("Released", "Retain")]), []);
  t.same(actions(READY, [], [volumeOf("Released", "Retain", dropped)]), ["reclaim"]);
  t.same(actions(READY, [bound], [volumeOf("Bound", "Delete", dropped)]), [], "a claim keeps its volume");
  t.same(actions(READY, [], []), [], "objects that are missing delete no data");
});

const disk = (fields) => Disk.create({ name: "sda", path: "/dev/sda", size: 200 * GIB, links: [], ...fields });

t.test("a selector is a path or an expression, and a wrong one is refused before it meets a disk", async (t) => {
  const fast = compileDiskSelector("disk.size > 100 * GiB && !disk.rotational");
  t.same(
    [{}, { rotational: true }, { size: GIB }].map((fields) => fast(disk(fields))),
    [true, false, false],
  );
  const linked = disk({ links: ["/dev/disk/by-id/one"] });
  t.same(
    ["/dev/sda", "/dev/disk/by-id/one", "/dev/sdb"].map((path) => compileDiskSelector(path)(linked)),
    [true, true, false],
  );
  for (const wrong of ["disk.siez > 1", "disk.size", "disk.size >", ""])
    t.throws(() => compileDiskSelector(wrong), wrong);
});

t.test("a pool writes only to disks that are blank or its own, and wipes none that holds a volume", async (t) => {
  const disks = fc.array(
    fc.record({ boot: fc.boolean(), uuid: fc.constantFrom("", "a", "b", "foreign"), size: fc.constantFrom(MIB, GIB) }),
    { maxLength: 4 },
  );
  const states = fc.record({ formatted: fc.boolean(), hasVolumes: fc.boolean() });
  const seen = new Set();
  const property = fc.property(disks, states, states, fc.boolean(), (found, a, b, isWanted) => {
    const present = found.map((each, index) => disk({ ...each, path: `/dev/vd${index}`, blank: each.uuid === "" }));
    const taken = Object.entries({ a, b }).map(([uuid, { formatted, hasVolumes }]) => ({
      ...{ uuid, pool: "fast", description: disk({}), formatted, hasVolumes: formatted && hasVolumes },
    }));
    return planDisks(isWanted ? [{ name: "fast", selects: () => true }] : [], taken, present).every((step) => {
      seen.add(step.action);
      if (step.action === "take") return step.disk.blank && !step.disk.boot && isWanted;
      if (!["format", "wipe", "forget"].includes(step.action)) return true;
      return !taken.find(({ uuid }) => uuid === step.uuid).hasVolumes && (step.disk?.uuid ?? step.uuid) === step.uuid;
    });
  });
  fc.assert(property, { seed: 1, numRuns: 500 });
  t.same([...seen].sort(), ["close", "forget", "format", "open", "report", "take", "wipe"]);
});

t.test("a volume's backup has a name of its own, which the cluster's retention leaves alone", async (t) => {
  const { certificate } = await createAuthority("Test", generateKeyPair());
  const nameFor = (subject) => `${attachmentPrefix(certificate, subject)}20270102T030405Z.age`;
  t.equal(attachmentTimeOf(nameFor("volume.shop.db")), Date.UTC(2027, 0, 2, 3, 4, 5));
  t.equal(timeOf(nameFor("volume.shop.db")), undefined);
  const [one, another] = ["a", "b"].map((end) => nameFor(`volume.shop.${"x".repeat(250)}${end}`));
  t.not(one, another);
  t.ok(one.length <= 255 && attachmentTimeOf(one));
  t.throws(() => nameFor("../etcd"), /cannot be part of/);
});

t.test("a node's names for storage servers are well formed, and its own", async (t) => {
  const [one, another] = ["cairn-01", "cairn-02"].map(namesOf);
  t.match(one.nvme.hostnqn, /^nqn\.2014-08\.org\.nvmexpress:uuid:[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}$/);
  t.not(one.nvme.hostid, another.nvme.hostid);
  t.equal(one.iscsi["initiatorname.iscsi"], "InitiatorName=iqn.2026-01.dev.cairn:cairn-01");
});

t.test("a reservation is mapped only if its extents cover all of it, each in a place of its own", async (t) => {
  const row = (start, physical, length, flags = "unwritten") =>
    `   0: ${start}..${start + length - 1}: ${physical}..${physical + length - 1}: ${length}:   ${flags}\n`;
  const whole = `File size of x is 32768 (64 blocks of 512 bytes)\n${row(0, 800, 16)}${row(16, 816, 16)}${row(32, 8, 32)}`;
  t.strictSame(parseExtents(whole, 64), [
    { start: 0, physical: 800, length: 32 },
    { start: 32, physical: 8, length: 32 },
  ]);
  t.throws(() => parseExtents(whole, 72), /only the first 64 of its 72 sectors/);
  t.throws(() => parseExtents(row(0, 800, 16) + row(24, 900, 40), 64), /only the first 16 of its 64 sectors/);
  t.throws(() => parseExtents(row(0, 0, 64, "unknown_loc,delalloc"), 64), /cannot be mapped/);
});
