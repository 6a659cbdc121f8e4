import { stat, writeFile } from "node:fs/promises";
import { join } from "node:path";
import type { BootArchives } from "./initramfs.ts";
import { kernelRelease } from "./kernel.ts";
import { run } from "./programs.ts";
import type { System } from "./system.ts";

const EFI_PROGRAMS = "usr/lib/systemd/boot/efi";
const PAGE = 4096;

const COMMAND_LINE = [
  // The last console named is /dev/console.
  "console=tty0",
  "console=ttyS0,115200",
  "quiet",
  "panic=5",
  // The ciphers' self-tests matter only in FIPS mode, and slow every boot.
  "cryptomgr.notests",
].join(" ");

/** systemd-boot orders entries by this version first. It never changes, so that their file names decide. */
const OS_RELEASE = "ID=cairn\nPRETTY_NAME=Cairn\nVERSION_ID=1\n";

export const bootLoader = (debian: string): string => join(debian, EFI_PROGRAMS, "systemd-bootx64.efi");

async function endOfSections(program: string): Promise<number> {
  const sections = (await run("objdump", ["--section-headers", program])).matchAll(/^ *\d+ \S+ +(\w+) +(\w+)/gm);
  const ends = [...sections].map(([, size, address]) => Number(`0x${address}`) + Number(`0x${size}`));
  return Math.max(...ends);
}

/** Joins systemd's EFI stub, the kernel, its command line and the initramfs into one EFI program in `directory`. */
export async function buildUnifiedKernel(
  debian: string,
  parts: { system: System } & BootArchives,
  directory: string,
): Promise<string> {
  const stub = join(debian, EFI_PROGRAMS, "linuxx64.efi.stub");
  const { dataBlocks, rootHash } = parts.system;
  await writeFile(join(directory, "cmdline"), `cairn.verity=${dataBlocks}:${rootHash} ${COMMAND_LINE}`);
  await writeFile(join(directory, "osrel"), OS_RELEASE);
  const sections = {
    ".osrel": join(directory, "osrel"),
    ".cmdline": join(directory, "cmdline"),
    ".ucode": parts.microcode,
    ".initrd": parts.initramfs,
    // Last, because the kernel may use memory past the end of its file.
    ".linux": join(debian, "boot", `vmlinuz-${await kernelRelease(debian)}`),
  };
  const args: string[] = [];
  let address = await endOfSections(stub);
  for (const [name, file] of Object.entries(sections)) {
    address = Math.ceil(address / PAGE) * PAGE;
    args.push("--add-section", `${name}=${file}`, "--change-section-vma", `${name}=0x${address.toString(16)}`);
    address += (await stat(file)).size;
  }
  const output = join(directory, "cairn.efi");
  await run("objcopy", [...args, "--preserve-dates", stub, output], { env: { SOURCE_DATE_EPOCH: "0" } });
  return output;
}
