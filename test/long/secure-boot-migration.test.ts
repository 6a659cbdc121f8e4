// A machine with the release's image moves to Secure Boot without a reinstall. Each test builds on the last.
import { mkdtemp, readFile } from "node:fs/promises";
import { join } from "node:path";
import t from "tap";
import { ownSigner } from "../../cli/contexts/secure-boot-key.ts";
import { copyFromEsp, putFileOnEsp } from "../../image/esp.ts";
import { ENTRY_DIRECTORY } from "../../lib/formats/slot-entries.ts";
import { scratch } from "../harness/machines.ts";
import { MixedCluster } from "../harness/mixed-cluster.ts";
import { BOUND, bootAfter, diskOf, enterSetupMode, OUTCOME, turnSecureBootOff } from "../harness/secure-boot.ts";
import { bundleOf } from "../harness/versions.ts";

const cluster = await MixedCluster.ofVirtualMachines(t);
const { released, today, local, patience } = cluster;
const status = async () => (await today.json("node", "describe", "m1")).status;
const [bundle] = await Promise.all([
  bundleOf("today", undefined, await ownSigner()),
  cluster.found(["update_config.trial_timeout_seconds=1200"], { tpm: true }),
]);

await t.test("the release takes a signed bundle, and the node then offers the keys to its firmware", async (t) => {
  await released.run("node", "update", "m1", bundle, "--wait", patience);
  await cluster.until("the keys", async () =>
    /has the signed boot loader/.test(await today.run("node", "logs", "m1", "secure-boot")),
  );
  t.match(await today.run("node", "describe", "m1"), /Secure Boot: +off; the image is signed\n/);
});

await t.test("firmware in setup mode enrols them, and the node binds the key that it had", async (t) => {
  t.equal(await bootAfter(local, "m1", () => enterSetupMode(local, "m1"), OUTCOME), "storage ready");
  await cluster.until("the key to be bound", async () => (await status()).secureBoot.keyBound);
  await cluster.healthy();
  t.has((await status()).secureBoot, BOUND);
});

await t.test("the node refuses to go back to the release, which is not signed", async (t) => {
  t.match(await today.try("node", "rollback", "m1"), { code: 1, stderr: /version released is not signed/ });
});

/** Copies the release's kernel to the top of the boot order. */
async function preferRelease() {
  const [disk, copy] = [await diskOf(local, "m1"), await mkdtemp(join(scratch, "esp-"))];
  await copyFromEsp(disk, copy);
  const kernel = await readFile(join(copy, ENTRY_DIRECTORY, "cairn-1-a-released.efi"));
  await putFileOnEsp(disk, join(ENTRY_DIRECTORY, "cairn-9-a-released.efi"), kernel);
}

await t.test("another system does not start, and gets no key where Secure Boot is off", async (t) => {
  t.match(
    await bootAfter(local, "m1", preferRelease, /Access denied|Security violation|init started/i),
    /denied|violation/i,
  );
  const turnOff = () => turnSecureBootOff(local, "m1");
  t.match(await bootAfter(local, "m1", turnOff, OUTCOME), /the TPM does not give its key/);
});
