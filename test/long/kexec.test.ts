// One node with a TPM and machine.kexec, through reboots, updates and failed trials. Each test builds on those before it.
import t from "tap";
import { TpmMode } from "../../proto/generated/index.ts";
import { outputOf, startCluster } from "../harness/cluster.ts";
import { consoleEnd } from "../harness/console.ts";
import { consoleText } from "../harness/machines.ts";
import { bundleOf, VERSION_1 } from "../harness/versions.ts";

const two = await bundleOf("2");
const crashing = await bundleOf("3", 'throw new Error("this version is broken");');
const hanging = await bundleOf("4", "for (;;);");
const configuration = { tpmMode: TpmMode.TPM_MODE_REQUIRED };
const cluster = await startCluster(t, { ...VERSION_1, configuration, machine: { tpm: true } });
const { local } = cluster;

/** Runs a command that reboots the node, and counts the passes of the firmware until the cluster is healthy again. */
async function rebootBy(...args) {
  const [from, began] = [await consoleEnd(local, "m1"), Date.now()];
  const outcome = await cluster.cairnctl(...args);
  await cluster.waitForHealth();
  const text = (await consoleText(local, "m1")).slice(from);
  const passes = text.match(/BdsDxe: starting/g)?.length ?? 0;
  console.error(`# ${args.slice(0, 2).join(" ")}: ${Math.round((Date.now() - began) / 1000)} s, ${passes} passes`);
  return { ...outcome, text, passes };
}

const slotRows = async () =>
  (await outputOf(cluster.cairnctl("node", "describe", "m1"))).match(/(?<=^Slot [ab]: +)\S.*/gm);
const commandLines = async () => outputOf(cluster.cairnctl("node", "logs", "m1", "kernel"));

t.test("a reboot passes through the firmware until machine.kexec is set", async (t) => {
  t.match(await rebootBy("node", "reboot", "m1"), { code: 0, passes: 1 });
  await outputOf(cluster.cairnctl("node", "configure", "m1", "machine.kexec=true"));
  t.match(await rebootBy("node", "reboot", "m1"), { code: 0, passes: 0 });
  t.match(await cluster.json("node", "describe", "m1"), { status: { storage: { sealedInTpm: true } } });
});

t.test("kernel arguments are tried through the firmware, and kexec passes on those that are kept", async (t) => {
  const tried = await rebootBy("node", "configure", "m1", 'machine.kernel_arguments=["loglevel=3"]');
  t.match(tried, { code: 0, passes: 1 });
  t.notMatch(await commandLines(), "cairn.entry");
  t.match(await rebootBy("node", "reboot", "m1"), { code: 0, passes: 0 });
  t.match(await commandLines(), /cairn\.entry=cairn-1-a-good cairn\.arguments=\w+ loglevel=3/);
});

t.test("an update skips the firmware, has its trial and is kept, and so does a rollback", async (t) => {
  t.match(await rebootBy("node", "update", "m1", two), { code: 0, passes: 0, text: "version 2 is on trial" });
  t.same(await slotRows(), ["1, good", "2, running, good"]);
  t.match(await rebootBy("node", "rollback", "m1"), { code: 0, passes: 0 });
  t.same(await slotRows(), ["1, running, good", "2, good"]);
});

t.test("a version that crashes has one boot, after which the firmware starts the last good one", async (t) => {
  const stderr = /back on version 1\. Version 3 failed: its init crashed/;
  t.match(await rebootBy("node", "update", "m1", crashing), { code: 1, stderr, passes: 1 });
});

t.test("so has a version that hangs", async (t) => {
  const stderr = /back on version 1\. Version 4 failed: it hung, and the watchdog reset/;
  t.match(await rebootBy("node", "update", "m1", hanging), { code: 1, stderr, passes: 1 });
});
