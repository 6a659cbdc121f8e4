import { copyFile, link, mkdir, rename, rm, stat, truncate, writeFile } from "node:fs/promises";
import { basename, join, resolve } from "node:path";
import { writeIso } from "../../image/media/iso.ts";
import { imageProblem } from "../../image/partition-table.ts";
import { individualise } from "../../image/write.ts";
import { ESP, ESP_PARAMETERS_PATH, SECTOR_BYTES } from "../../lib/formats/disk-layout.ts";
import { ENROLMENT_DIRECTORY } from "../../lib/formats/disk-setup.ts";
import { canAccess, run } from "../host/programs.ts";
import type { Hardware, ParametersSource } from "../record/record.ts";
import { requireFirmware } from "./firmware.ts";
import { FILES } from "./qemu-arguments.ts";

const MIB = 1 << 20;
export const baseImage = (clusterDirectory: string): string => join(clusterDirectory, "image.raw");

async function convertToRaw(image: string, target: string, signal?: AbortSignal): Promise<void> {
  if (!(await canAccess(image)))
    throw new Error(`Cannot read the disk image ${image}. Check its path and permissions.`);
  await run(["qemu-img", "convert", "-O", "raw", resolve(image), target], { signal });
}

/** Gives a cluster its own copy of the image, so that machines can be added after the original is gone. */
export async function importImage(image: string, clusterDirectory: string, signal?: AbortSignal): Promise<void> {
  await convertToRaw(image, baseImage(clusterDirectory), signal);
  const problem = await imageProblem(baseImage(clusterDirectory));
  if (problem) throw new Error(`${image} ${problem}. Use a file that "cairnctl image build" makes.`);
}

/** Firmware that finds no keys to enrol would enforce nothing. */
export async function requireSignedImage(clusterDirectory: string): Promise<void> {
  const esp = `${basename(baseImage(clusterDirectory))}@@${ESP.startBytes}`;
  await run(["mdir", "-i", esp, `::${ENROLMENT_DIRECTORY}`], { cwd: clusterDirectory }).catch((cause) => {
    throw new Error('The image is not signed. Use one that "cairnctl image build --secure-boot" makes.', { cause });
  });
}

/** A cluster's ISO is made when its first machine needs it. */
async function isoOf(clusterDirectory: string): Promise<string> {
  const iso = join(clusterDirectory, "image.iso");
  if (await canAccess(iso)) return iso;
  await writeIso(baseImage(clusterDirectory), `${iso}.new`, { onProgress: () => {} });
  await rename(`${iso}.new`, iso);
  return iso;
}

async function grow(file: string, sizeMiB = 0): Promise<void> {
  if ((await stat(file)).size < sizeMiB * MIB) await truncate(file, sizeMiB * MIB);
}

/** Disks are sparse raw files, which the usual tools can look into. */
export async function createDisks(clusterDirectory: string, directory: string, hardware: Hardware): Promise<void> {
  const disk = join(directory, FILES.disk);
  const { medium, sectorBytes = SECTOR_BYTES, seed } = hardware;
  if (medium) await writeFile(disk, "");
  else await run(["cp", "--reflink=auto", baseImage(clusterDirectory), disk]);
  if (!medium && sectorBytes !== SECTOR_BYTES) await individualise(disk, sectorBytes);
  if (medium && medium !== "network") await link(await isoOf(clusterDirectory), join(directory, FILES.medium));
  if (seed) await copyFile(seed, join(directory, FILES.seed));
  await grow(disk, hardware.diskMiB);
  for (const [index, { copyOf, sizeMiB }] of hardware.extraDisks.entries()) {
    const file = join(directory, FILES.extraDisk(index));
    if (copyOf) await convertToRaw(copyOf, file);
    else await writeFile(file, "");
    await grow(file, sizeMiB ?? (copyOf ? 0 : 1024));
  }
  await copyFile((await requireFirmware(hardware.secureBoot)).variables, join(directory, FILES.variables));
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

  if (source === "esp") await putOnFat(directory, `${FILES.disk}@@${ESP.startBytes}`, bytes !== undefined);
  else if (source === "volume") {
    await rm(join(directory, FILES.parametersVolume), { force: true });
    if (!bytes) return;
    await run(["mkfs.fat", "-C", "-n", "CAIRNPARAMS", FILES.parametersVolume, "16384"], { cwd: directory });
    await putOnFat(directory, FILES.parametersVolume, true);
  }
}
