import { readFileSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { argumentsSignaturePath } from "../../../lib/formats/disk-setup.ts";
import {
  argumentsPolicy,
  type BootCredentials,
  CLOSING_DIGEST,
  imagePolicy,
  PCR,
  PCR_BYTES,
  parseBootCredentials,
  policyIsSigned,
} from "../../../lib/pki/boot-policy.ts";
import { fingerprint } from "../../../lib/pki/certificates.ts";
import { hasCode, messageOf } from "../../../lib/text/errors.ts";
import type { SecureBootStatus } from "../../../proto/generated/index.ts";
import { Mutex } from "../../runtime/mutex.ts";
import type { Scope } from "../../runtime/scope.ts";
import type { Esp } from "../esp.ts";
import { withScratch } from "./scratch.ts";
import type { Tpm } from "./tpm.ts";

/** image/initramfs.sh leaves the kernel's credentials here, and a copy of the firmware's variable SecureBoot. */
const HANDED_OVER = "/run/secure-boot";
/** A variable's value comes after its attributes. */
const VALUE_AT = 4;
const MAX_SIGNATURE_BYTES = 256;

/** What a signed image can show of this boot. */
export interface BootEvidence {
  readonly credentials: BootCredentials;
  readonly enforced: boolean;
  /** The registers as the kernel found them, and so `image` before `close`. */
  readonly pcrs: Readonly<Record<keyof typeof PCR, Uint8Array>>;
  /** Undefined if no signature fits what was added to the kernel's command line. */
  readonly argumentsSignature: Uint8Array | undefined;
}

function readIfHandedOver(path: string): Buffer | undefined {
  try {
    return readFileSync(path);
  } catch (error) {
    if (hasCode(error, "ENOENT")) return undefined;
    throw error;
  }
}

/** How this boot was verified by the firmware, and measured into the TPM. */
export class MeasuredBoot {
  /** Whether the firmware starts only signed programs. */
  readonly enforced: boolean;
  /** Undefined on an image that is not signed. */
  readonly credentials: BootCredentials | undefined;
  readonly #tpm: Tpm;
  readonly #esp: Pick<Esp, "read">;
  readonly #mutex = new Mutex();
  #evidence: BootEvidence | undefined;
  #isClosed = false;

  constructor(tpm: Tpm, esp: Pick<Esp, "read">, directory = HANDED_OVER) {
    this.#tpm = tpm;
    this.#esp = esp;
    this.enforced = readIfHandedOver(join(directory, "state"))?.[VALUE_AT] === 1;
    const text = readIfHandedOver(join(directory, "credentials.json"))?.toString();
    this.credentials = text === undefined ? undefined : parseBootCredentials(text);
  }

  /** Undefined on an image that is not signed, and without a TPM that has SHA-256 registers. */
  evidence(scope: Scope): Promise<BootEvidence | undefined> {
    return this.#mutex.run(async () => {
      if (!this.#isClosed) this.#evidence ??= await this.#gather(scope);
      return this.#evidence;
    });
  }

  /** Why this boot does not meet the policy of a bound key, if it does not. It is complete once `evidence` was read. */
  get obstacle(): string | undefined {
    if (!this.enforced) return "Secure Boot is off";
    if (!this.credentials) return "the kernel is not signed";
    if (!this.#evidence) return "no TPM has measured this boot with SHA-256";
    const { credentials, pcrs, argumentsSignature } = this.#evidence;
    if (!policyIsSigned(credentials.certificate, imagePolicy(pcrs.image), credentials.imageSignature))
      return "the kernel is not signed as the TPM measured it";
    return argumentsSignature ? undefined : "the kernel's command line is not signed";
  }

  status(keyBound: boolean): SecureBootStatus {
    const { enforced, credentials, obstacle = "" } = this;
    const certificateFingerprint = credentials ? fingerprint(credentials.certificate) : "";
    return { enforced, signed: credentials !== undefined, keyBound, certificateFingerprint, obstacle };
  }

  /**
   * Keeps the TPM from giving a bound key to anything that runs later in this boot. That may be a thief's own cluster on
   * the owner's image, so under Secure Boot a failure is thrown, and the boot must not go on. A second call does nothing.
   */
  async close(scope: Scope): Promise<void> {
    if (this.#isClosed || !this.credentials || !this.#tpm.isPresent()) return;
    const warn = (error: unknown): void => scope.log.warn(messageOf(error));
    await this.evidence(scope).catch(warn);
    this.#isClosed = true;
    const digest = Buffer.from(CLOSING_DIGEST).toString("hex");
    await this.#tpm.run(scope, ["pcrextend", `${PCR.image}:sha256=${digest}`]).catch((error: unknown) => {
      if (!this.enforced) return warn(error);
      throw new Error(`the TPM fails (${messageOf(error)}). Repair it, or turn it off in the firmware`);
    });
  }

  async #gather(scope: Scope): Promise<BootEvidence | undefined> {
    const { credentials, enforced } = this;
    const pcrs = credentials && this.#tpm.isPresent() && (await this.#readPcrs(scope));
    if (!pcrs) return undefined;
    const approval = argumentsPolicy(credentials.certificate, pcrs.arguments, pcrs.extensions);
    const ifFitting = (signature: Uint8Array | undefined): Uint8Array | undefined =>
      signature && policyIsSigned(credentials.certificate, approval, signature) ? signature : undefined;
    const argumentsSignature =
      ifFitting(credentials.noArgumentsSignature) ??
      ifFitting(await this.#esp.read(argumentsSignaturePath(pcrs.arguments), MAX_SIGNATURE_BYTES));
    return { credentials, enforced, pcrs, argumentsSignature };
  }

  #readPcrs(scope: Scope): Promise<BootEvidence["pcrs"] | undefined> {
    return withScratch(async (directory) => {
      const [file, registers] = [join(directory, "pcrs"), Object.values(PCR)];
      await this.#tpm.run(scope, ["pcrread", `sha256:${registers.join(",")}`, `--output=${file}`]);
      const values = await readFile(file);
      if (values.length !== registers.length * PCR_BYTES) return undefined;
      const at = (index: number): Buffer => values.subarray(index * PCR_BYTES, (index + 1) * PCR_BYTES);
      return { firmwareKeys: at(0), image: at(1), arguments: at(2), extensions: at(3) };
    });
  }
}
