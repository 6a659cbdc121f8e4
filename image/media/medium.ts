// Installation media: `iso.ts` writes one, and `network-boot.ts` serves one. Both are made from a raw disk image, so they
// install exactly what that holds.
import { mkdir, mkdtemp, readdir, readFile, rename, rm } from "node:fs/promises";
import { dirname, join } from "node:path";
import { SLOT_A } from "../../lib/formats/disk-layout.ts";
import { MEDIUM, systemNamedBy } from "../../lib/formats/disk-setup.ts";
import { ENTRY_DIRECTORY } from "../../lib/formats/slot-entries.ts";
import { copyFromEsp } from "../esp.ts";
import { type Job, run } from "../programs.ts";

/** Writes one section of a unified kernel image to a file. Resolves to whether it has that section. */
export async function extractSection(kernel: string, section: string, file: string): Promise<boolean> {
  if (!(await run("objdump", ["--section-headers", kernel])).includes(` ${section} `)) return false;
  await run("objcopy", ["--output-target=binary", `--only-section=${section}`, kernel, file]);
  return true;
}

/** Puts the files of `MEDIUM` below `top`, and gives the kernel's command line. */
export async function extractMedium(image: string, top: string, job: Job): Promise<string> {
  const [kernel, system] = [join(top, MEDIUM.kernel), join(top, MEDIUM.system)];
  await mkdir(dirname(kernel), { recursive: true });
  const esp = await mkdtemp(join(top, "esp-"));
  await copyFromEsp(image, esp);
  const [entry = ""] = await readdir(join(esp, ENTRY_DIRECTORY));
  await rename(join(esp, ENTRY_DIRECTORY, entry), kernel);
  const hasCommandLine = await extractSection(kernel, ".cmdline", join(esp, "cmdline"));
  const commandLine = hasCommandLine ? await readFile(join(esp, "cmdline"), "utf8") : "";
  // Images have had microcode for as long as they can start from a medium.
  const startsFromMedium = await extractSection(kernel, ".ucode", join(esp, "ucode"));
  await rm(esp, { recursive: true });
  const { bytes } = systemNamedBy(commandLine) ?? {};
  if (!bytes || !startsFromMedium)
    throw new Error(`${image} is of a release that starts only from a disk. Build it again.`);
  const extent = [`skip=${SLOT_A.startBytes}`, `count=${bytes}`, "iflag=skip_bytes,count_bytes"];
  await run("dd", [`if=${image}`, `of=${system}`, "bs=1M", ...extent], job);
  return commandLine;
}
