import { createPrivateKey, type KeyObject } from "node:crypto";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { newSecureBootKey, type Signer } from "../../image/signing.ts";
import { configDirectory } from "../../lib/files/user-directories.ts";
import { endorse, policyKeyOf, type SecureBootKey } from "../../lib/pki/boot-policy.ts";
import type { KeyPair } from "../../lib/pki/identity.ts";
import { messageOf } from "../../lib/text/errors.ts";
import { requireHost } from "../../setup/check.mjs";
import { ensureKeyFile, KeyFile } from "./key-file.ts";
import { ownSigningKey } from "./signing-key.ts";

export const secureBootKeyPath = (): string => join(configDirectory(), "secure-boot.json");

function parsePrivateKey(pem: string): KeyObject {
  try {
    return createPrivateKey(pem);
  } catch {
    throw new Error("it is not a private key in PEM");
  }
}

async function readSecureBootKey(): Promise<SecureBootKey> {
  const file = await KeyFile.read(secureBootKeyPath(), "a Secure Boot key");
  const [certificate, privateKey] = [file.certificate("certificate"), file.text("privateKey", parsePrivateKey)];
  try {
    policyKeyOf(certificate.raw);
  } catch (error) {
    throw file.fault("certificate", messageOf(error));
  }
  if (!certificate.checkPrivateKey(privateKey)) throw file.fault("privateKey", "it does not match the certificate");
  return { privateKey, certificate: certificate.raw };
}

/** This user's Secure Boot key, or undefined if there is none. Throws if the host lacks the programs that use it. */
export async function findSecureBootKey(): Promise<SecureBootKey | undefined> {
  if (!existsSync(secureBootKeyPath())) return undefined;
  requireHost("secure-boot");
  return readSecureBootKey();
}

/** Signs with this user's Secure Boot key, which is made if there is none. The key that signs bundles vouches for it. */
export async function ownSigner(bundleKeys?: KeyPair): Promise<Signer> {
  requireHost("secure-boot");
  if (!existsSync(secureBootKeyPath())) {
    const fields = await newSecureBootKey();
    await ensureKeyFile(secureBootKeyPath(), () => fields);
  }
  const key = await readSecureBootKey();
  return { key, ...endorse(key.certificate, bundleKeys ?? (await ownSigningKey())) };
}
