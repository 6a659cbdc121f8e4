import type { Command } from "commander";
import { joinUpload } from "../../../lib/bundle/pieces.ts";
import { upload } from "../../../lib/rpc/channel.ts";
import { Code, failedWith } from "../../../lib/rpc/status.ts";
import { messageOf } from "../../../lib/text/errors.ts";
import { NodeServiceRpc, NodeUpdateRpc, type SlotChange, SlotState } from "../../../proto/generated/index.ts";
import { versionRules } from "../../extensions/extensions.ts";
import { checkNodeUpdate } from "../../operations/bundle-compatibility.ts";
import { warnOfLostQuorum } from "../../operations/quorum-warning.ts";
import { showLastShutdown } from "../../operations/shutdown-progress.ts";
import { type OutputOptions, outputOption, subcommand } from "../../output/output.ts";
import { explainingInterrupt, progress } from "../../output/terminal.ts";
import { NotYet, waitOption, waitUntil } from "../../output/waiting.ts";
import { directOption, onNode, type Target } from "../../session/node-access.ts";
import { nameOf, showOutcome } from "../../session/nodes.ts";

interface WaitFlags extends OutputOptions {
  wait: number | false;
}

/** Waits until the node has settled on a version, and throws unless that is the one it set out for. */
async function awaitOutcome(target: Target, change: SlotChange, { wait, output }: WaitFlags): Promise<void> {
  const to = { version: change.version, slot: change.slot };
  const leaving = `is rebooting into version ${change.version}, in slot ${change.slot}.`;
  if (wait === false) return showOutcome(output, target, leaving, { outcome: "rebooting", ...to });
  progress(`${nameOf(target)} ${leaving}`);
  const advice = `${target.hostname} goes on by itself. "cairnctl node describe ${target.hostname}" shows which version it settles on.`;
  const settled = waitUntil(target.hostname, { ms: wait, onProgress: progress }, async (call) => {
    const { status, problems } = await target.caller
      .unary(NodeServiceRpc.getStatus, { nodeId: target.id }, call)
      .catch((error) => {
        throw failedWith(error, Code.UNAVAILABLE, Code.DEADLINE_EXCEEDED)
          ? new NotYet("it has not come back yet")
          : error;
      });
    const slot = status?.slots.find(({ name }) => name === change.slot);
    if (!slot || status?.bootId === change.bootId)
      throw new NotYet(["it has not come back yet", ...problems].join("; "));
    if (!slot.running) {
      const cause = slot.failure ? `failed: ${slot.failure}` : "was not started";
      throw new Error(`${nameOf(target)} is back on version ${status?.version}. Version ${change.version} ${cause}`);
    }
    if (slot.state !== SlotState.SLOT_STATE_GOOD) throw new NotYet(slot.failure || problems.join("; "));
  });
  await explainingInterrupt(advice, () => settled);
  await showLastShutdown(target);
  showOutcome(output, target, `runs version ${change.version}.`, { outcome: "running", ...to });
}

async function update(target: Target, path: string, flags: WaitFlags): Promise<void> {
  const { uploading, withBundle } = await import("../../operations/bundle-upload.ts");
  const advice = `Unless "cairnctl node describe ${target.hostname}" shows it rebooting, it keeps its version, but may have lost the one in its idle slot: run this command again.`;
  const change = await withBundle(path, async (bundle) => {
    await checkNodeUpdate(await versionRules(), target, bundle);
    await warnOfLostQuorum(target);
    const sending = uploading(bundle, "Finishing the slot", (pieces) =>
      upload(target.caller, NodeUpdateRpc.installUpdate, joinUpload({ nodeId: target.id }, pieces)),
    ).catch((error: unknown) => {
      if (!failedWith(error, Code.UNAVAILABLE)) throw error;
      throw new Error(
        `The update was cut off: ${messageOf(error)}\n"cairnctl node describe" shows what the slots hold.`,
      );
    });
    return explainingInterrupt(advice, () => sending);
  });
  await awaitOutcome(target, change, flags);
}

async function rollback(target: Target, flags: WaitFlags): Promise<void> {
  const { id, caller, timeoutMs } = target;
  const { status } = await caller.unary(NodeServiceRpc.getStatus, { nodeId: id }, { timeoutMs });
  await warnOfLostQuorum(target);
  const request = { nodeId: id, bootId: status?.bootId };
  await awaitOutcome(target, await caller.unary(NodeUpdateRpc.rollback, request, { timeoutMs }), flags);
}

function withOutcomeFlags(command: Command): Command {
  return command
    .addOption(waitOption("it has settled on a version", "30m").default(1_800_000, "30m"))
    .option("--no-wait", "return as soon as it begins to reboot")
    .addOption(directOption())
    .addOption(outputOption());
}

export function addNodeUpdateCommands(node: Command): void {
  withOutcomeFlags(
    subcommand(
      node,
      "update <node> <bundle>",
      "write a version to a node's idle slot and boot it; the node goes back by itself if it is not healthy",
      "cairnctl node update m2 cairn-1.5.0.bundle",
    ),
  ).action(onNode(update));

  withOutcomeFlags(
    subcommand(
      node,
      "rollback <node>",
      "reboot a node into the version in its other slot",
      "cairnctl node rollback m2",
    ),
  ).action(onNode(rollback));
}
