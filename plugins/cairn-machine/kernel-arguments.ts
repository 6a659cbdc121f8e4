// Gives the kernel further arguments. Those that are kept are in an addon, which systemd's stub appends to the command
// line of either slot. A trial replaces the addon by two entries of the boot loader for the running kernel: one with the
// new arguments, which gets a single boot, and behind it one with the old. `signed-arguments.ts` has what differs
// under Secure Boot.
import { existsSync } from "node:fs";
import { readFile, writeFile } from "node:fs/promises";
import { basename, join } from "node:path";
import { execute, type Scope, sleep, until, untilAborted } from "cairn-os/plugin";
import type { BootControl, PrivilegedNode } from "cairn-os/plugin/control-plane";
import { readIfPresent } from "cairn-os/plugin/files";
import type { SignedAddon } from "cairn-os/plugin/messages";
import { updateSettings } from "cairn-os/plugin/settings";
import { keptText, MARK, markOf, triedText } from "./arguments-text.ts";
import { ADDON, ENTRIES, entriesIn, entryFor, put, remove } from "./boot-files.ts";
import { beginSignedTrial, fetchSigned, signaturePathOf, signedTrialFiles, storeSigned } from "./signed-arguments.ts";

const ADDON_STUB = "/usr/lib/systemd/boot/efi/addonx64.efi.stub";
const UNSIGNED = "this node enforces Secure Boot, and these kernel arguments are not signed with its certificate";
const SIGNING = "set machine.kernel_arguments from a computer that has its secure-boot.json";
const ASK_AGAIN_MS = 10_000;
/** Places in a PE file: the pointer to its header, and two fields of that header. */
const PE = { header: 0x3c, imageBase: 48, imageSize: 80 };

export interface WantedArguments {
  readonly words: readonly string[];
  readonly isTrial: boolean;
}

/**
 * By their files' names. They sort just above the running kernel's own entry, and so below that of any later update.
 * `commandLine` is the running one.
 */
export function trialEntries(kernel: string, commandLine: string, words: readonly string[], seconds: number) {
  const present = commandLine.trim().replace(/ cairn\.(trial|entry)=\S+/g, "");
  const [own] = present.split(` ${MARK}`);
  return {
    [`${basename(kernel)}.1.conf`]: entryFor(kernel, present),
    [`${basename(kernel)}.2+1.conf`]: entryFor(kernel, `${own} ${triedText(words, seconds)}`),
  };
}

async function makeAddon(scope: Scope, words: readonly string[], directory: string): Promise<Buffer> {
  const [stub, text, output] = [await readFile(ADDON_STUB), join(directory, "cmdline"), join(directory, "addon.efi")];
  const header = stub.readUInt32LE(PE.header);
  const end = stub.readBigUInt64LE(header + PE.imageBase) + BigInt(stub.readUInt32LE(header + PE.imageSize));
  await writeFile(text, keptText(words));
  const section = [`--add-section=.cmdline=${text}`, `--change-section-vma=.cmdline=0x${end.toString(16)}`];
  await execute(scope, "x86_64-linux-gnu-objcopy", [...section, ADDON_STUB, output]);
  return readFile(output);
}

async function awaitSigned(scope: Scope, node: PrivilegedNode, words: readonly string[]): Promise<SignedAddon> {
  for (; ; await sleep(scope.signal, ASK_AGAIN_MS)) {
    const kept = (await fetchSigned(scope, node, words))?.kept;
    if (kept) return kept;
    scope.problem(UNSIGNED, SIGNING);
  }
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
  const { enforced, signed } = node.status.get().secureBoot ?? {};
  const mustBeSigned = enforced && signed;
  const { entries, leftovers, addon, hasSignature } = await boot.useEsp("read", async (top) => ({
    entries: await entriesIn(top),
    leftovers: await signedTrialFiles(top),
    addon: await readIfPresent(join(top, ADDON)),
    hasSignature: existsSync(join(top, signaturePathOf(keptText(words)))),
  }));

  if (isTrial) {
    if (entries.some((name) => name.includes("+0")))
      throw new Error("the machine did not come up with these arguments, and fell back");
    const kernel = await until(scope.signal, node.status, boot.runningKernel);
    const seconds = updateSettings.read(node.view.get()?.configuration).trial_timeout_seconds;
    const tried = mustBeSigned && (await fetchSigned(scope, node, words))?.tried;
    if (mustBeSigned && !tried) throw new Error(`${UNSIGNED}; ${SIGNING}`);
    await boot.useEsp("write", async (top) => {
      if (tried) return beginSignedTrial(top, kernel, tried);
      for (const [name, text] of Object.entries(trialEntries(kernel, commandLine, words, seconds)))
        await put(top, join(ENTRIES, name), text);
      await remove(top, ADDON);
    });
    await boot.reboot("to try the kernel's arguments");
    await untilAborted(scope.signal);
  }

  const hasAddon = mark ? addon?.includes(mark) && (hasSignature || !mustBeSigned) : !addon;
  const isStored = entries.length + leftovers.length === 0 && hasAddon;
  if (!isStored && mustBeSigned) {
    const kept = mark ? await awaitSigned(scope, node, words) : undefined;
    await boot.useEsp("write", (top) => storeSigned(top, kept));
  } else if (!isStored) {
    const made = mark && (await makeAddon(scope, words, directory));
    await boot.useEsp("write", async (top) => {
      await (made ? put(top, ADDON, made) : remove(top, ADDON));
      for (const path of [...entries.map((name) => join(ENTRIES, name)), ...leftovers]) await remove(top, path);
      await remove(top, signaturePathOf(keptText(words)));
    });
  }
  if (isRunning) return scope.done();
  if (isStored)
    scope.problem(
      "the boot loader did not pass machine.kernel_arguments on",
      "sign the image with image build --secure-boot, or turn Secure Boot off",
    );
  else await boot.reboot("to go back to the kernel's earlier arguments");
  await untilAborted(scope.signal);
}
