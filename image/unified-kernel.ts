import { mkdtemp, readFile, rm, stat, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { sectionsOf } from "../lib/formats/efi-program.ts";
import { KEXEC_MARK } from "../lib/formats/slot-entries.ts";
import {
  argumentsPcrOf,
  argumentsPolicy,
  CREDENTIALS_SECTION,
  credentialsFor,
  imagePcrOf,
  renderBootCredentials,
  type SecureBootKey,
  signPolicy,
} from "../lib/pki/boot-policy.ts";
import type { BootArchives } from "./initramfs.ts";
import { kernelRelease } from "./kernel.ts";
import { run } from "./programs.ts";
import { type Signer, signProgram } from "./signing.ts";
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
const OS_RELEASE = `ID=cairn\nPRETTY_NAME=Cairn\nVERSION_ID=1\n${KEXEC_MARK}\n`;

export const bootLoader = (debian: string): string => join(debian, EFI_PROGRAMS, "systemd-bootx64.efi");

async function endOfSections(program: string): Promise<number> {
  const sections = (await run("objdump", ["--section-headers", program])).matchAll(/^ *\d+ \S+ +(\w+) +(\w+)/gm);
  const ends = [...sections].map(([, size, address]) => Number(`0x${address}`) + Number(`0x${size}`));
  return Math.max(...ends);
}

/** Writes a copy of one of systemd's stubs with further sections, which are given as files. */
async function addSections(stub: string, sections: Readonly<Record<string, string>>, output: string): Promise<void> {
  const args: string[] = [];
  let address = await endOfSections(stub);
  for (const [name, file] of Object.entries(sections)) {
    address = Math.ceil(address / PAGE) * PAGE;
    args.push("--add-section", `${name}=${file}`, "--change-section-vma", `${name}=0x${address.toString(16)}`);
    address += (await stat(file)).size;
  }
  await run("objcopy", [...args, "--preserve-dates", stub, output], { env: { SOURCE_DATE_EPOCH: "0" } });
}

/** The paths of a kernel image's sections. */
export type KernelSections = Readonly<Record<".osrel" | ".cmdline" | ".ucode" | ".initrd" | ".linux", string>>;

/** Joins the sections and systemd's EFI stub into one EFI program in `directory`, and gives its path. */
export async function joinKernel(
  debian: string,
  sections: KernelSections,
  signer: Signer | undefined,
  directory: string,
): Promise<string> {
  const [stub, output] = [join(debian, EFI_PROGRAMS, "linuxx64.efi.stub"), join(directory, "cairn.efi")];
  // The kernel comes last, because it may use memory past the end of its file.
  const { ".linux": linux, ...others } = sections;
  if (!signer) return addSections(stub, { ...others, ".linux": linux }, output).then(() => output);
  const measured = sectionsOf(await readFile(stub));
  for (const [name, file] of Object.entries(sections)) measured.set(name, await readFile(file));
  const [credentials, unsigned] = [join(directory, "credentials"), join(directory, "unsigned.efi")];
  await writeFile(credentials, renderBootCredentials(credentialsFor(signer.key, signer, imagePcrOf(measured))));
  await addSections(stub, { ...others, [CREDENTIALS_SECTION]: credentials, ".linux": linux }, unsigned);
  await signProgram(signer.key, unsigned, output);
  return output;
}

/** Joins the kernel, its command line and the initramfs into one EFI program in `directory`. */
export async function buildUnifiedKernel(
  debian: string,
  parts: { system: System; signer: Signer | undefined } & BootArchives,
  directory: string,
): Promise<string> {
  const { dataBlocks, rootHash } = parts.system;
  const lockdown = parts.signer ? " lockdown=integrity" : "";
  await writeFile(join(directory, "cmdline"), `cairn.verity=${dataBlocks}:${rootHash} ${COMMAND_LINE}${lockdown}`);
  await writeFile(join(directory, "osrel"), OS_RELEASE);
  const sections = {
    ".osrel": join(directory, "osrel"),
    ".cmdline": join(directory, "cmdline"),
    ".ucode": parts.microcode,
    ".initrd": parts.initramfs,
    ".linux": join(debian, "boot", `vmlinuz-${await kernelRelease(debian)}`),
  };
  return joinKernel(debian, sections, parts.signer, directory);
}

/** A signed addon, by which systemd's stub adds the text to a kernel's command line, and the text's signature for the TPM. */
export async function buildAddon(
  debian: string,
  key: SecureBootKey,
  text: string,
): Promise<{ program: Buffer; policySignature: Buffer }> {
  const directory = await mkdtemp(join(tmpdir(), "cairn-addon-"));
  const [section, unsigned, signed] = [
    join(directory, "cmdline"),
    join(directory, "unsigned"),
    join(directory, "signed"),
  ];
  try {
    await writeFile(section, text);
    await addSections(join(debian, EFI_PROGRAMS, "addonx64.efi.stub"), { ".cmdline": section }, unsigned);
    await signProgram(key, unsigned, signed);
    const policySignature = signPolicy(key, argumentsPolicy(key.certificate, argumentsPcrOf(text)));
    return { program: await readFile(signed), policySignature };
  } finally {
    await rm(directory, { recursive: true });
  }
}
