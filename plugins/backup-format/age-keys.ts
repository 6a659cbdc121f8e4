// A backup is an age file for the X25519 form of the owner's Ed25519 key, so a node needs only the public half.
import { ed25519 } from "@noble/curves/ed25519.js";
import { bech32 } from "@scure/base";
import type { KeyPair } from "cairn-os/plugin/pki";

/** The owner key as the `age` program takes it. */
export function ageIdentity({ seed }: KeyPair): string {
  return bech32.encodeFromBytes("age-secret-key-", ed25519.utils.toMontgomerySecret(seed)).toUpperCase();
}

export function ageRecipient(ownerPublicKey: Uint8Array): string {
  return bech32.encodeFromBytes("age", ed25519.utils.toMontgomery(ownerPublicKey));
}
