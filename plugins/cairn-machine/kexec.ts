// Unpacks a slot's unified kernel image as systemd's stub would, so that a planned reboot can start it with kexec.
import { readFile, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import type { BootControl, NextKernel } from "cairn-os/plugin/control-plane";
import { readIfPresent } from "cairn-os/plugin/files";
import { CREDENTIALS_SECTION, KEXEC_MARK, sectionsOf } from "cairn-os/plugin/updates";
import { ADDON, entriesIn } from "./boot-files.ts";

const textOf = (section: Buffer | undefined): string => section?.toString().replaceAll("\0", "").trim() ?? "";

/** Only the firmware enrols keys and measures a kernel, and a signed image depends on both. */
export function whyNoKexec(secureBoot: { enforced: boolean; signed: boolean } | null): string | undefined {
  if (secureBoot?.enforced) return "Secure Boot is on";
  return secureBoot?.signed ? "the image is signed for Secure Boot" : undefined;
}

export function unpackKernel(image: Buffer, addon: Buffer | undefined, argument: string) {
  const sections = sectionsOf(image);
  if (sections.has(CREDENTIALS_SECTION)) throw new Error("the next version is signed for Secure Boot");
  const [kernel, microcode, initramfs] = [".linux", ".ucode", ".initrd"].map((name) => sections.get(name));
  if (!kernel || !microcode || !initramfs || !textOf(sections.get(".osrel")).includes(KEXEC_MARK))
    throw new Error("the next version is too old to be started with kexec");
  const further = textOf(addon && sectionsOf(addon).get(".cmdline"));
  const commandLine = `${textOf(sections.get(".cmdline"))} ${argument} ${further}`.trim();
  // The kernel looks for microcode only in the first archive.
  return { kernel, archives: [microcode, initramfs], commandLine };
}

export async function loadKernel(boot: BootControl, next: NextKernel, directory: string): Promise<void> {
  const { kernel, archives, commandLine } = await boot.useEsp("read", async (top) => {
    if ((await entriesIn(top)).length > 0) throw new Error("kernel arguments are on trial");
    return unpackKernel(await readFile(join(top, next.image)), await readIfPresent(join(top, ADDON)), next.argument);
  });
  const [kernelPath, initramfsPath] = [join(directory, "next-kernel"), join(directory, "next-initramfs")];
  try {
    await Promise.all([writeFile(kernelPath, kernel), writeFile(initramfsPath, archives)]);
    await next.load(kernelPath, initramfsPath, commandLine);
  } finally {
    await Promise.all([kernelPath, initramfsPath].map((path) => rm(path, { force: true })));
  }
}
