// Keeps bundles in a directory of a node, each under a UUID that its owner chooses.

import { existsSync } from "node:fs";
import { type FileHandle, readdir, rm } from "node:fs/promises";
import { join } from "node:path";
import { replaceFile } from "../files/files.ts";
import { Code, RpcError } from "../rpc/status.ts";
import { readPieces } from "./pieces.ts";
import type { Bundle } from "./reader.ts";

const UUID = /^[0-9a-f-]{36}$/;

function pathOf(directory: string, id: string): string {
  if (!UUID.test(id)) throw new RpcError(Code.INVALID_ARGUMENT, "the ID is not a UUID");
  return join(directory, id);
}

export const hasCopy = (directory: string, id: string): boolean => existsSync(pathOf(directory, id));

export function readCopy(directory: string, id: string, signal: AbortSignal): AsyncIterable<Uint8Array> {
  if (!hasCopy(directory, id)) throw new RpcError(Code.NOT_FOUND, "the node has no copy of that bundle");
  return readPieces(pathOf(directory, id), signal);
}

/** Resolves once the whole bundle has passed its checks and is on the disk. */
export async function writeCopy(directory: string, id: string, bundle: Bundle): Promise<void> {
  const fill = async (file: FileHandle): Promise<void> => {
    await file.writeFile(bundle.header);
    for await (const { packed } of bundle.chunks()) {
      await file.writeFile(packed);
      // Each chunk is synced, because others share this file system and their syncs would wait behind one large sync.
      await file.datasync();
    }
  };
  await replaceFile(pathOf(directory, id), fill, { temporary: `${pathOf(directory, id)}.partial` });
}

export const removeCopy = (directory: string, id: string): Promise<void> => rm(pathOf(directory, id), { force: true });

export async function removeCopies(directory: string, except?: string): Promise<void> {
  for (const name of await readdir(directory)) if (name !== except) await rm(join(directory, name), { force: true });
}
