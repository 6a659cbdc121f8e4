// What Secure Boot asks of changes of version. A node that was updated to a signed image puts the signed boot loader and
// the keys on its ESP, from where firmware in setup mode enrols them.
import { mkdir, readFile, rm } from "node:fs/promises";
import { dirname, join } from "node:path";
import { readIfPresent, syncDirectory, writeAtomically } from "../../lib/files/files.ts";
import {
  BOOT_LOADER_PATH,
  ENROLMENT_DIRECTORY,
  SIGNED_ESP_DIRECTORY,
  SIGNED_ESP_FILES,
} from "../../lib/formats/disk-setup.ts";
import { sameBytes } from "../../lib/formats/protobuf.ts";
import { fingerprint } from "../../lib/pki/certificates.ts";
import type { Scope } from "../runtime/scope.ts";
import { until } from "../runtime/value.ts";
import type { MeasuredBoot } from "../storage/encryption/measured-boot.ts";
import type { Esp } from "../storage/esp.ts";
import type { BootSlots } from "./boot-slots.ts";

/** The part of a node that runs a signed image. */
export class SignedSystem {
  readonly #esp: Pick<Esp, "use" | "change">;
  readonly #enforced: boolean;
  readonly #certificate: Buffer;
  readonly #files: string;
  #isLeaving = false;

  /** `files` is the directory that has what the ESP needs. */
  constructor(esp: Pick<Esp, "use" | "change">, enforced: boolean, certificate: Uint8Array, files: string) {
    this.#esp = esp;
    this.#enforced = enforced;
    this.#certificate = Buffer.from(certificate);
    this.#files = files;
  }

  /** Undefined on an image that is not signed. */
  static of(esp: Esp, boot: MeasuredBoot | undefined): SignedSystem | undefined {
    const files = join("/", SIGNED_ESP_DIRECTORY);
    return boot?.credentials && new SignedSystem(esp, boot.enforced, boot.credentials.certificate, files);
  }

  /** Why the firmware would not start a version that has this certificate, or none. */
  whyRefused(version: string, certificate: Uint8Array | undefined): string | undefined {
    if (!this.#enforced || this.#isOwn(certificate)) return undefined;
    const signer = certificate?.length ? `is signed with the certificate ${fingerprint(certificate)}` : "is not signed";
    const remedy = `build it with "cairnctl image build --secure-boot" and the certificate ${fingerprint(this.#certificate)}`;
    return `this node enforces Secure Boot, and version ${version} ${signer}; ${remedy}`;
  }

  /** Takes the keys off the ESP before the machine boots a kernel that it could not start once it had enrolled them. */
  async leaveFor(certificate: Uint8Array | undefined): Promise<void> {
    if (this.#isOwn(certificate)) return;
    this.#isLeaving = true;
    await this.#esp.change((top) => rm(join(top, ENROLMENT_DIRECTORY), { recursive: true, force: true }));
  }

  /** A runnable. It waits until this version has passed its trial, since the other slot may not be signed. */
  async offerKeys(scope: Scope, slots: Pick<BootSlots, "status" | "running">): Promise<void> {
    scope.healthy();
    await until(scope.signal, slots.status, () => slots.running?.kind === "good");
    const lacking = await this.#esp.use("read", (top) => this.#lacking(top));
    if (lacking.length === 0) return scope.done();
    await this.#esp.change(async (top) => {
      if (this.#isLeaving) return;
      for (const [path, content] of lacking) {
        const made = await mkdir(dirname(join(top, path)), { recursive: true });
        if (made) await syncDirectory(dirname(made));
        await writeAtomically(join(top, path), content);
      }
      scope.log.info("the ESP has the signed boot loader and the keys, for firmware in setup mode to enrol");
    });
    scope.done();
  }

  #isOwn(certificate: Uint8Array | undefined): boolean {
    return certificate !== undefined && sameBytes(certificate, this.#certificate);
  }

  /** A boot loader with this certificate is left as it is, because nothing can fall back from a damaged one. */
  async #lacking(top: string): Promise<Array<readonly [string, Buffer]>> {
    const lacking: Array<readonly [string, Buffer]> = [];
    for (const path of SIGNED_ESP_FILES) {
      const [wanted, present] = [await readFile(join(this.#files, path)), await readIfPresent(join(top, path))];
      const isThere = path === BOOT_LOADER_PATH ? present?.includes(this.#certificate) : present?.equals(wanted);
      if (!isThere) lacking.push([path, wanted]);
    }
    return lacking;
  }
}
