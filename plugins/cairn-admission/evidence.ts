// Checks what a TPM has quoted. Nothing here has an effect.
import { createHash, verify } from "node:crypto";
import {
  argumentsPolicy,
  type BootCredentials,
  closedImagePcr,
  EMPTY_PCR,
  endorsementIsValid,
  imagePolicy,
  keyAt,
  PCR_BYTES,
  parseBootCredentials,
  policyIsSigned,
  sized,
} from "cairn-os/plugin/attestation";
import type { Attestation } from "cairn-os/plugin/messages";
import { sameBytes } from "cairn-os/plugin/rpc";

const MAX_EVENTS = 64;
const hex = (text: string): Buffer => Buffer.from(text.replaceAll(" ", ""), "hex");
const sha256 = (...parts: Uint8Array[]): Buffer => createHash("sha256").update(Buffer.concat(parts)).digest();

/** A TPMS_ATTEST begins with the mark of what a TPM has made itself, the type of a quote, and the size of a name. */
const QUOTE_START = hex("ff544347 8018 0022");
const NAME_BYTES = 34;
const CLOCK_AND_VERSION_BYTES = 25;
/** One bank, SHA-256, with the registers 7, 11, 12 and 13. */
const SELECTION = hex("00000001 000b 03 803800");

const SEPARATOR = sha256(Buffer.alloc(4));
/** A UEFI_VARIABLE_DATA: the GUID of the global variables, the lengths of the name and the value, and those two. */
export const SECURE_BOOT_ON = sha256(
  hex("61dfe48b ca93 d211 aa0d00e098032b8c 0a00000000000000 0100000000000000"),
  Buffer.from("SecureBoot", "utf16le"),
  hex("01"),
);

function firmwareKeysPcr({ firmwareDigests, authorities }: Attestation): Uint8Array {
  const digests = [...firmwareDigests, SEPARATOR, ...authorities.map((data) => sha256(data))];
  return digests.reduce((pcr, digest) => sha256(pcr, digest), EMPTY_PCR);
}

/** Whether the attestation key has signed a quote that repeats the challenge's secret. */
export function answersChallenge({ keys, quote, quoteSignature }: Attestation, secret: Uint8Array): boolean {
  const key = keys && keyAt(keys.attestationKey);
  const at = QUOTE_START.length + NAME_BYTES;
  return (
    !!key &&
    sameBytes(quote.subarray(0, QUOTE_START.length), QUOTE_START) &&
    sameBytes(quote.subarray(at, at + 2 + secret.length), sized(secret)) &&
    verify("sha256", quote, key, quoteSignature)
  );
}

/** PCR 11 is as the kernel found it while the node is locked, and closed from then on. */
function isQuoted(attestation: Attestation): boolean {
  const { quote, firmwareDigests, authorities, imagePcr, argumentsPcr, extensionsPcr } = attestation;
  if (firmwareDigests.length + authorities.length > MAX_EVENTS) return false;
  if ([imagePcr, argumentsPcr, extensionsPcr, ...firmwareDigests].some(({ length }) => length !== PCR_BYTES))
    return false;
  const quoted = quote.subarray(QUOTE_START.length + NAME_BYTES + 2 + PCR_BYTES + CLOCK_AND_VERSION_BYTES);
  return [imagePcr, closedImagePcr(imagePcr)].some((image) => {
    const digest = sha256(firmwareKeysPcr(attestation), image, argumentsPcr, extensionsPcr);
    return sameBytes(quoted, Buffer.concat([SELECTION, sized(digest)]));
  });
}

function credentialsIn({ bootCredentials }: Attestation): BootCredentials | undefined {
  try {
    return parseBootCredentials(bootCredentials);
  } catch {
    return undefined;
  }
}

/**
 * Why the quoted boot is not trusted, if it is not. Any program can extend a register, so the image's measurement counts
 * only if the firmware started nothing that the image's own certificate had not signed. Only the firmware measures before
 * the first separator.
 */
export function bootFault(attestation: Attestation, trustedKeys: readonly Uint8Array[]): string | undefined {
  const { firmwareDigests, authorities, imagePcr, argumentsPcr, extensionsPcr, argumentsSignature } = attestation;
  if (!isQuoted(attestation) || firmwareDigests.some((digest) => SEPARATOR.equals(digest))) {
    return "its quote does not match the measurements that it names";
  }
  if (!firmwareDigests.some((digest) => SECURE_BOOT_ON.equals(digest)))
    return "its quote shows that Secure Boot is off";
  const credentials = credentialsIn(attestation);
  if (
    !credentials ||
    !endorsementIsValid(credentials) ||
    !trustedKeys.some((key) => sameBytes(key, credentials.endorser))
  ) {
    return "its image is not signed by a key in update.trusted_keys";
  }
  const { certificate, imageSignature } = credentials;
  const isOwn = (data: Uint8Array): boolean => sameBytes(data.subarray(-certificate.length), certificate);
  if (authorities.length === 0 || !authorities.every(isOwn)) {
    return "its firmware has started a program, such as an option ROM, that the image's certificate has not signed";
  }
  if (!policyIsSigned(certificate, imagePolicy(imagePcr), imageSignature))
    return "its kernel is not the one that was signed";
  const isSigned = policyIsSigned(
    certificate,
    argumentsPolicy(certificate, argumentsPcr, extensionsPcr),
    argumentsSignature,
  );
  return isSigned ? undefined : "its kernel's command line is not signed";
}
