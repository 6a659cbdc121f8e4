// Signs for Secure Boot, with sbsign and efitools. lib/pki/boot-policy.ts signs what the TPM checks.
import { mkdir, mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { ENROLMENT_FILES } from "../lib/formats/disk-setup.ts";
import type { Endorsement, SecureBootKey } from "../lib/pki/boot-policy.ts";
import { toPem } from "../lib/pki/certificates.ts";
import { run } from "./programs.ts";

/** The firmware keeps this beside each certificate, to say who added it. */
const OWNER_GUID = "ca12b007-5ec0-4b07-9a11-636169726e00";
/** The firmware takes only changes that are dated later than what it has, so any of the owner's will be. */
const ENROLMENT_DATE = "2020-01-01 00:00:00";

/** All that signs an image. */
export interface Signer extends Endorsement {
  readonly key: SecureBootKey;
}

/** A new key and its self-signed certificate, in PEM. Firmware ignores a certificate's dates. */
export async function newSecureBootKey(): Promise<{ privateKey: string; certificate: string }> {
  const request = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-sha256", "-days", "36500"];
  const both = await run("openssl", [...request, "-subj", "/CN=Cairn Secure Boot", "-keyout", "-"]);
  const [privateKey = "", certificate = ""] = both.split(/(?=-----BEGIN CERTIFICATE)/);
  return { privateKey, certificate };
}

/** The programs take a key only as a file. It is in a private directory, and never in the image cache. */
async function withKeyFiles(
  { privateKey, certificate }: SecureBootKey,
  work: (files: { key: string; certificate: string; directory: string }) => Promise<unknown>,
): Promise<void> {
  const directory = await mkdtemp(join(tmpdir(), "cairn-signing-"));
  const files = { key: join(directory, "key.pem"), certificate: join(directory, "certificate.pem"), directory };
  try {
    await writeFile(files.key, privateKey.export({ format: "pem", type: "pkcs8" }), { mode: 0o600 });
    await writeFile(files.certificate, toPem(certificate));
    await work(files);
  } finally {
    await rm(directory, { recursive: true });
  }
}

/** Writes a signed copy of an EFI program. */
export function signProgram(key: SecureBootKey, program: string, output: string): Promise<void> {
  return withKeyFiles(key, (files) =>
    run("sbsign", ["--key", files.key, "--cert", files.certificate, "--output", output, program]),
  );
}

/** Writes the files from which systemd-boot enrols the certificate as PK, KEK and db. */
export async function writeEnrolment(key: SecureBootKey, into: string): Promise<void> {
  await mkdir(into, { recursive: true });
  await withKeyFiles(key, async (files) => {
    const list = join(files.directory, "list");
    await run("cert-to-efi-sig-list", ["-g", OWNER_GUID, files.certificate, list]);
    const signing = ["-t", ENROLMENT_DATE, "-k", files.key, "-c", files.certificate];
    for (const name of ENROLMENT_FILES)
      await run("sign-efi-sig-list", [...signing, name.replace(".auth", ""), list, join(into, name)]);
  });
}
