// Volumes on a real kernel and real disks: pools, block volumes, growth, snapshots, NFS and iSCSI, through an update and
// a rollback. Each test builds on those before it.
import { open, readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import t from "tap";
import { ownSigningKey } from "../../cli/contexts/signing-key.ts";
import { buildImage } from "../../image/build.ts";
import { writeBundle } from "../../image/bundle.ts";
import { run } from "../../image/programs.ts";
import { CAIRNCTL, startProgram } from "../harness/cairnctl.ts";
import { outputOf, startCluster } from "../harness/cluster.ts";
import { consoleEnd } from "../harness/console.ts";
import { buildBusybox, Kubectl } from "../harness/kubernetes.ts";
import { consoleText, scratch, waitFor } from "../harness/machines.ts";
import { startIscsi, startNfs } from "../harness/storage-servers.ts";
import { claim, podUsing } from "../harness/volumes.ts";

const MIB = 1024 * 1024;
const SECRET = "a-row-that-must-not-be-on-the-disk";
const job = { onProgress: (message) => console.error(`# ${message}`) };
const bundle = join(scratch, "2.bundle");
await writeBundle(await buildImage({ ...job, version: "2" }), await ownSigningKey(), bundle, job);
const extraDisks = [{ bus: "nvme", sizeMiB: 512 }, { sizeMiB: 512 }, { sizeMiB: 300 }];
const cluster = await startCluster(t, { driver: "qemu", machine: { extraDisks } });
const { local, nodes } = cluster;
const [poolDisk, foreignDisk] = (await local.machine("m1")).extraDisks;
const cairnctl = (...args) => outputOf(cluster.cairnctl(...args));
const until = (what, check) => waitFor(what, check, { cluster: local, ms: 600_000 });

/** Returns what was there. */
async function overwrite(path, bytes) {
  const file = await open(path, "r+");
  const { buffer } = await file.read(Buffer.alloc(bytes.length), 0, bytes.length, 0);
  await file.write(bytes, 0, bytes.length, 0).finally(() => file.close());
  return buffer;
}

await overwrite(foreignDisk, Buffer.from("somebody's data"));
const nfs = await startNfs(t, local);
const iscsi = await startIscsi(t, local, `iqn.2026-01.dev.cairn:${nodes[0].nodeId}`);
await cairnctl("cluster", "configure", 'volumes.pools=[{"name":"fast","disks":"disk.size > 400 * MiB"}]');
await cairnctl("node", "role", "add", "m1", "kubernetes-controller", "kubernetes-worker");
await cluster.waitForHealth(900_000);
await cairnctl("local", "load", (await buildBusybox()).archive);
const kubectl = await new Kubectl(cluster).connect();
const warnings = async () => (await cluster.json("cluster", "health")).warnings ?? [];
const inPod = (name, script) => until(`"${script}" in ${name}`, () => kubectl.shell(name, script));

function remote(name, source) {
  const { spec } = claim(name);
  const volume = { ...source, accessModes: spec.accessModes, capacity: spec.resources.requests };
  return [
    { apiVersion: "v1", kind: "PersistentVolume", metadata: { name }, spec: volume },
    claim(name, "64Mi", { storageClassName: "", volumeName: name }),
  ];
}

/** One pod has most of the volumes, because an emulated machine starts pods slowly. */
function allInOne(name, claims, device) {
  const container = {
    volumeMounts: claims.map((each) => ({ name: each, mountPath: `/${each}` })),
    volumeDevices: [{ name: device, devicePath: "/block" }],
  };
  const volumes = [...claims, device].map((each) => ({ name: each, persistentVolumeClaim: { claimName: each } }));
  return podUsing(name, { container, volumes });
}

await until("the workloads to be accepted", async () => {
  await kubectl.apply(
    ...[
      claim("files"),
      claim("raw", "32Mi", { volumeMode: "Block" }),
      claim("pooled", "300Mi", { storageClassName: "fast" }),
    ],
    ...[...remote("nfs", nfs.source), ...remote("iscsi", iscsi.source)],
    ...[allInOne("app", ["files"], "raw"), podUsing("pooled"), podUsing("nfs"), podUsing("iscsi")],
  );
  return true;
});

await t.test("a pool takes the blank disks that it selects, encrypted, and leaves the others alone", async (t) => {
  t.equal(await inPod("pooled", `echo ${SECRET} >/v/row; sync; cat /v/row`), SECRET);
  const disks = Object.fromEntries((await cluster.json("node", "disks", "m1")).map((disk) => [disk.serial, disk]));
  t.match(disks, {
    boot: { boot: true },
    extra0: { content: "crypto_LUKS" },
    extra1: { blank: false },
    extra2: { blank: true },
  });
  t.notOk((await readFile(poolDisk)).includes(SECRET));
  t.ok((await readFile(foreignDisk)).includes("somebody's data"));
  t.match(await warnings(), [/m1: pool fast: .*serial extra1.* is left out, because it is not blank/]);
  t.match(await cairnctl("volume", "pools"), /^fast +m1 +4\d\d(\.\d)? MiB +1\d\d MiB/m);
});

await t.test("a block volume is a device of exactly its size, and its export is its bytes", async (t) => {
  t.equal(await inPod("app", "blockdev --getsize64 /block"), `${32 * MIB}`);
  await kubectl.shell("app", "echo first-block | dd of=/block conv=fsync");
  const file = join(scratch, "raw.img");
  await cairnctl("volume", "export", "default/raw", file);
  t.ok((await readFile(file)).equals(Buffer.concat([Buffer.from("first-block\n")], 32 * MIB)));
});

await t.test("a block volume is not made from a pipe that ends early", async (t) => {
  await kubectl.apply(claim("piped", "16Mi", { volumeMode: "Block" }));
  const command = [CAIRNCTL, "--context", cluster.context.name, "volume", "import", "default/piped", "-", "--yes"];
  const { ended } = startProgram("sh", ["-c", 'printf "too little" | "$@"', "sh", process.execPath, ...command]);
  t.match(await ended, { code: 1, stderr: /it ends after 10 of the volume's 16777216 bytes/ });
  t.equal((await kubectl.get("pvc", "piped")).status.phase, "Pending");
  await kubectl.run("delete", "pvc", "piped");
});

await t.test("both kinds grow while their pod runs", async (t) => {
  await kubectl.shell("app", "echo kept >/files/row; sync");
  const patch = JSON.stringify({ spec: { resources: { requests: { storage: "200Mi" } } } });
  for (const name of ["files", "raw"]) await kubectl.run("patch", "pvc", name, "--patch", patch);
  await until("the claims to show it", async () => {
    const { items } = await kubectl.get("pvc", "files", "raw");
    return items.every(({ status }) => status.capacity.storage === "200Mi");
  });
  t.equal(await kubectl.shell("app", "blockdev --getsize64 /block"), `${200 * MIB}`);
  t.ok(Number(await kubectl.shell("app", "stat -f -c %a /files")) * 4096 > 170 * MIB);
  t.equal((await kubectl.get("pod", "app")).status.containerStatuses[0].restartCount, 0);
});

await t.test("an export shows one instant, although the pod goes on writing", async (t) => {
  const names = Array.from({ length: 12 }, (_, index) => `count-${index}`);
  const fill = `for name in ${names.join(" ")}; do head -c 1000000 /dev/zero >$name; done`;
  const count = `n=1000000; while [ ! -e /stop ]; do n=$((n + 1)); for name in ${names.join(" ")}; do echo $n 1<>$name; done; sleep 0.05; done`;
  await kubectl.shell("app", `cd /files; ${fill}; (${count}) >/dev/null 2>&1 & sleep 2`);
  const file = join(scratch, "files.tar");
  await cairnctl("volume", "export", "default/files", file);
  const counts = [];
  for (const name of names) counts.push(Number.parseInt(await run("tar", ["-xOf", file, `./${name}`]), 10));
  t.ok(counts[0] > 1000000 && counts[0] - counts.at(-1) <= 1, `${counts}`);
  t.same(
    counts,
    counts.toSorted((a, b) => b - a),
  );
  t.ok(Number(await kubectl.shell("app", "touch /stop; head -c 7 /files/count-0")) > counts[0]);
});

await t.test("an import replaces an unused volume, whose use is known without a pod", async (t) => {
  await kubectl.apply(claim("copy"));
  const file = join(scratch, "files.tar");
  await cairnctl("volume", "import", "default/copy", file);
  const used = async () =>
    (await cluster.json("volume", "list")).find(({ claim }) => claim === "default/copy").usedBytes;
  t.ok((await used()) > 12e6);
  await writeFile(join(scratch, "other"), "replaced");
  await run("tar", ["-cf", file, "-C", scratch, "./other"]);
  await until("the import", () => cairnctl("volume", "import", "default/copy", file, "--yes"));
  t.ok((await used()) < 1e6);
  await cairnctl("volume", "export", "default/copy", join(scratch, "copy.tar"));
  t.same((await run("tar", ["-tf", join(scratch, "copy.tar")])).trim().split("\n"), ["./", "./other"]);
  await kubectl.run("delete", "pvc", "copy");
});

await t.test("an NFS volume and an iSCSI volume are mounted, and writes reach their servers", async (t) => {
  t.match(await inPod("nfs", "echo by-nfs >/v/row; sync; grep ' /v ' /proc/mounts"), / nfs4 /);
  t.equal(await readFile(join(nfs.directory, "row"), "utf8"), "by-nfs\n");
  t.match(await inPod("iscsi", "echo by-iscsi >/v/row; sync; grep ' /v ' /proc/mounts"), /^\/dev\/sd\w \/v ext4 /);
  t.ok((await readFile(iscsi.file)).includes("by-iscsi"));
  t.match(await cluster.json("node", "disks", "m1").then((all) => all.filter(({ remote }) => remote)), [
    { content: "ext4" },
  ]);
});

const readApp = () => inPod("app", "cat /files/row && head -c 11 /block");

await t.test("every volume is closed cleanly for an update, and is whole after it", async (t) => {
  const from = await consoleEnd(local, "m1");
  t.match(await cairnctl("node", "update", "m1", bundle, "--wait", "20m"), /runs version 2/);
  t.notMatch((await consoleText(local, "m1")).slice(from), /cannot unmount|not unmounted cleanly|still in use/);
  t.equal(await readApp(), "kept\nfirst-block");
  const rows = { pooled: SECRET, nfs: "by-nfs", iscsi: "by-iscsi" };
  for (const [name, row] of Object.entries(rows)) t.equal(await inPod(name, "cat /v/row"), row);
});

await t.test(
  "after a rollback with a pool's disk missing, only that pool is degraded, until the disk is back",
  async (t) => {
    await kubectl.run("delete", "pod", "nfs", "iscsi");
    const header = await overwrite(poolDisk, Buffer.alloc(MIB, 1));
    await cairnctl("node", "rollback", "m1", "--wait", "20m");
    t.equal(await readApp(), "kept\nfirst-block");
    await cluster.waitForHealth(600_000);
    t.match((await warnings()).join("\n"), /pool fast: the disk that was .*extra0.* is missing; put it back/);
    t.match(await cairnctl("volume", "list"), /default\/pooled: its disk in the pool fast is missing/);
    await overwrite(poolDisk, header);
    t.equal(await inPod("pooled", "cat /v/row"), SECRET);
  },
);

await t.test("a new volume in a deleted one's place holds only zeros, and an unused disk is given back", async (t) => {
  await kubectl.shell("pooled", `yes ${SECRET} | head -c 30000000 >/v/rows; sync`);
  await kubectl.run("delete", "pod/pooled", "pvc/pooled");
  await kubectl.apply(claim("later", "300Mi", { storageClassName: "fast" }), podUsing("later"));
  const reserved = `fallocate -l ${250 * MIB} /v/all && cmp -n ${250 * MIB} /v/all /dev/zero && ls /v`;
  t.equal(await inPod("later", reserved), "all\nlost+found");
  await kubectl.run("delete", "pod/later", "pvc/later");
  await kubectl.apply(
    claim("next", "300Mi", { storageClassName: "fast", volumeMode: "Block" }),
    allInOne("next", [], "next"),
  );
  t.equal(await inPod("next", `cmp -n ${300 * MIB} /block /dev/zero && echo zeros`), "zeros");
  await kubectl.run("delete", "pod/next", "pvc/next");
  await cairnctl("cluster", "configure", "volumes.pools-");
  const isBlank = async () =>
    (await cluster.json("node", "disks", "m1")).find(({ serial }) => serial === "extra0").blank;
  t.ok(await until("the disk to be blank", isBlank));
});

await t.test("local add gives a machine the blank disks that are asked for", async (t) => {
  await cairnctl("local", "add", "--disk", "1GiB", "--disk", "300Mi", "--wait", "10m");
  const blank = (await cluster.json("node", "disks", "m2")).filter((disk) => disk.blank);
  t.same(
    blank.map(({ size }) => size / MIB),
    [1024, 300],
  );
});
