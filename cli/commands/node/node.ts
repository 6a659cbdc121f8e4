import type { Command } from "commander";
import { type OutputOptions, outputOption, subcommand } from "../../output/output.ts";
import { connected } from "../../session/session.ts";
import { addNodeChangeCommands } from "./changes.ts";
import { addNodeLifecycleCommands } from "./lifecycle.ts";
import { addNodeListCommand } from "./list.ts";
import { addCaptureCommand } from "./machine/capture.ts";
import { addWholeDiskCommands } from "./machine/disks.ts";
import { addInspectionCommands } from "./machine/inspection.ts";
import { addInstallCommand } from "./machine/install.ts";
import { addNodeNetworkCommands } from "./network.ts";
import { addNodePowerCommands } from "./power.ts";
import { addNodeMendingCommands } from "./repair.ts";
import { addNodeStatusCommands } from "./status.ts";
import { addNodeUnlockCommand } from "./unlock.ts";
import { addNodeUpdateCommands } from "./update.ts";

export function addNodeCommands(program: Command): void {
  const node = subcommand(program, "node", "inspect and manage nodes", "cairnctl node list");
  addNodeListCommand(node);
  addNodeStatusCommands(node);
  addInspectionCommands(node);
  addCaptureCommand(node);
  addInstallCommand(node);
  addNodeChangeCommands(node);
  subcommand(
    node,
    "configure <node> <path=value...>",
    "give a node values of its own, all or none; PATH- returns one to the cluster's value",
    "cairnctl node configure m1 plugins.balancer.port=8080",
  )
    .addOption(outputOption())
    .action(
      connected(async (session, name: string, operands: string[], flags: OutputOptions) =>
        (await import("../configure.ts")).configureNode(session, name, operands, flags),
      ),
    );
  addNodeNetworkCommands(node);
  addNodePowerCommands(node);
  addNodeLifecycleCommands(node);
  addNodeUpdateCommands(node);
  addNodeMendingCommands(node);
  addWholeDiskCommands(node);
  addNodeUnlockCommand(node);
}
