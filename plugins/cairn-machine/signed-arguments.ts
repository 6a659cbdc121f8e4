// Kernel arguments under Secure Boot, where an entry of the boot loader can pass none. A trial boots a copy of the running
// kernel, beside which lies the new addon, and the old addon lies beside the kernel itself.
//
// The stub joins all the addons that it finds, and nobody has signed two together. So one is always removed before
// another is written: a power cut in between costs a boot without arguments, and never the disk's key.
import { readFile } from "node:fs/promises";
import { basename, dirname, join } from "node:path";
import { type Scope, until } from "cairn-os/plugin";
import type { PrivilegedNode } from "cairn-os/plugin/control-plane";
import { readIfPresent } from "cairn-os/plugin/files";
import { KernelArgumentsRpc, type SignedAddon, type SignedArguments } from "cairn-os/plugin/messages";
import { argumentsPcrOf, argumentsSignaturePath } from "cairn-os/plugin/pki";
import { Code, RpcError } from "cairn-os/plugin/rpc";
import { ADDON, ENTRIES, entriesIn, entryFor, namesIn, put, remove } from "./boot-files.ts";

const KERNELS = "EFI/Linux";
const TRIAL_KERNEL = "/EFI/cairn-trial/kernel.efi";
const BESIDE = ".extra.d";

const addonBeside = (kernel: string): string => join(`${kernel}${BESIDE}`, basename(ADDON));
export const signaturePathOf = (text: string): string => argumentsSignaturePath(argumentsPcrOf(text));

/** Undefined if the node's certificate has not signed these arguments. */
export async function fetchSigned(
  { signal }: Scope,
  { curator, status }: PrivilegedNode,
  words: readonly string[],
): Promise<SignedArguments | undefined> {
  await until(signal, curator.confirmed, Boolean);
  const request = { certificateFingerprint: status.get().secureBoot?.certificateFingerprint, arguments: [...words] };
  return curator
    .unary(KernelArgumentsRpc.getSignedArguments, request, { signal })
    .catch((error) => (error instanceof RpcError && error.code === Code.NOT_FOUND ? undefined : Promise.reject(error)));
}

async function putAddon(top: string, path: string, { text, program, policySignature }: SignedAddon): Promise<void> {
  await put(top, signaturePathOf(text), policySignature);
  await put(top, path, program);
}

/** Has the next boot, and only that one, use the addon. The entry sorts just above the running kernel's own. */
export async function beginSignedTrial(top: string, kernel: string, tried: SignedAddon): Promise<void> {
  const kept = await readIfPresent(join(top, ADDON));
  await remove(top, ADDON);
  if (kept) await put(top, addonBeside(kernel), kept);
  await put(top, TRIAL_KERNEL, await readFile(join(top, kernel)));
  await putAddon(top, addonBeside(TRIAL_KERNEL), tried);
  await put(top, join(ENTRIES, `${basename(kernel)}.2+1.conf`), entryFor(TRIAL_KERNEL));
}

/** What a trial has on the ESP besides its entry. */
export async function signedTrialFiles(top: string): Promise<string[]> {
  const beside = (await namesIn(top, KERNELS)).filter((name) => name.endsWith(BESIDE));
  const hasCopy = (await namesIn(top, dirname(TRIAL_KERNEL))).length > 0;
  return [...beside.map((name) => join(KERNELS, name)), ...(hasCopy ? [dirname(TRIAL_KERNEL)] : [])];
}

/** Ends any trial, and has every boot use the addon, or none. */
export async function storeSigned(top: string, kept: SignedAddon | undefined): Promise<void> {
  const entries = (await entriesIn(top)).map((name) => join(ENTRIES, name));
  for (const path of [...entries, ...(await signedTrialFiles(top))]) await remove(top, path);
  await (kept ? putAddon(top, ADDON, kept) : remove(top, ADDON));
  const needed = signaturePathOf(kept?.text ?? "");
  for (const name of await namesIn(top, dirname(needed)))
    if (name !== basename(needed)) await remove(top, join(dirname(needed), name));
}
