// CAs that an operator gives for other people's servers.
import { X509Certificate } from "node:crypto";

export const TRUSTED_CAS = { maxItems: 16, maxLength: 16 * 1024 } as const;

/** The certificates in a text, each as clean PEM. Throws if one is unreadable. */
export function certificatesIn(text: string): string[] {
  const blocks = text.match(/-----BEGIN CERTIFICATE-----[^-]*-----END CERTIFICATE-----/g) ?? [];
  return blocks.map((block) => new X509Certificate(block).toString());
}

export function caFault(text: string): string | undefined {
  if (text.includes("PRIVATE KEY")) return "holds a private key; give the certificate alone";
  try {
    return text === "" || certificatesIn(text).length > 0 ? undefined : "holds no certificate in PEM";
  } catch {
    return "holds a certificate that cannot be read";
  }
}
