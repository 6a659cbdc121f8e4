import { mkdir, mkdtemp, open, readdir, readFile, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { ESP, ESP_PARAMETERS_PATH, SECTOR_BYTES } from "../lib/formats/disk-layout.ts";
import { BOOT_LOADER_PATH, espFormat, LOADER_CONFIGURATION } from "../lib/formats/disk-setup.ts";
import { ENTRY_DIRECTORY, entryName } from "../lib/formats/slot-entries.ts";
import { run } from "./programs.ts";

/** FAT's earliest date, 1980, so that the build's time stays out of the image. */
const FAT_ENVIRONMENT = { SOURCE_DATE_EPOCH: "315532800", MTOOLS_SKIP_CHECK: "1" };

async function mcopy(
  image: string,
  flags: "r" | "r+",
  paths: readonly string[],
  offset = ESP.startBytes,
): Promise<void> {
  // mtools reads "@@" in a name as an offset, so it gets the image as an open file instead.
  const disk = await open(image, flags);
  const args = ["-i", `/dev/fd/3@@${offset}`, "-s", "-o", "-Q", ...paths];
  await run("mcopy", args, { env: FAT_ENVIRONMENT, descriptor: disk.fd }).finally(() => disk.close());
}

/** Copies what `fill` puts in an empty directory onto the FAT file system in a file, by default a raw image's ESP. */
export async function copyOntoEsp(
  image: string,
  fill: (top: string) => Promise<unknown>,
  offset?: number,
): Promise<void> {
  const scratch = await mkdtemp(join(tmpdir(), "cairn-esp-"));
  try {
    await fill(scratch);
    const top = (await readdir(scratch)).map((name) => join(scratch, name));
    await mcopy(image, "r+", [...top, "::/"], offset);
  } finally {
    await rm(scratch, { recursive: true });
  }
}

/** Copies all that is on the ESP of a raw disk image into a directory. */
export const copyFromEsp = (image: string, directory: string): Promise<void> => mcopy(image, "r", ["::/*", directory]);

async function formatEsp(image: string, sectorBytes: number): Promise<void> {
  const place = [`--offset=${ESP.startBytes / sectorBytes}`, image, String(ESP.sizeBytes / 1024)];
  await run("mkfs.fat", [...espFormat(sectorBytes), "--invariant", ...place]);
}

/** Makes the ESP's file system anew for sectors of another size, with the files that it has. */
export function reformatEsp(image: string, sectorBytes: number): Promise<void> {
  return copyOntoEsp(image, (top) => copyFromEsp(image, top).then(() => formatEsp(image, sectorBytes)));
}

/** Puts a file, such as `cairn/parameters.yaml`, on the ESP of a raw disk image, replacing one that is there. */
export function putFileOnEsp(image: string, path: string, content: Uint8Array | string): Promise<void> {
  return copyOntoEsp(image, async (top) => {
    const file = join(top, join("/", path));
    await mkdir(dirname(file), { recursive: true });
    await writeFile(file, content);
  });
}

/** Makes the ESP's file system in a partitioned image, with the boot loader and slot A's kernel. */
export async function createEsp(
  image: string,
  version: string,
  files: { loader: string; kernel: string },
): Promise<void> {
  await formatEsp(image, SECTOR_BYTES);
  await putFileOnEsp(image, BOOT_LOADER_PATH, await readFile(files.loader));
  const entry = entryName({ generation: 1, slot: "a", version, kind: "good" });
  await putFileOnEsp(image, join(ENTRY_DIRECTORY, entry), await readFile(files.kernel));
  await putFileOnEsp(image, LOADER_CONFIGURATION.path, LOADER_CONFIGURATION.text);
  // A power cut while the node made its own directory could leave one that the kernel refuses to read.
  await copyOntoEsp(image, (top) => mkdir(join(top, dirname(ESP_PARAMETERS_PATH))));
}
