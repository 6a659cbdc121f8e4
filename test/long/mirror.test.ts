// A node that is installed on two disks. Each test builds on those before it.
import t from "tap";
import { outputOf, startCluster } from "../harness/cluster.ts";
import { consoleEnd } from "../harness/console.ts";
import { approved, INSTALL_MS, pairingWith, registering } from "../harness/installing.ts";
import { waitFor, waitForConsole } from "../harness/machines.ts";
import { bundleOf, VERSION_1 } from "../harness/versions.ts";

const GIB = 2 ** 30;
const two = await bundleOf("2");
const cluster = await startCluster(t, VERSION_1);
const { local } = cluster;
const cairnctl = (...args) => outputOf(cluster.cairnctl(...args));
const eventually = (what, check) => waitFor(what, check, { cluster: local, ms: INSTALL_MS });
const { name } = await local.addMachine({
  medium: "cd",
  diskMiB: 4096,
  extraDisks: [{ sizeMiB: 4096 }, { sizeMiB: 4096 }],
});
const bySerial = (serial) => `disk.serial == "${serial}"`;
const disks = ["boot", "extra0"].flatMap((serial) => ["--disk", bySerial(serial)]);
await cairnctl(
  "node",
  "install",
  ...(await pairingWith(cluster, name)),
  "--params",
  await registering(cluster, { hostname: name }),
  ...disks,
);
const node = await approved(cluster, name);

const health = async () => Object.values(await cluster.cairnctl("cluster", "health")).join("\n");
const untilWarned = (pattern) => eventually(`the warning ${pattern}`, async () => pattern.test(await health()));
const bootedFrom = async () => (await cluster.json("node", "disks", name)).find(({ boot }) => boot).serial;
const version = async () => (await cluster.record(node)).status.version;

async function untilWhole() {
  const lastLine = async () => (await cairnctl("node", "logs", name, "mirror")).trim().split("\n").at(-1);
  await eventually(
    "a whole mirror",
    async () => /both disks are whole/.test(await lastLine()) && !/mirror/.test(await health()),
  );
}

async function restartWithout(...absentDisks) {
  await local.kill(name);
  await local.rewire(name, { absentDisks });
  const from = await consoleEnd(local, name);
  await local.start(name);
  const [text] = await waitForConsole(local, name, /.*cluster reached/s, { from, ms: INSTALL_MS });
  await cluster.waitForHealth();
  return text;
}

await t.test("it boots and updates with its first disk gone, and says so in health", async (t) => {
  await untilWhole();
  await restartWithout("boot");
  t.equal(await bootedFrom(), "extra0");
  t.ok(await untilWarned(/the mirror has only \/dev\/vda: its other disk is gone/));
  await cairnctl("node", "update", name, two, "--wait", "15m");
  t.equal(await version(), "2");
});

await t.test("the disk that returns does not bring its old version back, and is made whole", async (t) => {
  t.match(await restartWithout(), /is older than its mirror/);
  t.equal(await version(), "2");
  await untilWhole();
});

await t.test("it goes on when the disk that it runs from fails", async (t) => {
  const { bootId } = (await cluster.record(node)).status;
  await local.monitor(name, "human-monitor-command", { "command-line": `drive_del ${await bootedFrom()}` });
  t.ok(await untilWarned(/its other disk has failed/));
  t.match(
    await cairnctl("node", "processes", name),
    /\/init/,
    "a program that has not run before is read from the other",
  );
  t.equal((await cluster.record(node)).status.bootId, bootId);
});

await t.test("one command rebuilds it onto a replacement, which then boots alone", async (t) => {
  await cairnctl("node", "disk", "mirror", name, bySerial("extra1"));
  await untilWarned(/being rebuilt/);
  await untilWhole();
  t.match(await cluster.cairnctl("node", "disk", "mirror", name, bySerial("boot")), {
    code: 1,
    stderr: /has both its disks/,
  });
  for (const device of ["boot", "extra1"]) await local.monitor(name, "block_resize", { device, size: 6 * GIB });
  const dataBytes = async () => (await cluster.json("node", "hardware", name)).data.sizeBytes;
  t.ok(await eventually("the mirror to grow", async () => (await dataBytes()) > 3 * GIB));
  await restartWithout("boot", "extra0");
  t.same([await bootedFrom(), await version()], ["extra1", "2"]);
});
