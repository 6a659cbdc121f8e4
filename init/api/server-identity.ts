import { nodeProfile, selfSign } from "../../lib/pki/authority.ts";
import { type Credentials, fromPem, toPem } from "../../lib/pki/certificates.ts";
import type { KeyPair } from "../../lib/pki/identity.ts";
import type { NodeParameters } from "../../proto/generated/index.ts";
import type { Esp } from "../storage/esp.ts";
import type { ServerIdentity } from "./connections/listener.ts";

/** The CA is kept on the ESP, so that a node which cannot open its data partition still knows whom to answer. */
export const ESP_CA_PATH = "cairn/ca.crt";
const MAX_CA_BYTES = 16 * 1024;

export function enrolledIdentity({ keys, certificate, caCertificate, otherCas }: Credentials): ServerIdentity {
  return { keys, chain: [certificate, caCertificate], trustedCa: caCertificate, otherCas, trustedOwnerKey: undefined };
}

/**
 * The identity of a node that has no certificate, or cannot read it. The node trusts the CA that it once belonged to in
 * preference to the one in its parameters.
 */
export async function provisionalIdentity(
  keys: KeyPair,
  parameters: NodeParameters | null | undefined,
  formerCa?: Uint8Array,
): Promise<ServerIdentity> {
  const trustedCa = formerCa ?? (parameters?.register ? fromPem(parameters.register.caCertificate) : undefined);
  const trustedOwnerKey = trustedCa ? undefined : parameters?.bootstrap?.ownerPublicKey;
  return { keys, chain: [await selfSign(keys, nodeProfile(keys.publicKey))], trustedCa, trustedOwnerKey };
}

export async function recallCa(esp: Esp): Promise<Uint8Array | undefined> {
  const pem = await esp.read(ESP_CA_PATH, MAX_CA_BYTES);
  return pem && fromPem(pem.toString());
}

export async function rememberCa(esp: Esp, caCertificate: Uint8Array): Promise<void> {
  const stored = await recallCa(esp).catch(() => undefined);
  if (!stored || Buffer.compare(stored, caCertificate) !== 0) await esp.write(ESP_CA_PATH, toPem(caCertificate));
}
