// A pairing code is a secret that a machine shows on its console. Each side proves to the other that it knows the code,
// for just the two keys of their TLS connection, so whoever stands between them can use neither proof.
import { createHmac, randomInt, type X509Certificate } from "node:crypto";

/** Crockford's base 32, which has no letters that are taken for digits. */
const ALPHABET = "0123456789ABCDEFGHJKMNPQRSTVWXYZ";
/** 80 bits. A false machine gets a proof to try codes against at its leisure, so a short one would not do. */
const LENGTH = 16;

export const MAINTENANCE_UNIT = "cairn:maintenance";

export const isInMaintenance = (certificate: X509Certificate): boolean =>
  certificate.toLegacyObject().subject.O === MAINTENANCE_UNIT;

export const newPairingCode = (): string =>
  Array.from({ length: LENGTH }, () => ALPHABET[randomInt(ALPHABET.length)]).join("");

export const formatPairingCode = (code: string): string => code.replace(/(.{4})(?=.)/g, "$1-");

/** Takes a code as someone has typed it off a screen. Undefined if it cannot be one. */
export function parsePairingCode(text: string): string | undefined {
  const code = text.toUpperCase().replace(/[\s-]/g, "").replaceAll("O", "0").replace(/[IL]/g, "1");
  return code.length === LENGTH && [...code].every((symbol) => ALPHABET.includes(symbol)) ? code : undefined;
}

export function pairingProof(
  code: string,
  by: "client" | "machine",
  machineKey: Uint8Array,
  clientKey: Uint8Array,
): Buffer {
  return createHmac("sha256", code).update(`cairn pairing ${by}`).update(machineKey).update(clientKey).digest();
}
