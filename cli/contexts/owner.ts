import { randomBytes } from "node:crypto";
import { existsSync } from "node:fs";
import { open, realpath, rm } from "node:fs/promises";
import { join } from "node:path";
import { writeAtomically } from "../../lib/files/files.ts";
import { configDirectory } from "../../lib/files/user-directories.ts";
import { generateKeyPair, type KeyPair } from "../../lib/pki/identity.ts";
import { hasCode } from "../../lib/text/errors.ts";
import { STANDARD_STREAM } from "../output/standard-streams.ts";
import { ensureKeyFile, KeyFile, keyFields, renderKeyFile } from "./key-file.ts";

/** A cluster's owner: the key that may claim the cluster, and the secret with which the cluster proves its identity. */
export interface Owner {
  readonly keys: KeyPair;
  readonly claimSecret?: Uint8Array | undefined;
  /** Newest first. They open older backups, and own the clusters that have not been rotated since. */
  readonly former?: readonly Owner[];
}

const MAX_FORMER_KEYS = 200;

/** The present key, and then the former ones. */
export const ownersIn = (owner: Owner): Owner[] => [owner, ...(owner.former ?? [])];

/** A local cluster has an owner of its own, in its directory, so that no real cluster's secret goes into it. */
export const ownerPath = (directory = configDirectory()): string => join(directory, "owner.json");

function parseSecret(text: string): Buffer {
  const secret = Buffer.from(text, "base64");
  if (/^[\w+/-]+={0,2}$/.test(text) && secret.length >= 16 && secret.length <= 64) return secret;
  throw new Error("it is not 16 to 64 bytes in base64");
}

function ownerIn(file: KeyFile): Owner {
  const claimSecret = file.has("claimSecret") ? file.text("claimSecret", parseSecret) : undefined;
  return { keys: file.keyPair("privateKey"), claimSecret };
}

export async function readOwner(path: string): Promise<Owner> {
  const file = await KeyFile.read(path, "an owner key");
  return { ...ownerIn(file), former: file.records("former", MAX_FORMER_KEYS).map(ownerIn) };
}

export async function findOwner(path: string): Promise<Owner | undefined> {
  return path === STANDARD_STREAM || existsSync(path) ? readOwner(path) : undefined;
}

const newOwner = (): Owner => ({ keys: generateKeyPair(), claimSecret: randomBytes(32) });

const fieldsOf = ({ keys, claimSecret }: Owner): Record<string, string | undefined> => ({
  ...keyFields(keys),
  claimSecret: claimSecret && Buffer.from(claimSecret).toString("base64"),
});

/** Reads the owner, making one if there is none. */
export async function ensureOwner(path: string): Promise<Owner> {
  await ensureKeyFile(path, () => fieldsOf(newOwner()));
  return readOwner(path);
}

/** Puts a new key into an owner's file, and keeps those that it has as former ones. */
export async function addOwnerKey(path: string): Promise<Owner> {
  if (path === STANDARD_STREAM) throw new Error("The new owner key must go into a file. Name one with --owner.");
  if (!existsSync(path)) return ensureOwner(path);
  const target = await realpath(path);
  // Of two commands at once, one would otherwise overwrite the other's new key.
  const lock = await open(`${target}.lock`, "wx").catch((error) => {
    if (!hasCode(error, "EEXIST")) throw error;
    throw new Error(`Another command is changing ${path}. If none is, remove ${target}.lock.`);
  });
  try {
    const [owner, former] = [newOwner(), ownersIn(await readOwner(target))];
    if (former.length > MAX_FORMER_KEYS) {
      throw new Error(
        `${path} holds ${MAX_FORMER_KEYS} former keys, which is the limit. Name a new file with --owner.`,
      );
    }
    await writeAtomically(target, renderKeyFile({ ...fieldsOf(owner), former: former.map(fieldsOf) }));
    return owner;
  } finally {
    await lock.close();
    await rm(`${target}.lock`);
  }
}
