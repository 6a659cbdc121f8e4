// A node encrypts with the `age` program. cairnctl decrypts with a library, because its computer may not have that.
import { ReadableStream as WebStream } from "node:stream/web";
import { Decrypter } from "age-encryption";
import type { KeyPair } from "cairn-os/plugin/pki";
import { ageIdentity } from "./age-keys.ts";
import { BadBackupError, type Bytes } from "./bytes.ts";

export const AGE_MAGIC = "age-encryption.org/v1\n";

const toWeb = (bytes: Bytes) => WebStream.from(bytes) as ReadableStream<Uint8Array>;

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
