// The two keys by which a TPM attests, each known by its point on P-256.
import { createHash, createPublicKey, type KeyObject } from "node:crypto";

export const POINT_BYTES = 64;
const HALF = POINT_BYTES / 2;

/** The attributes of the attestation key, for `tpm2 createprimary`. `TEMPLATES` has the same as bits. */
export const ATTESTATION_KEY_ATTRIBUTES = "fixedtpm|fixedparent|sensitivedataorigin|userwithauth|noda|restricted|sign";
/** A TPMT_PUBLIC up to its point: ECC, SHA-256, the attributes, no policy, the cipher, the scheme, P-256 and no KDF. */
const TEMPLATES = {
  endorsement: "0023 000b 000300b2 0000 000600800043 0010 0003 0010",
  attestation: "0023 000b 00050472 0000 0010 0018000b 0003 0010",
};

export function sized(bytes: Uint8Array): Buffer {
  const size = Buffer.alloc(2);
  size.writeUInt16BE(bytes.length);
  return Buffer.concat([size, bytes]);
}

/** The verifier builds this itself, so that a key with other attributes has another name, and reads no challenge. */
export function publicAreaOf(kind: keyof typeof TEMPLATES, point: Uint8Array): Buffer {
  const template = Buffer.from(TEMPLATES[kind].replaceAll(" ", ""), "hex");
  return Buffer.concat([template, sized(point.subarray(0, HALF)), sized(point.subarray(HALF))]);
}

/** The point at the end of a TPM2B_PUBLIC. */
export const pointIn = (area: Buffer): Buffer =>
  Buffer.concat([area.subarray(-POINT_BYTES - 2, -HALF - 2), area.subarray(-HALF)]);

/** Undefined unless the bytes are a point of the curve. */
export function keyAt(point: Uint8Array): KeyObject | undefined {
  if (point.length !== POINT_BYTES) return undefined;
  const [x, y] = [0, HALF].map((at) => Buffer.from(point.subarray(at, at + HALF)).toString("base64url"));
  try {
    return createPublicKey({ key: { kty: "EC", crv: "P-256", x, y }, format: "jwk" });
  } catch {
    return undefined;
  }
}

/** The SHA-256 of the endorsement key's SubjectPublicKeyInfo. Empty for bytes that are no key. */
export function tpmFingerprintOf(endorsementKey: Uint8Array): string {
  const info = keyAt(endorsementKey)?.export({ format: "der", type: "spki" });
  return info ? createHash("sha256").update(info).digest("hex") : "";
}
