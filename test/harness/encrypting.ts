// Encrypts a made-up backup, as a node of the first release does.
import { ReadableStream } from "node:stream/web";
import { Encrypter } from "age-encryption";
import { ageRecipient } from "../../plugins/backup-format/age-keys.ts";

export async function* encrypt(archive: AsyncIterable<Uint8Array>, ownerPublicKey: Uint8Array) {
  const encrypter = new Encrypter();
  encrypter.addRecipient(ageRecipient(ownerPublicKey));
  yield* await encrypter.encrypt(ReadableStream.from(archive));
}
