// Gives the kernel further arguments. Those that are kept are in an addon, which systemd's stub appends to the command
// line of either slot. A trial replaces the addon by two entries of the boot loader for the running kernel: one with the
// new arguments, which gets a single boot, and behind it one with the old.
import { createHash } from "node:crypto";
import { mkdir, readdir, readFile, rm, writeFile } from "node:fs/promises";
import { basename, dirname, join } from "node:path";
import { execute, type Scope, until, untilAborted, writeAtomically } from "cairn-os/plugin";
import type { BootControl, PrivilegedNode } from "cairn-os/plugin/control-plane";
import { readIfPresent, syncDirectory } from "cairn-os/plugin/files";
import { updateSettings } from "cairn-os/plugin/settings";
import { hasCode } from "cairn-os/plugin/text";

const ADDON = "loader/addons/cairn-arguments.addon.efi";
const ADDON_STUB = "/usr/lib/systemd/boot/efi/addonx64.efi.stub";
const ENTRIES = "loader/entries";
/** It comes before the further arguments, and names them by a digest, because the firmware may add its own after them. */
const MARK = "cairn.arguments=";
/** Places in a PE file: the pointer to its header, and two fields of that header. */
const PE = { header: 0x3c, imageBase: 48, imageSize: 80 };

export interface WantedArguments {
  readonly words: readonly string[];
  readonly isTrial: boolean;
}

/** Empty without arguments. */
export function markOf(words: readonly string[]): string {
  return words.length > 0 ? MARK + createHash("sha256").update(words.join(" ")).digest("hex").slice(0, 12) : "";
}

/**
 * By their files' names. They sort just above the running kernel's own entry, and so below that of any later update.
 * `commandLine` is the running one.
 */
export function trialEntries(kernel: string, commandLine: string, words: readonly string[], seconds: number) {
  const entry = (options: string): string =>
    `title Cairn\nsort-key cairn\nversion 1\nefi ${kernel}\noptions ${options}\n`;
  const present = commandLine.trim().replace(/ cairn\.trial=\d+/, "");
  const [own] = present.split(` ${MARK}`);
  const tried = [own, `cairn.trial=${seconds}`, markOf(words), ...words].filter(Boolean).join(" ");
  return { [`${basename(kernel)}.1.conf`]: entry(present), [`${basename(kernel)}.2+1.conf`]: entry(tried) };
}

async function makeAddon(scope: Scope, words: readonly string[], directory: string): Promise<Buffer> {
  const [stub, text, output] = [await readFile(ADDON_STUB), join(directory, "cmdline"), join(directory, "addon.efi")];
  const header = stub.readUInt32LE(PE.header);
  const end = stub.readBigUInt64LE(header + PE.imageBase) + BigInt(stub.readUInt32LE(header + PE.imageSize));
  await writeFile(text, [markOf(words), ...words].join(" "));
  const section = [`--add-section=.cmdline=${text}`, `--change-section-vma=.cmdline=0x${end.toString(16)}`];
  await execute(scope, "x86_64-linux-gnu-objcopy", [...section, ADDON_STUB, output]);
  return readFile(output);
}

async function entriesIn(top: string): Promise<string[]> {
  const names = await readdir(join(top, ENTRIES)).catch((error) =>
    hasCode(error, "ENOENT") ? [] : Promise.reject(error),
  );
  return names.filter((name) => name.startsWith("cairn-"));
}

async function put(top: string, path: string, content: string | Buffer): Promise<void> {
  if (await mkdir(dirname(join(top, path)), { recursive: true })) await syncDirectory(join(top, "loader"));
  await writeAtomically(join(top, path), content);
}

/** A runnable. */
export async function keepKernelArguments(
  scope: Scope,
  node: PrivilegedNode,
  boot: BootControl,
  { words, isTrial }: WantedArguments,
  directory: string,
): Promise<void> {
  const commandLine = await readFile("/proc/cmdline", "utf8");
  const mark = markOf(words);
  const isRunning = (commandLine.split(/\s/).find((word) => word.startsWith(MARK)) ?? "") === mark;
  if (isRunning && isTrial) return scope.done();
  const { entries, addon } = await boot.useEsp("read", async (top) => ({
    entries: await entriesIn(top),
    addon: await readIfPresent(join(top, ADDON)),
  }));

  if (isTrial) {
    if (entries.some((name) => name.includes("+0")))
      throw new Error("the machine did not come up with these arguments, and fell back");
    const kernel = await until(scope.signal, node.status, boot.runningKernel);
    const seconds = updateSettings.read(node.view.get()?.configuration).trial_timeout_seconds;
    await boot.useEsp("write", async (top) => {
      for (const [name, text] of Object.entries(trialEntries(kernel, commandLine, words, seconds)))
        await put(top, join(ENTRIES, name), text);
      await rm(join(top, ADDON), { force: true });
    });
    await boot.reboot("to try the kernel's arguments");
    await untilAborted(scope.signal);
  }

  const isStored = entries.length === 0 && (mark ? addon?.includes(mark) : !addon);
  if (!isStored) {
    const made = mark && (await makeAddon(scope, words, directory));
    await boot.useEsp("write", async (top) => {
      await (made ? put(top, ADDON, made) : rm(join(top, ADDON), { force: true }));
      for (const name of entries) await rm(join(top, ENTRIES, name));
    });
  }
  if (isRunning) return scope.done();
  if (isStored) scope.problem("the boot loader did not pass machine.kernel_arguments on", "boot with Secure Boot off");
  else await boot.reboot("to go back to the kernel's earlier arguments");
  await untilAborted(scope.signal);
}
