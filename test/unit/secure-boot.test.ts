// The disk's key under Secure Boot, over the real cryptsetup and tpm2-tools. The test measures each boot into swtpm, as
// the firmware and systemd's stub would. test/long/secure-boot.test.ts has those do it.
import { createHash, randomBytes } from "node:crypto";
import { mkdir, mkdtemp, readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import t from "tap";
import { ownSigner } from "../../cli/contexts/secure-boot-key.ts";
import { LogTree } from "../../init/runtime/log-tree.ts";
import { Supervisor } from "../../init/runtime/supervisor.ts";
import { unsealBound } from "../../init/storage/encryption/bound-secret.ts";
import { checkedParameters } from "../../init/storage/encryption/disk-record.ts";
import { RECOVERY } from "../../init/storage/encryption/key-slots.ts";
import { Keyring } from "../../init/storage/encryption/keyring.ts";
import { METADATA_BYTES } from "../../init/storage/encryption/luks-header.ts";
import { MeasuredBoot } from "../../init/storage/encryption/measured-boot.ts";
import { Esp } from "../../init/storage/esp.ts";
import { argumentsSignaturePath } from "../../lib/formats/disk-setup.ts";
import * as policy from "../../lib/pki/boot-policy.ts";
import { generateKeyPair } from "../../lib/pki/identity.ts";
import { recoveryKeyFor } from "../../lib/pki/recovery-key.ts";
import { NodeParameters, TpmMode } from "../../proto/generated/index.ts";
import { LuksFile, PowerCut } from "../harness/luks-file.ts";
import { scratch } from "../harness/machines.ts";
import { SoftwareTpm } from "../harness/software-tpm.ts";

const scope = new Supervisor({ logs: new LogTree() }).root;
const tpm = new SoftwareTpm();
t.teardown(() => tpm.cutPower());
const [signer, owner] = [await ownSigner(), generateKeyPair()];
await mkdir(join(scratch, "esp"));
const esp = new Esp(join(scratch, "esp"));
const tpmMode = TpmMode.TPM_MODE_BEST_EFFORT;
const desired = { node: { id: "n", ownerPublicKey: owner.publicKey }, joinKey: randomBytes(32), tpmMode, local: true };

/** `signedAs` is the kernel whose credentials the boot carries. */
async function powerOn({ kernel = "1", signedAs = kernel, enforced = true, firmware = "keys", added = "" } = {}) {
  await tpm.cutPower();
  await tpm.powerOn(scope);
  const events = [
    [7, enforced ? firmware : "off"],
    [11, ".linux\0"],
    [11, kernel],
  ];
  if (added) events.push([12, Buffer.from(`${added}\0`, "utf16le")]);
  const digests = events.map(([pcr, data]) => `${pcr}:sha256=${createHash("sha256").update(data).digest("hex")}`);
  await tpm.run(scope, ["pcrextend", ...digests]);
  const directory = await mkdtemp(join(scratch, "boot-"));
  const credentials = policy.credentialsFor(signer.key, signer, policy.imagePcrOf(new Map([[".linux", signedAs]])));
  await writeFile(join(directory, "credentials.json"), policy.renderBootCredentials(credentials));
  await writeFile(join(directory, "state"), Uint8Array.of(6, 0, 0, 0, enforced ? 1 : 0));
  return new MeasuredBoot(tpm, esp, directory);
}

async function boot(luks, how) {
  const measured = await powerOn(how);
  const keyring = new Keyring(luks, tpm, await luks.header(), measured);
  const lost = await keyring.unseal(scope);
  return { measured, keyring, lost, opened: await keyring.openLocally(scope) };
}

async function settle({ measured, keyring }) {
  await measured.close(scope);
  while (await keyring.advance(scope, () => desired));
}

async function newDisk(how) {
  const [luks, measured] = [await LuksFile.blank(), await powerOn(how)];
  await settle({ measured, keyring: await Keyring.create(scope, luks, tpm, tpmMode, {}, measured) });
  return luks;
}

const unseal = async (evidence) => unsealBound(scope, tpm, { evidence, volumeId: await luks.volumeId(scope) });
const luks = await newDisk();

await t.test("the key is given once in a boot, and never crosses the bus in the clear", async (t) => {
  const measured = await powerOn();
  const evidence = await measured.evidence(scope);
  const [secret, traffic] = [await unseal(evidence), await tpm.traffic()];
  t.ok(traffic.includes(evidence.credentials.imageSignature), "the log has what is not encrypted");
  t.notOk(traffic.includes(secret));
  await t.rejects(tpm.run(scope, ["unseal", "-c", "0x8100ca13", "-p", `hex:${await luks.volumeId(scope)}`]));
  await measured.close(scope);
  await t.rejects(unseal(evidence));
  const closed = policy.closedImagePcr(evidence.pcrs.image).toString("hex").toUpperCase();
  t.match((await tpm.run(scope, ["pcrread", "sha256:11"])).stdout, closed);
});

await t.test("another signed kernel with signed arguments gets the key", async (t) => {
  const pcr = policy.argumentsPcrOf("nosmt");
  const signature = policy.signPolicy(signer.key, policy.argumentsPolicy(signer.key.certificate, pcr));
  await esp.write(argumentsSignaturePath(pcr), signature);
  t.has(await boot(luks, { kernel: "2", added: "nosmt" }), { opened: true });
});

await t.test("a boot that is not the owner's gets no key, and says why", async (t) => {
  t.match(await boot(luks, { enforced: false }), { opened: false, lost: /Secure Boot is off/ });
  t.match(await boot(luks, { kernel: "other", signedAs: "1" }), { opened: false, lost: /kernel is not signed/ });
  const { measured, ...outcome } = await boot(luks, { added: "rdinit=/bin/sh" });
  t.match(outcome, { opened: false, lost: /command line is not signed/ });
  const evidence = await measured.evidence(scope);
  const pcrs = { ...evidence.pcrs, arguments: policy.EMPTY_PCR };
  const argumentsSignature = evidence.credentials.noArgumentsSignature;
  await t.rejects(unseal({ ...evidence, pcrs, argumentsSignature }), "the TPM itself refuses");
});

await t.test("another volume with this one's record gets no key", async (t) => {
  const other = await LuksFile.blank();
  await other.format(scope, randomBytes(64), { number: 0, key: randomBytes(32) });
  await other.writeRecord(scope, (await luks.header()).record);
  t.match((await boot(other)).lost, /does not give its key/);
});

await t.test(
  "after a change of the firmware's keys, the recovery key opens the disk and it is bound again",
  async (t) => {
    const locked = await boot(luks, { firmware: "changed" });
    t.match(locked, { opened: false, lost: /firmware's Secure Boot keys have changed/ });
    await locked.keyring.openWithRecoveryKey(
      scope,
      await recoveryKeyFor(owner, locked.keyring.slot(RECOVERY).recovery),
    );
    await settle(locked);
    const { opened, keyring } = await boot(luks, { firmware: "changed" });
    t.ok(opened && keyring.isBound);
  },
);

await t.test("an unbound key is bound by the first boot that meets the policy, though the power fails", async (t) => {
  const luks = await newDisk({ added: "unsigned" });
  t.equal((await luks.header()).record.boundFirmwareKeys.length, 0);
  luks.writesLeft = 0;
  t.type(await settle(await boot(luks)).catch((error) => error), PowerCut);
  luks.writesLeft = Number.POSITIVE_INFINITY;
  const next = await boot(luks);
  await settle(next);
  t.ok(next.opened && next.keyring.isBound);
  await t.rejects(tpm.unseal(scope), "the unbound copy is gone");
});

await t.test("a header that names a cipher which encrypts nothing is refused", async (t) => {
  const bytes = await readFile(luks.device);
  for (const copy of [0, 1].map((index) => bytes.subarray(index * METADATA_BYTES, (index + 1) * METADATA_BYTES))) {
    copy.write("cipher_null-ecb", copy.indexOf("aes-xts-plain64", copy.indexOf('"segments":{')));
    createHash("sha256")
      .update(copy.fill(0, 448, 512))
      .digest()
      .copy(copy, 448);
  }
  await writeFile(luks.device, bytes);
  await t.rejects(luks.header(), /another cipher/);
  await t.rejects(luks.volumeId(scope), /another cipher/);
});

await t.test("credentials are vouched for only by their own endorser, and damaged ones are refused", async (t) => {
  const text = policy.renderBootCredentials(policy.credentialsFor(signer.key, signer, policy.EMPTY_PCR));
  const credentials = policy.parseBootCredentials(text);
  t.ok(policy.endorsementIsValid(credentials));
  for (const endorser of [owner.publicKey, new Uint8Array(32), new Uint8Array(3)])
    t.notOk(policy.endorsementIsValid({ ...credentials, endorser }));
  for (const bad of ["", "null", "{}", text.replace("MII", "AAA")])
    t.throws(() => policy.parseBootCredentials(bad), /damaged/);
});

await t.test("settings that were edited into a disk's header are not used", async (t) => {
  const withServer = (server) => ({
    parameters: NodeParameters.create({ hostname: "m1", time: { servers: [server] } }),
  });
  t.ok(checkedParameters(withServer("ntp.example")));
  t.equal(checkedParameters(withServer("ntp.example\nlogdir /tmp")), undefined);
});
