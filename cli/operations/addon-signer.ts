import { fingerprint } from "../../lib/pki/certificates.ts";
import { progress } from "../output/terminal.ts";

export interface AddonSigner {
  readonly certificateFingerprint: string;
  /** Makes an addon that adds the text to the kernel's command line, signed for the firmware and for the TPM. */
  sign(text: string): Promise<{ text: string; program: Uint8Array; policySignature: Uint8Array }>;
}

/** Undefined if this user has no Secure Boot key. The image builder is slow to load, and so is loaded only here. */
export async function addonSigner(): Promise<AddonSigner | undefined> {
  const key = await (await import("../contexts/secure-boot-key.ts")).findSecureBootKey();
  if (!key) return undefined;
  const { buildAddon } = await import("../../image/unified-kernel.ts");
  const debian = await (await import("../../image/build.ts")).unpackedDebian({ onProgress: progress });
  return {
    certificateFingerprint: fingerprint(key.certificate),
    sign: async (text) => ({ text, ...(await buildAddon(debian, key, text)) }),
  };
}
