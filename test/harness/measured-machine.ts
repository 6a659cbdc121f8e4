// A machine that is only a TPM: the test measures each boot into swtpm, as the firmware and systemd's stub would.
import { createHash } from "node:crypto";
import { mkdtemp, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { Prover } from "../../init/membership/attestation/prover.ts";
import { MeasuredBoot } from "../../init/storage/encryption/measured-boot.ts";
import { credentialsFor, imagePcrOf, renderBootCredentials } from "../../lib/pki/boot-policy.ts";
import { scratch } from "./machines.ts";
import type { SoftwareTpm } from "./software-tpm.ts";

const sha256 = (data) => createHash("sha256").update(data).digest();
const words = (...values) => Buffer.from(new Uint32Array(values).buffer);
const SHA256 = Buffer.from([0x0b, 0]);
const TYPE = { separator: 4, configuration: 0x80000001, authority: 0x800000e0 };

function variable(name: string, value: Uint8Array): Buffer {
  const guid = Buffer.from("61dfe48bca93d211aa0d00e098032b8c", "hex");
  return Buffer.concat([guid, words(name.length, 0, value.length, 0), Buffer.from(name, "utf16le"), value]);
}

function logOf(events): Buffer {
  const specification = Buffer.concat([Buffer.alloc(24), words(1), SHA256, Buffer.from([32, 0, 0])]);
  const first = [words(0, 3), Buffer.alloc(20), words(specification.length), specification];
  const entries = events.flatMap(([pcr, type, data]) => [
    words(pcr, type, 1),
    SHA256,
    sha256(data),
    words(data.length),
    data,
  ]);
  return Buffer.concat([...first, ...entries]);
}

/**
 * `signedAs` is the kernel whose credentials the boot carries, and `before` the certificate of a program that ran ahead of
 * it. The node's own code is told that Secure Boot is on whatever was measured, as a dishonest node would have it.
 */
export async function bootMeasured(scope, tpm: SoftwareTpm, signer, how = {}) {
  const { kernel = "1", signedAs = kernel, secureBoot = 1, added = "", before } = how;
  await tpm.cutPower();
  await tpm.powerOn(scope);
  const authorities = [before, signer.key.certificate].filter(Boolean);
  const events = [
    [7, TYPE.configuration, variable("SecureBoot", Uint8Array.of(secureBoot))],
    [7, TYPE.separator, Buffer.alloc(4)],
    ...authorities.map((certificate) => [7, TYPE.authority, variable("db", certificate)]),
    ...[".linux\0", kernel].map((text) => [11, 13, Buffer.from(text)]),
    ...(added ? [[12, 13, Buffer.from(`${added}\0`, "utf16le")]] : []),
  ];
  await tpm.run(scope, [
    "pcrextend",
    ...events.map(([pcr, , data]) => `${pcr}:sha256=${sha256(data).toString("hex")}`),
  ]);
  const directory = await mkdtemp(join(scratch, "boot-"));
  const credentials = credentialsFor(signer.key, signer, imagePcrOf(new Map([[".linux", signedAs]])));
  await writeFile(join(directory, "credentials.json"), renderBootCredentials(credentials));
  await writeFile(join(directory, "state"), Uint8Array.of(6, 0, 0, 0, 1));
  const boot = new MeasuredBoot(tpm, { read: async () => undefined }, directory);
  const prover = new Prover(tpm, boot, async () => logOf(events));
  await prover.identify(scope);
  return { boot, prover };
}
