// One QEMU machine under Secure Boot. Each test builds on those before it.
import { readFile, rename, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import t from "tap";
import { parse, stringify } from "yaml";
import { ownSigner, secureBootKeyPath } from "../../cli/contexts/secure-boot-key.ts";
import { putFileOnEsp } from "../../image/esp.ts";
import { run } from "../../image/programs.ts";
import { newSecureBootKey } from "../../image/signing.ts";
import { ENROLLING_CONFIGURATION, ENROLMENT_DIRECTORY } from "../../lib/formats/disk-setup.ts";
import { outputOf, startCluster } from "../harness/cluster.ts";
import { configuring } from "../harness/configuring.ts";
import { scratchFile } from "../harness/installing.ts";
import { consoleText, scratch, waitFor } from "../harness/machines.ts";
import {
  BOUND,
  bootAfter,
  configureLoader,
  diskOf,
  enterSetupMode,
  OUTCOME,
  turnSecureBootOff,
} from "../harness/secure-boot.ts";
import { bundleOf, bundleWith, deltaBetween, VERSION_1 } from "../harness/versions.ts";

const signer = await ownSigner();
const cluster = await startCluster(t, { ...VERSION_1, signer, machine: { tpm: true } });
const { local } = cluster;
const cairnctl = (...args) => outputOf(cluster.cairnctl(...args));
const kernelLog = () => cairnctl("node", "logs", "m1", "kernel");
const commandLine = async () => /Command line: (.*)/i.exec(await kernelLog())[1];
const status = async () => (await cluster.json("node", "describe", "m1")).status;
const setArguments = (...words) => configuring(cluster, { "machine.kernel_arguments": words });
const outcomeAfter = (change) => bootAfter(local, "m1", change, OUTCOME);

await t.test("the firmware enrols the keys, the disk's key is bound, and the kernel is locked down", async (t) => {
  t.match(await consoleText(local, "m1"), /Enrolling secure boot keys/);
  t.has((await status()).secureBoot, BOUND);
  t.match(
    await cairnctl("node", "describe", "m1"),
    /Secure Boot: +enforced; the image is signed; the disk's key is bound/,
  );
  t.match(await kernelLog(), /Kernel is locked down/);
  t.match(await commandLine(), "lockdown=integrity");
});

await t.test("kernel arguments that may not or cannot be signed are refused", async (t) => {
  t.match(await setArguments("lockdown=none"), { code: 1, stderr: /must stay locked down/ });
  await rename(secureBootKeyPath(), join(scratch, "key"));
  const outcome = await setArguments("nosmt");
  await rename(join(scratch, "key"), secureBootKeyPath());
  t.match(outcome, { code: 1, stderr: /not signed with its certificate.*taken back/s });
  await cluster.waitForHealth();
});

await t.test("signed kernel arguments are tried without the recovery key", async (t) => {
  await outputOf(setArguments("mitigations=off"));
  t.match(await commandLine(), /cairn\.trial=.* mitigations=off/);
  await cluster.waitForHealth();
});

await t.test("a delta needs no recovery key and keeps the arguments, and an unsigned update is refused", async (t) => {
  const refused = await cluster.cairnctl("node", "update", "m1", await bundleWith((await status()).components));
  t.match(refused, { code: 1, stderr: /enforces Secure Boot, and version 2 is not signed/ });
  const [one, two] = [await bundleOf("1", undefined, signer), await bundleOf("2", undefined, signer)];
  const delta = await deltaBetween(one, two);
  await rm(two);
  await cairnctl("cluster", "update", delta, "--wait", "15m");
  t.has(await status(), { version: "2", secureBoot: BOUND });
  t.match(await commandLine(), /^(?!.*cairn\.trial).* mitigations=off/);
});

await t.test("a rollback needs no recovery key", async (t) => {
  await cairnctl("node", "rollback", "m1", "--wait", "10m");
  t.has(await status(), { version: "1", secureBoot: BOUND });
  await cluster.waitForHealth();
});

async function applying(...words) {
  const file = parse(await cairnctl("export"));
  file.settings.machine.kernel_arguments = words;
  return cluster.cairnctl("apply", "-f", await scratchFile("cluster.yaml", stringify(file)), "--yes");
}

await t.test("arguments with which the machine cannot boot fall back to the earlier ones", async (t) => {
  t.match(await applying("module_blacklist=erofs"), { code: 1, stderr: /did not come up with these.*taken back/s });
  await cluster.waitForHealth();
  t.match(await commandLine(), /^(?!.*module_blacklist).* mitigations=off/);
});

await t.test("an edited command line gets no key", async (t) => {
  t.match(await outcomeAfter(() => local.rewire("m1", { kernelArguments: "nosmt" })), /command line is not signed/);
});

await t.test("a machine with Secure Boot off gets no key", async (t) => {
  const turnOff = () => turnSecureBootOff(local, "m1");
  t.match(await outcomeAfter(turnOff), /bound to Secure Boot, and Secure Boot is off/);
});

/** Has the firmware enrol a further certificate in db, before the owner's. */
async function changeFirmwareKeys() {
  const { privateKey, certificate } = JSON.parse(await readFile(secureBootKeyPath(), "utf8"));
  const files = { key: privateKey, own: certificate, other: (await newSecureBootKey()).certificate };
  for (const [name, text] of Object.entries(files)) await writeFile(join(scratch, name), text);
  const lists = "for name in other own; do cert-to-efi-sig-list $name $name.esl; done; cat other.esl own.esl >db.esl";
  await run("sh", ["-ec", `${lists}; sign-efi-sig-list -k key -c own db db.esl db.auth`], { cwd: scratch });
  await putFileOnEsp(
    await diskOf(local, "m1"),
    `${ENROLMENT_DIRECTORY}/db.auth`,
    await readFile(join(scratch, "db.auth")),
  );
  await configureLoader(local, "m1", ENROLLING_CONFIGURATION);
  await enterSetupMode(local, "m1");
}

await t.test("after a change of the firmware's keys it says so, is unlocked, and seals its key again", async (t) => {
  t.match(await outcomeAfter(changeFirmwareKeys), /firmware's Secure Boot keys have changed/);
  const { nodeId, endpoint } = cluster.nodes[0];
  await waitFor("the unlock", () => cairnctl("node", "unlock", nodeId, "--endpoint", endpoint).then(() => true), {
    cluster: local,
  });
  await cluster.waitForHealth();
  await waitFor("all key slots", async () => (await status()).storage.keySlots.length === 3, { cluster: local });
  await cairnctl("node", "reboot", "m1", "--wait", "10m");
  t.has((await status()).secureBoot, BOUND);
});
