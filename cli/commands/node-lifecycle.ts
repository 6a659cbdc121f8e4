import type { Command } from "commander";
import { Health, ManagementRpc, NodeServiceRpc } from "../../proto/generated/index.ts";
import { directOption, onNode, type Target } from "../node-access.ts";
import { nameOf, resolveNode, unreadiness, waitForNode } from "../nodes.ts";
import { subcommand } from "../output.ts";
import { connected, type Session } from "../session.ts";
import { confirm, progress } from "../terminal.ts";
import { NotYet, type Patience, waitOption, waitUntil } from "../waiting.ts";
import { reset } from "./node-reset.ts";

const NO_DRAIN = ["--no-drain", "stop its pods where they are, instead of first moving them to other nodes"] as const;

interface PowerFlags {
  drain: boolean;
  wait?: number;
}

interface DeleteFlags {
  bypassHasRoles?: boolean;
  bypassNotDecommissioned?: boolean;
  yes?: boolean;
}

async function waitForNewBoot(target: Target, oldBoot: string, patience: Patience): Promise<void> {
  const { id, caller, record } = target;
  const rebooting = "it has not come back yet";
  // Only a healthy node is reached through the cluster, which then knows best whether it is in service again.
  if (record?.health === Health.HEALTHY) {
    await waitForNode(caller, target, patience, (node) =>
      node.status?.bootId === oldBoot ? rebooting : unreadiness(node),
    );
    return;
  }
  await waitUntil(target.hostname, patience, async (call) => {
    const { status } = await caller.unary(NodeServiceRpc.getStatus, { nodeId: id }, call);
    if (status?.bootId === oldBoot) throw new NotYet(rebooting);
  });
}

async function reboot(target: Target, { wait, drain }: PowerFlags): Promise<void> {
  const { id, caller, timeoutMs } = target;
  const { bootId } = await caller.unary(NodeServiceRpc.reboot, { nodeId: id, skipDrain: !drain }, { timeoutMs });
  if (!wait) return console.log(`${nameOf(target)} is rebooting.`);
  await waitForNewBoot(target, bootId, { ms: wait, onProgress: progress });
  console.log(`${nameOf(target)} has rebooted.`);
}

async function powerOff(target: Target, { drain }: PowerFlags): Promise<void> {
  const { id, caller, timeoutMs } = target;
  await caller.unary(NodeServiceRpc.powerOff, { nodeId: id, skipDrain: !drain }, { timeoutMs });
  console.log(`${nameOf(target)} is powering off.`);
}

async function decommission({ client }: Session, name: string, { yes }: { yes?: boolean }): Promise<void> {
  const node = await resolveNode(client, name);
  await confirm(`Decommission ${nameOf(node)}? It loses its roles and can never rejoin as itself.`, yes);
  await client.unary(ManagementRpc.decommissionNode, { id: node.id });
  console.log(`${nameOf(node)} is decommissioned.`);
}

async function remove({ client }: Session, name: string, { yes, ...bypasses }: DeleteFlags): Promise<void> {
  const node = await resolveNode(client, name);
  await confirm(`Delete ${nameOf(node)} from the cluster's records?`, yes);
  await client.unary(ManagementRpc.deleteNode, { id: node.id, ...bypasses });
  console.log(`${nameOf(node)} is deleted.`);
}

export function addNodeLifecycleCommands(node: Command): void {
  subcommand(node, "reboot <node>", "stop a node's work in order, and restart it", "cairnctl node reboot m2 --wait")
    .option(...NO_DRAIN)
    .addOption(waitOption("it is back"))
    .addOption(directOption())
    .action(onNode(reboot));

  subcommand(node, "poweroff <node>", "stop a node's work in order, and turn it off", "cairnctl node poweroff m2")
    .option(...NO_DRAIN)
    .addOption(directOption())
    .action(onNode(powerOff));

  subcommand(
    node,
    "decommission <node>",
    "take a node out for good: withdraw its roles and refuse its credentials",
    "cairnctl node decommission m2",
  )
    .option("-y, --yes", "do not ask first")
    .action(connected(decommission));

  subcommand(node, "delete <node>", "forget a node that is decommissioned or not approved", "cairnctl node delete m2")
    .option("--bypass-has-roles", "although it has roles")
    .option("--bypass-not-decommissioned", "although it is not decommissioned")
    .option("-y, --yes", "do not ask first")
    .action(connected(remove));

  subcommand(node, "reset <node>", "wipe a node, so that it registers anew under a new ID", "cairnctl node reset m2")
    .addOption(waitOption("its roles are wound down").default(600_000, "10m"))
    .addOption(directOption())
    .option("-y, --yes", "do not ask first")
    .action(connected(reset));
}
