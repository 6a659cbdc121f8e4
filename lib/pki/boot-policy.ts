// The TPM policy that a disk's key is bound to under Secure Boot, and the signatures that meet it. Nothing here has an
// effect. The policy has five steps, and a sixth that names the volume:
//
//   PCR 11 (the kernel image) -> signed as "image" -> PCRs 12 and 13 (further arguments) -> signed as "arguments" -> PCR 7
//
// A signed step replaces the digest before it, so a signature of arguments holds for every signed kernel.
import { createHash, createPublicKey, type KeyObject, sign, verify, X509Certificate } from "node:crypto";
import { sectionsOf } from "../formats/efi-program.ts";
import { isSoundPublicKey, type KeyPair, publicKeyInfo } from "./identity.ts";

/** What the firmware and systemd's stub measure into each register of the SHA-256 bank. */
export const PCR = { firmwareKeys: 7, image: 11, arguments: 12, extensions: 13 } as const;
export const PCR_BYTES = 32;
export const EMPTY_PCR: Uint8Array = new Uint8Array(PCR_BYTES);
/** The section of a signed kernel image that holds its credentials. It is the only one that is not measured. */
export const CREDENTIALS_SECTION = ".pcrsig";

const FORMAT = 1;
const RSA_BITS = 2048;
const COMMAND = { policyPcr: "0000017f", policyAuthorize: "0000016a", policyAuthValue: "0000016b" };
const SHA256 = "000b";
/** RSA, named by SHA-256, usable for signing; no policy, cipher or scheme; 2048 bits, the usual exponent, 256 bytes. */
const PUBLIC_AREA = `0001${SHA256}000400400000001000100800000000000100`;
/** In the order in which systemd's stub measures them. */
const MEASURED_SECTIONS = [".linux", ".osrel", ".cmdline", ".initrd", ".ucode", ".splash", ".dtb", ".uname", ".sbat"];

/** The owner's key, which the firmware and the TPM's policy both trust. The certificate is in DER. */
export interface SecureBootKey {
  readonly privateKey: KeyObject;
  readonly certificate: Uint8Array;
}

/** What a signed kernel image carries. */
export interface BootCredentials {
  /** The Secure Boot certificate, in DER. */
  readonly certificate: Uint8Array;
  readonly imageSignature: Uint8Array;
  readonly noArgumentsSignature: Uint8Array;
  /** The public key that signs the image's update bundles, and its signature of the certificate. */
  readonly endorser: Uint8Array;
  readonly endorsement: Uint8Array;
}

const hex = (text: string): Buffer => Buffer.from(text, "hex");
const sha256 = (...parts: (Uint8Array | string)[]): Buffer =>
  parts.reduce((hash, part) => hash.update(part), createHash("sha256")).digest();
const extended = (pcr: Uint8Array, data: Uint8Array | string): Buffer => sha256(pcr, sha256(data));

/** What init extends PCR 11 with once its storage is open. No signature fits PCR 11 after that. */
export const CLOSING_DIGEST: Uint8Array = sha256("cairn: the storage is open");
export const closedImagePcr = (imagePcr: Uint8Array): Buffer => sha256(imagePcr, CLOSING_DIGEST);

/** PCR 11 after systemd's stub has started a kernel image with these sections. */
export function imagePcrOf(sections: ReadonlyMap<string, Uint8Array>): Uint8Array {
  return MEASURED_SECTIONS.reduce((pcr, name) => {
    const content = sections.get(name);
    return content?.length ? extended(extended(pcr, `${name}\0`), content) : pcr;
  }, EMPTY_PCR);
}

/** PCR 12 after the stub has added an addon's text to the command line. */
export const argumentsPcrOf = (text: string): Buffer => extended(EMPTY_PCR, Buffer.from(`${text}\0`, "utf16le"));

/** Throws unless the certificate has a key that every firmware and TPM can use. */
export function policyKeyOf(certificate: Uint8Array): KeyObject {
  const { publicKey } = new X509Certificate(certificate);
  const { modulusLength, publicExponent } = publicKey.asymmetricKeyDetails ?? {};
  if (publicKey.asymmetricKeyType === "rsa" && modulusLength === RSA_BITS && publicExponent === 65537n)
    return publicKey;
  throw new Error(`its key is not RSA with ${RSA_BITS} bits`);
}

/** The certificate's key as a TPMT_PUBLIC. It is spelt out because releases of tpm2-tools fill it in differently. */
export function publicAreaOf(certificate: Uint8Array): Buffer {
  const { n = "" } = policyKeyOf(certificate).export({ format: "jwk" });
  return Buffer.concat([hex(PUBLIC_AREA), Buffer.from(n, "base64url")]);
}

export const tpmNameOf = (certificate: Uint8Array): Buffer =>
  Buffer.concat([hex(SHA256), sha256(publicAreaOf(certificate))]);

/** The values are by register, and so in ascending order. */
function afterPcrs(policy: Uint8Array, values: Readonly<Record<number, Uint8Array>>): Buffer {
  const mask = Buffer.alloc(3);
  mask.writeUIntLE(
    Object.keys(values).reduce((bits, index) => bits | (1 << Number(index)), 0),
    0,
    mask.length,
  );
  return sha256(policy, hex(`${COMMAND.policyPcr}00000001${SHA256}03`), mask, sha256(...Object.values(values)));
}

export type SignedStep = "image" | "arguments";

const afterSignature = (certificate: Uint8Array, step: SignedStep): Buffer =>
  sha256(sha256(EMPTY_PCR, hex(COMMAND.policyAuthorize), tpmNameOf(certificate)), step);

/** A policy's digest up to one of its signed steps. */
export interface Approval {
  readonly step: SignedStep;
  readonly digest: Uint8Array;
}

/** `imagePcr` is PCR 11 before init has closed it. */
export function imagePolicy(imagePcr: Uint8Array): Approval {
  return { step: "image", digest: afterPcrs(EMPTY_PCR, { [PCR.image]: imagePcr }) };
}

export function argumentsPolicy(
  certificate: Uint8Array,
  argumentsPcr: Uint8Array,
  extensionsPcr = EMPTY_PCR,
): Approval {
  const values = { [PCR.arguments]: argumentsPcr, [PCR.extensions]: extensionsPcr };
  return { step: "arguments", digest: afterPcrs(afterSignature(certificate, "image"), values) };
}

/** The digest of the whole policy, which the sealed object holds. */
export function sealingPolicy(certificate: Uint8Array, firmwareKeysPcr: Uint8Array): Buffer {
  const boot = afterPcrs(afterSignature(certificate, "arguments"), { [PCR.firmwareKeys]: firmwareKeysPcr });
  return sha256(boot, hex(COMMAND.policyAuthValue));
}

export const signedMessageOf = ({ digest, step }: Approval): Buffer => Buffer.concat([digest, Buffer.from(step)]);

export const signPolicy = ({ privateKey }: SecureBootKey, approval: Approval): Buffer =>
  sign("sha256", signedMessageOf(approval), privateKey);

export const policyIsSigned = (certificate: Uint8Array, approval: Approval, signature: Uint8Array): boolean =>
  verify("sha256", signedMessageOf(approval), policyKeyOf(certificate), signature);

const endorsedMessage = (certificate: Uint8Array): Buffer =>
  Buffer.concat([Buffer.from("cairn secure boot certificate\0"), certificate]);

export type Endorsement = Pick<BootCredentials, "endorser" | "endorsement">;

export function endorse(certificate: Uint8Array, { publicKey, privateKey }: KeyPair): Endorsement {
  return { endorser: publicKey, endorsement: sign(null, endorsedMessage(certificate), privateKey) };
}

/** Whether the endorser vouches for the certificate. The caller decides whether it trusts the endorser. */
export function endorsementIsValid({ certificate, endorser, endorsement }: BootCredentials): boolean {
  if (!isSoundPublicKey(endorser)) return false;
  const key = createPublicKey({ key: publicKeyInfo(endorser), format: "der", type: "spki" });
  return verify(null, endorsedMessage(certificate), key, endorsement);
}

export function credentialsFor(key: SecureBootKey, endorsed: Endorsement, imagePcr: Uint8Array): BootCredentials {
  return {
    certificate: key.certificate,
    imageSignature: signPolicy(key, imagePolicy(imagePcr)),
    noArgumentsSignature: signPolicy(key, argumentsPolicy(key.certificate, EMPTY_PCR)),
    endorser: endorsed.endorser,
    endorsement: endorsed.endorsement,
  };
}

export function renderBootCredentials(credentials: BootCredentials): string {
  const fields = Object.entries(credentials).map(([name, bytes]) => [name, Buffer.from(bytes).toString("base64")]);
  return JSON.stringify({ format: FORMAT, ...Object.fromEntries(fields) });
}

/** Checks their form and the certificate's key, and no signature. */
export function parseBootCredentials(text: string): BootCredentials {
  try {
    const fields: Record<string, unknown> = JSON.parse(text);
    const bytes = (name: keyof BootCredentials): Buffer => {
      const value = fields[name];
      if (fields.format !== FORMAT || typeof value !== "string") throw new Error(`${name} is missing`);
      return Buffer.from(value, "base64");
    };
    policyKeyOf(bytes("certificate"));
    return {
      certificate: bytes("certificate"),
      imageSignature: bytes("imageSignature"),
      noArgumentsSignature: bytes("noArgumentsSignature"),
      endorser: bytes("endorser"),
      endorsement: bytes("endorsement"),
    };
  } catch (cause) {
    throw new Error(`the kernel's Secure Boot credentials are damaged, or not in format ${FORMAT}`, { cause });
  }
}

/** Undefined for a kernel image that is not signed. */
export function credentialsInKernel(kernel: Buffer): BootCredentials | undefined {
  const section = sectionsOf(kernel).get(CREDENTIALS_SECTION);
  return section && parseBootCredentials(section.toString());
}
