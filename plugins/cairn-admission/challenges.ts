// A challenge's secret is encrypted to a TPM's endorsement key, and that TPM gives it out only if it also holds the
// attestation key. A quote that repeats the secret is therefore fresh, and from that TPM.
import { createHash, createHmac, randomBytes } from "node:crypto";
import { mkdtemp, readFile, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { execute, Mutex, type Scope } from "cairn-os/plugin";
import { publicAreaOf, sized } from "cairn-os/plugin/attestation";
import type { Challenge, TpmKeys } from "cairn-os/plugin/messages";

export const CHALLENGE_MS = 120_000;
/** An ID is the time of the challenge, a random part, and a tag by which its maker knows it. */
const ID = { tag: 16, bytes: 32 };
const SHA256 = "000b";

/** Nothing is kept of a challenge until it has been answered, so asking for many costs no memory. */
export class Challenges {
  readonly #key = randomBytes(32);
  readonly #making = new Mutex();
  /** The IDs that have been answered, in that order, with the times at which they were. */
  readonly #used = new Map<string, number>();

  newId(now = performance.now()): Buffer {
    const untagged = randomBytes(ID.tag);
    untagged.writeDoubleBE(now);
    return Buffer.concat([untagged, this.#digest(untagged).subarray(ID.tag)]);
  }

  async make(scope: Scope, keys: TpmKeys, provenKey: Uint8Array): Promise<Challenge> {
    const id = this.newId();
    const secret = this.secretOf(id, keys, provenKey);
    return { id, credential: await this.#making.run(() => encryptFor(scope, keys, secret)) };
  }

  secretOf(id: Uint8Array, { endorsementKey, attestationKey }: TpmKeys, provenKey: Uint8Array): Buffer {
    return this.#digest(id, endorsementKey, attestationKey, provenKey);
  }

  /** False for a challenge that is too old, has been answered, or is another leader's. */
  isOpen(given: Uint8Array, now = performance.now()): boolean {
    const id = Buffer.from(given);
    const isOwn =
      id.length === ID.bytes && this.#digest(id.subarray(0, ID.tag)).subarray(ID.tag).equals(id.subarray(ID.tag));
    return isOwn && now - id.readDoubleBE() <= CHALLENGE_MS && !this.#used.has(id.toString("hex"));
  }

  close(id: Uint8Array, now = performance.now()): void {
    for (const [old, at] of this.#used) {
      if (now - at <= CHALLENGE_MS) break;
      this.#used.delete(old);
    }
    this.#used.set(Buffer.from(id).toString("hex"), now);
  }

  #digest(...parts: Uint8Array[]): Buffer {
    return parts.reduce((hmac, part) => hmac.update(sized(part)), createHmac("sha256", this.#key)).digest();
  }
}

async function encryptFor(scope: Scope, keys: TpmKeys, secret: Buffer): Promise<Buffer> {
  const name = SHA256 + createHash("sha256").update(publicAreaOf("attestation", keys.attestationKey)).digest("hex");
  const directory = await mkdtemp(join(tmpdir(), "challenge-"));
  const [key, credential] = [join(directory, "key"), join(directory, "credential")];
  try {
    await writeFile(key, sized(publicAreaOf("endorsement", keys.endorsementKey)));
    const files = [`--public=${key}`, "--secret=-", `--credential-blob=${credential}`];
    await execute(scope, "tpm2", ["makecredential", "--tcti=none", `--name=${name}`, ...files], { input: secret });
    return await readFile(credential);
  } finally {
    await rm(directory, { recursive: true });
  }
}
