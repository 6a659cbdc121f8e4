// cairn-os/plugin/attestation: the keys of a TPM, and the signatures by which a boot is trusted.
export {
  argumentsPolicy,
  type BootCredentials,
  closedImagePcr,
  EMPTY_PCR,
  endorsementIsValid,
  imagePolicy,
  PCR_BYTES,
  parseBootCredentials,
  policyIsSigned,
} from "../../lib/pki/boot-policy.ts";
export { keyAt, publicAreaOf, sized, tpmFingerprintOf } from "../../lib/pki/tpm-keys.ts";
