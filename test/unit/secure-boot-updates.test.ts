// Changes of version and of kernel arguments on a signed image, over a directory as its ESP.
import { mkdir, mkdtemp, readdir, readFile, writeFile } from "node:fs/promises";
import { dirname, join, relative } from "node:path";
import t from "tap";
import { findSecureBootKey, ownSigner, secureBootKeyPath } from "../../cli/contexts/secure-boot-key.ts";
import { newSecureBootKey } from "../../image/signing.ts";
import { Value } from "../../init/runtime/value.ts";
import { Esp } from "../../init/storage/esp.ts";
import { SignedSystem } from "../../init/update/secure-boot.ts";
import { BOOT_LOADER_PATH, LOADER_CONFIGURATION, SIGNED_ESP_FILES } from "../../lib/formats/disk-setup.ts";
import { fromPem } from "../../lib/pki/certificates.ts";
import { ADDON } from "../../plugins/cairn-machine/boot-files.ts";
import { beginSignedTrial, signaturePathOf, storeSigned } from "../../plugins/cairn-machine/signed-arguments.ts";
import { scratch } from "../harness/machines.ts";

const [{ key }, other] = await Promise.all([ownSigner(), newSecureBootKey()]);
const quiet = () => {};
const scope = { signal: new AbortController().signal, log: { info: quiet }, healthy: quiet, done: quiet };

async function directoryWith(files) {
  const top = await mkdtemp(join(scratch, "files-"));
  for (const [path, content] of Object.entries(files)) {
    await mkdir(dirname(join(top, path)), { recursive: true });
    await writeFile(join(top, path), content);
  }
  return top;
}

async function filesIn(top) {
  const paths = (await readdir(top, { recursive: true, withFileTypes: true }))
    .filter((entry) => entry.isFile())
    .map(({ parentPath, name }) => join(parentPath, name));
  return Object.fromEntries(
    await Promise.all(paths.map(async (path) => [relative(top, path), await readFile(path, "utf8")])),
  );
}

await t.test(
  "keys are offered once the version is good, and withdrawn before a kernel of another signer",
  async (t) => {
    const signed = Object.fromEntries(SIGNED_ESP_FILES.map((path) => [path, "signed"]));
    const top = await directoryWith({ [BOOT_LOADER_PATH]: "unsigned" });
    const esp = new Esp(top);
    const system = new SignedSystem(esp, false, key.certificate, await directoryWith(signed));
    const slots = { status: new Value(0), running: { kind: "tried" } };
    const offering = system.offerKeys(scope, slots);
    t.same(await esp.use("read", filesIn), { [BOOT_LOADER_PATH]: "unsigned" });
    slots.running.kind = "good";
    slots.status.set(1);
    await offering;
    await system.leaveFor(key.certificate);
    t.same(await filesIn(top), signed);
    await system.leaveFor(undefined);
    await system.offerKeys(scope, slots);
    t.same(Object.keys(await filesIn(top)).sort(), [BOOT_LOADER_PATH, LOADER_CONFIGURATION.path]);
  },
);

await t.test(
  "only a node that enforces Secure Boot refuses a version that its certificate has not signed",
  async (t) => {
    const [enforcing, lenient] = [true, false].map((on) => new SignedSystem(new Esp(""), on, key.certificate, ""));
    t.equal(enforcing.whyRefused("2", key.certificate), undefined);
    t.match(enforcing.whyRefused("2", new Uint8Array()), "version 2 is not signed");
    t.match(enforcing.whyRefused("2", fromPem(other.certificate)), "version 2 is signed with the certificate");
    t.equal(lenient.whyRefused("2", undefined), undefined);
  },
);

await t.test("each kernel of a trial finds one addon, and the end of the trial leaves only what is kept", async (t) => {
  const addon = (text) => ({ text, program: text, policySignature: `signature of ${text}` });
  const top = await directoryWith({ "EFI/Linux/cairn-1-a-1.efi": "kernel" });
  await storeSigned(top, addon("old"));
  await beginSignedTrial(top, "/EFI/Linux/cairn-1-a-1.efi", addon("tried"));
  const during = await filesIn(top);
  t.same(Object.fromEntries(Object.entries(during).filter(([path]) => path.endsWith(".addon.efi"))), {
    "EFI/Linux/cairn-1-a-1.efi.extra.d/cairn-arguments.addon.efi": "old",
    "EFI/cairn-trial/kernel.efi.extra.d/cairn-arguments.addon.efi": "tried",
  });
  t.has(during, { [signaturePathOf("old")]: "signature of old", [signaturePathOf("tried")]: "signature of tried" });
  await storeSigned(top, addon("new"));
  t.same(await filesIn(top), {
    "EFI/Linux/cairn-1-a-1.efi": "kernel",
    [ADDON]: "new",
    [signaturePathOf("new")]: "signature of new",
  });
});

await t.test("a key file whose halves do not belong together is refused", async (t) => {
  const fields = JSON.parse(await readFile(secureBootKeyPath(), "utf8"));
  for (const [privateKey, cause] of [
    [other.privateKey, /privateKey: it does not match/],
    ["junk", /privateKey: it is not a private key/],
  ]) {
    await writeFile(secureBootKeyPath(), JSON.stringify({ ...fields, privateKey }));
    await t.rejects(findSecureBootKey(), cause);
  }
});
