// A disk's recovery key is an X25519 agreement between the owner key and a key that the node uses once and forgets. So
// the node can make it from the owner's public key alone, and only the owner can ever make it again.
import {
  createHash,
  createPrivateKey,
  createPublicKey,
  diffieHellman,
  generateKeyPairSync,
  hkdfSync,
  type KeyObject,
} from "node:crypto";
import { etc, Point } from "@noble/ed25519";
import type { RecoveryChallenge } from "../proto/generated/index.ts";
import { KEY_BYTES, type KeyPair, rawPublicKey } from "./identity.ts";

// The fixed DER that comes before an X25519 key's raw bytes (RFC 8410).
const PKCS8_PREFIX = Buffer.from("302e020100300506032b656e04220420", "hex");
const SPKI_PREFIX = Buffer.from("302a300506032b656e032100", "hex");
const FIELD = 2n ** 255n - 19n;

/** An Ed25519 public key as an X25519 one: u = (1 + y) / (1 - y), by RFC 7748. */
function toMontgomery(publicKey: Uint8Array): Buffer {
  const { y } = Point.fromBytes(publicKey).toAffine();
  const u = etc.mod((1n + y) * etc.invert(etc.mod(1n - y, FIELD), FIELD), FIELD);
  return Buffer.from(u.toString(16).padStart(2 * KEY_BYTES, "0"), "hex").reverse();
}

/** The node's ID goes in, so that a node which shows another's challenge is not given the other's key. */
function agree(privateKey: KeyObject, peer: Uint8Array, { nodeId, ephemeralPublicKey }: RecoveryChallenge): Buffer {
  const publicKey = createPublicKey({ key: Buffer.concat([SPKI_PREFIX, peer]), format: "der", type: "spki" });
  const shared = diffieHellman({ privateKey, publicKey });
  return Buffer.from(hkdfSync("sha256", shared, ephemeralPublicKey, `cairn recovery key ${nodeId}`, KEY_BYTES));
}

export function newRecoveryKey(
  nodeId: string,
  ownerPublicKey: Uint8Array,
): { key: Buffer; challenge: RecoveryChallenge } {
  const { privateKey, publicKey } = generateKeyPairSync("x25519");
  const challenge = { nodeId, ownerPublicKey, ephemeralPublicKey: rawPublicKey(publicKey) };
  return { key: agree(privateKey, toMontgomery(ownerPublicKey), challenge), challenge };
}

export function recoveryKeyFor(owner: KeyPair, challenge: RecoveryChallenge): Buffer {
  // Ed25519's secret scalar is the first half of the seed's hash (RFC 8032).
  const scalar = createHash("sha512").update(owner.seed).digest().subarray(0, KEY_BYTES);
  const privateKey = createPrivateKey({ key: Buffer.concat([PKCS8_PREFIX, scalar]), format: "der", type: "pkcs8" });
  return agree(privateKey, challenge.ephemeralPublicKey, challenge);
}

/** A key slot's passphrase is its key in hex, so that the owner can type it to cryptsetup. */
export function passphraseOf(key: Uint8Array): string {
  return Buffer.from(key).toString("hex");
}
