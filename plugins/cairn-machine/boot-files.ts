// The files on the ESP by which the kernel gets further arguments. Each function takes the ESP's top.
import { mkdir, readdir, rm } from "node:fs/promises";
import { dirname, join } from "node:path";
import { writeAtomically } from "cairn-os/plugin";
import { syncDirectory } from "cairn-os/plugin/files";
import { hasCode } from "cairn-os/plugin/text";

/** systemd's stub loads it for any kernel. */
export const ADDON = "loader/addons/cairn-arguments.addon.efi";
export const ENTRIES = "loader/entries";

export const entryFor = (kernel: string, options?: string): string =>
  `title Cairn\nsort-key cairn\nversion 1\nefi ${kernel}\n${options === undefined ? "" : `options ${options}\n`}`;

export const namesIn = (top: string, directory: string): Promise<string[]> =>
  readdir(join(top, directory)).catch((error) => (hasCode(error, "ENOENT") ? [] : Promise.reject(error)));

export async function entriesIn(top: string): Promise<string[]> {
  return (await namesIn(top, ENTRIES)).filter((name) => name.startsWith("cairn-"));
}

export async function put(top: string, path: string, content: string | Uint8Array): Promise<void> {
  const made = await mkdir(dirname(join(top, path)), { recursive: true });
  if (made) await syncDirectory(dirname(made));
  await writeAtomically(join(top, path), content);
}

export const remove = (top: string, path: string): Promise<void> =>
  rm(join(top, path), { recursive: true, force: true });
