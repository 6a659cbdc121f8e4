import { randomBytes } from "node:crypto";
import { existsSync } from "node:fs";
import { link, mkdir, rm } from "node:fs/promises";
import { dirname, join } from "node:path";
import { hasCode } from "../lib/errors.ts";
import { syncDirectory, writeAtomically } from "../lib/files.ts";
import { generateKeyPair, type KeyPair, privateKeyPem } from "../lib/identity.ts";
import { configDirectory } from "../lib/user-directories.ts";
import { KeyFile, renderKeyFile } from "./key-file.ts";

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

/** Reads the owner, making one if there is none. Of several commands at once, all get the same. */
export async function ensureOwner(path: string): Promise<Owner> {
  if (existsSync(path)) return readOwner(path);
  await mkdir(dirname(path), { recursive: true, mode: 0o700 });
  const draft = `${path}.${randomBytes(4).toString("hex")}.new`;
  const fields = { privateKey: privateKeyPem(generateKeyPair()), claimSecret: randomBytes(32).toString("base64") };
  await writeAtomically(draft, renderKeyFile(fields));
  try {
    // Unlike a rename, a link never replaces a key that is there.
    await link(draft, path);
  } catch (error) {
    if (!hasCode(error, "EEXIST")) throw error;
  } finally {
    await rm(draft);
  }
  await syncDirectory(dirname(path));
  return readOwner(path);
}
