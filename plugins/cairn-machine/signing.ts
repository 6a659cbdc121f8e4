// cairnctl's part in kernel arguments under Secure Boot.
import { addonSigner, listNodes, progress, type Session } from "cairn-os/plugin/commands";
import { KernelArgumentsRpc, ManagementRpc } from "cairn-os/plugin/messages";
import { updateSettings } from "cairn-os/plugin/settings";
import { keptText, triedText } from "./arguments-text.ts";
import { kernelArgumentFault, signingFault } from "./checks.ts";

/** A signature cannot be taken back, so nothing is signed that the leader is about to refuse for its words. */
const isAcceptable = (list: unknown): list is string[] =>
  Array.isArray(list) && list.every((word) => typeof word === "string" && !kernelArgumentFault(word));

/** Signs these values of machine.kernel_arguments and stores them at the leader, if any node has a signed image. */
export async function signArguments(cluster: Session["client"], values: readonly unknown[]): Promise<void> {
  const lists = values.filter(isAcceptable).filter(({ length }) => length > 0);
  if (lists.length === 0 || !(await listNodes(cluster)).some(({ status }) => status?.secureBoot?.signed)) return;
  const fault = lists.flat().map(signingFault).find(Boolean);
  if (fault) throw new Error(`machine.kernel_arguments: ${fault}`);
  const signer = await addonSigner();
  if (!signer) return progress("There is no secure-boot.json here, so the kernel's arguments are not signed now.");
  const { configuration } = await cluster.unary(ManagementRpc.getClusterInfo, {});
  const seconds = updateSettings.read(configuration).trial_timeout_seconds;
  // The empty list is signed too, so that taking the arguments away later needs no key.
  for (const words of [[], ...lists]) {
    await cluster.unary(KernelArgumentsRpc.putSignedArguments, {
      certificateFingerprint: signer.certificateFingerprint,
      arguments: words,
      tried: await signer.sign(triedText(words, seconds)),
      kept: words.length > 0 ? await signer.sign(keptText(words)) : null,
    });
  }
}
