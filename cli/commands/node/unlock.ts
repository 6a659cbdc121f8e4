import type { Command } from "commander";
import { sameBytes } from "../../../lib/formats/protobuf.ts";
import { passphraseOf, recoveryKeyFor } from "../../../lib/pki/recovery-key.ts";
import { MachineState, NodeServiceRpc, NodeState, type RecoveryChallenge } from "../../../proto/generated/index.ts";
import { findOwner, ownersIn, readOwner } from "../../contexts/owner.ts";
import { type OutputOptions, outputOption, show, subcommand } from "../../output/output.ts";
import { directOption, onNode, type Target } from "../../session/node-access.ts";
import { nameOf, showOutcome } from "../../session/nodes.ts";
import { fingerprintOption, ownerOption } from "../../session/trust-options.ts";

interface UnlockFlags extends OutputOptions {
  owner?: string;
  fingerprint?: string;
  printKey?: boolean;
}

async function recoveryKey({ owners = [] }: Target, { owner: given }: UnlockFlags, challenge: RecoveryChallenge) {
  const paths = given === undefined ? owners : [given];
  for (const path of paths) {
    const owner = await (given === undefined ? findOwner(path) : readOwner(path));
    const fitting = owner && ownersIn(owner).find(({ keys }) => sameBytes(keys.publicKey, challenge.ownerPublicKey));
    if (fitting) return recoveryKeyFor(fitting.keys, challenge);
  }
  throw new Error(`The key of this cluster's owner is not in ${paths.join(" or ")}. Name its file with --owner.`);
}

function checkFingerprint(target: Target, expected: string): void {
  if (!target.lockedKey)
    throw new Error("--fingerprint needs a direct connection. Give the node's address with --endpoint.");
  if (target.lockedKey !== expected) {
    throw new Error(`What answers as ${nameOf(target)} does not have that fingerprint. No key was sent.`);
  }
}

async function unlock(target: Target, flags: UnlockFlags): Promise<void> {
  const { id: nodeId, caller, record, timeoutMs } = target;
  if (record?.state === NodeState.NODE_STATE_DECOMMISSIONED && !flags.printKey) {
    throw new Error(`${nameOf(target)} is decommissioned, so its disk stays shut. "cairnctl node reset" wipes it, and
--print-key gives the key with which another machine can read it.`);
  }
  const { state, recovery } = await caller.unary(NodeServiceRpc.getStatus, { nodeId }, { timeoutMs });
  if (state !== MachineState.MACHINE_STATE_LOCKED && !flags.printKey)
    return showOutcome(flags.output, target, "is not locked.", { outcome: "not-locked" });
  if (!recovery) throw new Error(`${nameOf(target)} has no recovery key. "cairnctl node describe" shows its storage.`);
  if (flags.printKey) {
    const passphrase = passphraseOf(await recoveryKey(target, flags, recovery));
    return show(flags.output, { id: nodeId, hostname: target.hostname, recoveryKey: passphrase }, () => passphrase);
  }
  if (flags.fingerprint !== undefined) checkFingerprint(target, flags.fingerprint);
  // The key is derived for the ID that was asked for, whichever ID the node names, so a node gets only its own key.
  const key = await recoveryKey(target, flags, { ...recovery, nodeId });
  await caller.unary(NodeServiceRpc.unlock, { nodeId, recoveryKey: key }, { timeoutMs });
  showOutcome(flags.output, target, "is unlocked. It goes on booting, and renews its keys.", { outcome: "unlocked" });
}

export function addNodeUnlockCommand(node: Command): void {
  subcommand(node, "unlock <node>", "open a locked node's disk with the owner key", "cairnctl node unlock m2")
    .addOption(ownerOption())
    .addOption(fingerprintOption("--fingerprint", "send the key only to the node whose console shows this"))
    .option("--print-key", "send nothing; print the recovery key, which cryptsetup takes as a passphrase")
    .addOption(directOption())
    .addOption(outputOption())
    .action(onNode(unlock));
}
