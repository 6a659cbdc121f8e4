import { createPrivateKey, randomBytes, X509Certificate } from "node:crypto";
import { existsSync } from "node:fs";
import { link, mkdir, rm } from "node:fs/promises";
import { dirname } from "node:path";
import { syncDirectory, writeAtomically } from "../../lib/files/files.ts";
import { readUserText, userFileName } from "../../lib/files/user-file.ts";
import { generateKeyPair, type KeyPair, keyPairFromSeed, privateKeyPem } from "../../lib/pki/identity.ts";
import { hasCode, messageOf } from "../../lib/text/errors.ts";
import { printable } from "../../lib/text/text.ts";
import { STANDARD_STREAM } from "../output/standard-streams.ts";

const FORMAT = 1;
const MAX_BYTES = 64 * 1024;

export function renderKeyFile(fields: Readonly<Record<string, unknown>>): string {
  return `${JSON.stringify({ format: FORMAT, ...fields }, null, 2)}\n`;
}

const publicText = ({ publicKey }: KeyPair): string => Buffer.from(publicKey).toString("base64");

/** The public key is stored too, because any 32 bytes are a private key, and only a mismatch can reveal damage. */
export function keyFields(keys: KeyPair): { publicKey: string; privateKey: string } {
  return { publicKey: publicText(keys), privateKey: privateKeyPem(keys) };
}

export const newKeyFields = (): Record<string, string> => keyFields(generateKeyPair());

/** Makes a key file if there is none. Of several commands at once, all end up with the same. */
export async function ensureKeyFile(path: string, fields: () => Record<string, unknown>): Promise<void> {
  if (path === STANDARD_STREAM || existsSync(path)) return;
  await mkdir(dirname(path), { recursive: true, mode: 0o700 });
  const draft = `${path}.${randomBytes(4).toString("hex")}.new`;
  await writeAtomically(draft, renderKeyFile(fields()));
  try {
    // Unlike a rename, a link never replaces a key that is there.
    await link(draft, path);
  } catch (error) {
    if (!hasCode(error, "EEXIST")) throw error;
  } finally {
    await rm(draft);
  }
  await syncDirectory(dirname(path));
}

function parseObject(text: string): Record<string, unknown> {
  if (text.trim() === "") throw new Error("it is empty");
  if (!text.trimStart().startsWith("{")) throw new Error('it does not begin with "{": remove any fence or comment');
  let value: unknown;
  try {
    value = JSON.parse(text);
  } catch (error) {
    // The parser's own message quotes the text, which holds a private key.
    const position = /position (\d+)/.exec(messageOf(error))?.[1];
    const where = position ? ` at line ${text.slice(0, Number(position)).split("\n").length}` : "";
    throw new Error(`it is not valid JSON${where}, so it may be cut short or edited`);
  }
  if (typeof value !== "object" || value === null || !("format" in value)) throw new Error('it has no "format" field');
  const format = ["number", "string"].includes(typeof value.format) ? Number(value.format) : 0;
  if (format === FORMAT) return value;
  const hint = format > FORMAT ? "; a newer cairnctl wrote it" : "";
  throw new Error(`its "format" is not ${FORMAT}${hint}`);
}

/** A versioned JSON file that holds keys. Each fault names the file and the field, and never quotes a secret. */
export class KeyFile {
  private constructor(
    private readonly source: string,
    private readonly fields: Readonly<Record<string, unknown>>,
  ) {}

  /** `kind` is what the file should be, such as "a context". */
  static async read(path: string, kind: string): Promise<KeyFile> {
    const text = await readUserText(path, MAX_BYTES);
    try {
      return new KeyFile(userFileName(path), parseObject(text));
    } catch (error) {
      throw new Error(`${userFileName(path)} cannot be read as ${kind}: ${messageOf(error)}`);
    }
  }

  has(field: string): boolean {
    return (this.fields[field] ?? undefined) !== undefined;
  }

  fault(field: string, cause: string): Error {
    return new Error(printable(`${this.source}: ${field}: ${cause}`));
  }

  text<T>(field: string, parse: (text: string) => T): T {
    return this.item(field, this.fields[field], parse);
  }

  list<T>(field: string, limit: number, parse: (text: string) => T): T[] {
    const items = this.fields[field];
    if (!Array.isArray(items) || items.length === 0 || items.length > limit) {
      throw this.fault(field, `expected a list of 1 to ${limit} items`);
    }
    return items.map((item, index) => this.item(`${field}[${index}]`, item, parse));
  }

  /** A list of objects, each of which is read as a file is. An absent one is empty. */
  records(field: string, limit: number): KeyFile[] {
    const items = this.fields[field] ?? [];
    if (!Array.isArray(items) || items.length > limit)
      throw this.fault(field, `expected a list of up to ${limit} items`);
    return items.map((item, index) => new KeyFile(`${this.source}: ${field}[${index}]`, Object(item)));
  }

  certificate(field: string): X509Certificate {
    return this.pem(field, "a certificate", (pem) => new X509Certificate(pem));
  }

  keyPair(field: string): KeyPair {
    const keys = this.pem(field, "an Ed25519 private key", (pem) => {
      const { crv, d = "" } = createPrivateKey(pem).export({ format: "jwk" });
      return keyPairFromSeed(Buffer.from(crv === "Ed25519" ? d : "", "base64url"));
    });
    if (!this.has("publicKey") || this.text("publicKey", String) === publicText(keys)) return keys;
    throw this.fault(field, "it does not match publicKey, so one of them is damaged");
  }

  private pem<T>(field: string, kind: string, parse: (pem: string) => T): T {
    return this.text(field, (pem) => {
      try {
        // Text that was pasted from a web page may have no-break spaces.
        return parse(pem.replaceAll("\u00a0", " "));
      } catch {
        throw new Error(`it is not ${kind} in PEM`);
      }
    });
  }

  private item<T>(field: string, value: unknown, parse: (text: string) => T): T {
    if (typeof value !== "string") throw this.fault(field, value === undefined ? "it is missing" : "expected text");
    try {
      return parse(value.trim());
    } catch (error) {
      throw this.fault(field, messageOf(error));
    }
  }
}
