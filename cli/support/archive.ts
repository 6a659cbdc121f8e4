import { randomBytes } from "node:crypto";
import { open, rename, rm } from "node:fs/promises";
import { pipeline } from "node:stream/promises";
import { createGzip } from "node:zlib";
import { pack } from "tar-stream";
import { redact } from "./redaction.ts";

/** Resolves once the file is on its way to the disk, so that a large cluster's logs are never all in memory. */
export type AddFile = (name: string, text: string) => Promise<void>;

/** Writes a .tar.gz with one directory, `top`, of redacted text files. It appears whole or not at all. */
export async function writeArchive<T>(path: string, top: string, fill: (add: AddFile) => Promise<T>): Promise<T> {
  const temporary = `${path}.${randomBytes(4).toString("hex")}.tmp`;
  const file = await open(temporary, "wx", 0o600);
  const tar = pack();
  const add: AddFile = (name, text) =>
    new Promise((resolve, reject) => {
      const entry = tar.entry({ name: `${top}/${name}` }, redact(text), (error) => (error ? reject(error) : resolve()));
      entry.on("error", reject);
    });
  try {
    const filled = fill(add).finally(() => tar.finalize());
    const [result] = await Promise.all([filled, pipeline(tar, createGzip(), file.createWriteStream())]);
    await rename(temporary, path);
    return result;
  } catch (error) {
    await rm(temporary, { force: true });
    throw error;
  }
}
