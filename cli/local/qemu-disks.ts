import { copyFile, mkdir, rm, stat, truncate, writeFile } from "node:fs/promises";
import { join, resolve } from "node:path";
import { ESP, ESP_PARAMETERS_PATH, SECTOR_BYTES } from "../../lib/disk-layout.ts";
import { requireFirmware } from "./firmware.ts";
import { canAccess, run } from "./programs.ts";
import { FILES } from "./qemu-arguments.ts";
import type { Hardware, ParametersSource } from "./record.ts";

const MIB = 1 << 20;
const baseImage = (clusterDirectory: string): string => join(clusterDirectory, "image.raw");

async function convertToRaw(image: string, target: string, signal?: AbortSignal): Promise<void> {
  if (!(await canAccess(image)))
    throw new Error(`Cannot read the disk image ${image}. Check its path and permissions.`);
  await run(["qemu-img", "convert", "-O", "raw", resolve(image), target], { signal });
}

/** Where a disk's EFI system partition starts, in bytes. */
async function espOffset(disk: string): Promise<number | undefined> {
  const listing = await run(["sfdisk", "--json", disk]).catch(() => "{}");
  const partitions: { type: string; start: number }[] = JSON.parse(listing).partitiontable?.partitions ?? [];
  const esp = partitions.find(({ type }) => type === ESP.type);
  return esp && esp.start * SECTOR_BYTES;
}

/** Gives a cluster its own copy of the image, so that machines can be added after the original is gone. */
export async function importImage(image: string, clusterDirectory: string, signal?: AbortSignal): Promise<void> {
  await convertToRaw(image, baseImage(clusterDirectory), signal);
  if ((await espOffset(baseImage(clusterDirectory))) === undefined) {
    throw new Error(
      `${image} is not a whole disk image with an EFI system partition; "cairnctl image build" makes one.`,
    );
  }
}

async function grow(file: string, sizeMiB = 0): Promise<void> {
  if ((await stat(file)).size < sizeMiB * MIB) await truncate(file, sizeMiB * MIB);
}

/** Disks are sparse raw files, which the usual tools can look into. */
export async function createDisks(clusterDirectory: string, directory: string, hardware: Hardware): Promise<void> {
  const disk = join(directory, FILES.disk);
  await run(["cp", "--reflink=auto", baseImage(clusterDirectory), disk]);
  await grow(disk, hardware.diskMiB);
  for (const [index, { copyOf, sizeMiB }] of hardware.extraDisks.entries()) {
    const file = join(directory, FILES.extraDisk(index));
    if (copyOf) await convertToRaw(copyOf, file);
    else await writeFile(file, "");
    await grow(file, sizeMiB ?? (copyOf ? 0 : 1024));
  }
  await copyFile((await requireFirmware()).variables, join(directory, FILES.variables));
  await mkdir(join(directory, FILES.tpmState));
}

/** Writes or removes cairn/parameters.yaml in a FAT file system, given as mtools names it. */
async function putOnFat(directory: string, fat: string, present: boolean): Promise<void> {
  const mtools = (tool: string, ...args: string[]): Promise<string> =>
    run([tool, "-i", fat, ...args], { cwd: directory });
  const exists = (path: string): Promise<boolean> =>
    mtools("mdir", path).then(
      () => true,
      () => false,
    );
  const path = `::${ESP_PARAMETERS_PATH}`;
  if (await exists(path)) await mtools("mdel", path);
  if (!present) return;
  if (!(await exists("::cairn"))) await mtools("mmd", "::cairn");
  await mtools("mcopy", FILES.parameters, path);
}

export async function writeParameters(
  directory: string,
  source: ParametersSource,
  bytes: Uint8Array | undefined,
): Promise<void> {
  if (bytes) await writeFile(join(directory, FILES.parameters), bytes, { mode: 0o600 });
  else await rm(join(directory, FILES.parameters), { force: true });

  if (source === "esp") {
    const offset = await espOffset(join(directory, FILES.disk));
    if (offset === undefined) throw new Error(`The disk in ${directory} has no EFI system partition any more.`);
    await putOnFat(directory, `${FILES.disk}@@${offset}`, bytes !== undefined);
  } else if (source === "volume") {
    await rm(join(directory, FILES.parametersVolume), { force: true });
    if (!bytes) return;
    await run(["mkfs.fat", "-C", "-n", "CAIRNPARAMS", FILES.parametersVolume, "16384"], { cwd: directory });
    await putOnFat(directory, FILES.parametersVolume, true);
  }
}
