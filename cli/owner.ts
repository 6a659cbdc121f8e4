import { randomBytes } from "node:crypto";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { generateKeyPair, type KeyPair, privateKeyPem } from "../lib/identity.ts";
import { configDirectory } from "../lib/user-directories.ts";
import { ensureKeyFile, KeyFile } from "./key-file.ts";

/** Whoever founds a cluster: the key that may claim it, and the secret by which the cluster proves itself in turn. */
export interface Owner {
  readonly keys: KeyPair;
  readonly claimSecret?: Uint8Array | undefined;
}

/** A local cluster has an owner of its own, in its directory, so that no real cluster's secret goes into it. */
export const ownerPath = (directory = configDirectory()): string => join(directory, "owner.json");

export async function readOwner(path: string): Promise<Owner> {
  const file = await KeyFile.read(path, "an owner key");
  const claimSecret = file.has("claimSecret")
    ? file.text("claimSecret", (text) => Buffer.from(text, "base64"))
    : undefined;
  return { keys: file.keyPair("privateKey"), claimSecret };
}

export async function findOwner(path: string): Promise<Owner | undefined> {
  return existsSync(path) ? readOwner(path) : undefined;
}

/** Reads the owner, making one if there is none. */
export async function ensureOwner(path: string): Promise<Owner> {
  await ensureKeyFile(path, () => ({
    privateKey: privateKeyPem(generateKeyPair()),
    claimSecret: randomBytes(32).toString("base64"),
  }));
  return readOwner(path);
}
