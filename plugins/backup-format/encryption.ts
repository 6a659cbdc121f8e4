// A backup is an age file for the X25519 form of the owner's Ed25519 key, so a node needs only the public half.
import { ReadableStream as WebStream } from "node:stream/web";
import { ed25519 } from "@noble/curves/ed25519.js";
import { bech32 } from "@scure/base";
import { Decrypter, Encrypter } from "age-encryption";
import type { KeyPair } from "cairn-os/plugin/pki";
import { BadBackupError, type Bytes } from "./bytes.ts";

export const AGE_MAGIC = "age-encryption.org/v1\n";

const toWeb = (bytes: Bytes) => WebStream.from(bytes) as ReadableStream<Uint8Array>;

/** The owner key as the `age` program takes it. */
export function ageIdentity({ seed }: KeyPair): string {
  return bech32.encodeFromBytes("age-secret-key-", ed25519.utils.toMontgomerySecret(seed)).toUpperCase();
}

export function ageRecipient(ownerPublicKey: Uint8Array): string {
  return bech32.encodeFromBytes("age", ed25519.utils.toMontgomery(ownerPublicKey));
}

export async function* encrypt(archive: Bytes, ownerPublicKey: Uint8Array): Bytes {
  const encrypter = new Encrypter();
  encrypter.addRecipient(ageRecipient(ownerPublicKey));
  yield* (await encrypter.encrypt(toWeb(archive))) as unknown as Bytes;
}

export async function* decrypt(backup: Bytes, ...owners: readonly KeyPair[]): Bytes {
  const decrypter = new Decrypter();
  for (const owner of owners) decrypter.addIdentity(ageIdentity(owner));
  let isForeign = false;
  // Identities are tried in order, so this one is asked only if none of the owner's keys fits.
  decrypter.addIdentity({
    unwrapFileKey() {
      isForeign = true;
      return null;
    },
  });
  try {
    yield* (await decrypter.decrypt(toWeb(backup))) as unknown as Bytes;
  } catch (error) {
    if (error instanceof Error && "syscall" in error) throw error;
    throw new BadBackupError(isForeign ? "is encrypted to another owner key" : "is damaged or cut short");
  }
}
