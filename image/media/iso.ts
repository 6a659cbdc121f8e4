import { copyFile, mkdir, mkdtemp, rm, stat } from "node:fs/promises";
import { dirname, join } from "node:path";
import { BOOT_LOADER_PATH, MEDIUM } from "../../lib/formats/disk-setup.ts";
import { copyOntoEsp } from "../esp.ts";
import { type Job, run } from "../programs.ts";
import { extractMedium } from "./medium.ts";

/** Beyond the kernel, for FAT's own tables. */
const SLACK_KIB = 1024;

/**
 * Writes an ISO from a raw disk image. Firmware finds the same small FAT file system through El Torito on a CD, and
 * through a partition table on a USB stick. That holds only the kernel, which looks for the system on the ISO.
 */
export async function writeIso(image: string, file: string, job: Job): Promise<void> {
  const scratch = await mkdtemp(join(dirname(file), ".cairn-"));
  try {
    const [top, fat] = [join(scratch, "top"), join(scratch, "fat")];
    await extractMedium(image, top, job);
    const kernel = join(top, MEDIUM.kernel);
    const kibibytes = 64 * Math.ceil((await stat(kernel)).size / 65_536) + SLACK_KIB;
    await run("mkfs.fat", ["-C", "--invariant", fat, `${kibibytes}`]);
    const fill = async (into: string): Promise<void> => {
      await mkdir(dirname(join(into, BOOT_LOADER_PATH)), { recursive: true });
      await copyFile(kernel, join(into, BOOT_LOADER_PATH));
    };
    await copyOntoEsp(fat, fill, 0);
    const partition = ["-append_partition", "2", "0xef", fat, "-appended_part_as_gpt", "-partition_offset", "16"];
    const elTorito = ["-e", "--interval:appended_partition_2:all::", "-no-emul-boot"];
    await run(
      "xorriso",
      ["-as", "mkisofs", "-quiet", "-r", "-V", "CAIRN", ...partition, ...elTorito, "-o", file, top],
      job,
    );
  } finally {
    await rm(scratch, { recursive: true });
  }
}
