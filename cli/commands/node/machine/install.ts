import type { Command } from "commander";
import { holdsData } from "../../../../lib/disks/content.ts";
import type { Endpoint } from "../../../../lib/network/endpoint.ts";
import { Code, failedWith } from "../../../../lib/rpc/status.ts";
import { Disk, MaintenanceRpc } from "../../../../proto/generated/index.ts";
import { withAllFields } from "../../../output/messages.ts";
import { type OutputOptions, outputOption, show, subcommand } from "../../../output/output.ts";
import { confirm, explainingInterrupt, progress, UsageError } from "../../../output/terminal.ts";
import type { GlobalOptions } from "../../../session/global-options.ts";
import { endpointOption } from "../../../session/node-access.ts";
import { codeOption, pair } from "../../../session/pairing.ts";
import { disksTable } from "./disks.ts";

const GOES_ON =
  "The machine goes on by itself, and its console shows how far it is. If it has stopped, run this again.";

interface Flags extends OutputOptions, GlobalOptions {
  endpoint: Endpoint;
  code: string;
  params: string;
  disk?: string[];
  dryRun?: boolean;
  yes?: boolean;
}

async function install({
  endpoint,
  code,
  params,
  disk: selectors = [],
  dryRun,
  yes,
  timeout,
  output,
}: Flags): Promise<void> {
  if (selectors.length > 2) throw new UsageError("Give --disk once, or twice for a mirror.");
  const { parameters } = await (await import("../../../settings/parameters-file.ts")).readParametersAndWarn(params);
  const { caller } = await pair(endpoint, code, timeout);
  const request = { parameters, disks: selectors };
  try {
    const { disks, planId } = await caller.unary(
      MaintenanceRpc.install,
      { ...request, dryRun: true },
      { timeoutMs: Math.max(timeout, 60_000) },
    );
    const result = { disks: disks.map((each) => withAllFields(Disk, each)), outcome: dryRun ? "planned" : "installed" };
    const erased = disks.length > 1 ? "These disks are erased, and mirror each other" : "This disk is erased";
    progress(
      disks.length > 0
        ? `${erased}:\n${disksTable(disks)}`
        : "The machine has started from its own disk, so nothing is erased.",
    );
    if (dryRun) return show(output, result, () => "Nothing was changed.");
    const used = disks.filter(holdsData).map(({ path, content }) => `${path} holds data (${content}).`);
    if (used.length > 0) await confirm(`${used.join(" ")} Erase it?`, yes);
    await explainingInterrupt(GOES_ON, async () => {
      for await (const { step } of caller.stream(MaintenanceRpc.install, { ...request, planId }))
        if (step) progress(step);
    }).catch((error) => {
      throw failedWith(error, Code.UNAVAILABLE)
        ? new Error(`The connection was lost. ${GOES_ON}`, { cause: error })
        : error;
    });
    const { bootstrap } = parameters;
    const next = bootstrap
      ? bootstrap.restore
        ? "cluster restore FILE --endpoint ADDRESS"
        : "cluster claim --endpoint ADDRESS"
      : "node list";
    show(output, result, () => `The machine is starting as a node. Next: cairnctl ${next}`);
  } finally {
    caller.close();
  }
}

export function addInstallCommand(node: Command): void {
  const example =
    "cairnctl node install --endpoint 192.0.2.10 --code 7K2M-9QXD-4HTB-W0ZC --params node.yaml --disk /dev/nvme0n1";
  subcommand(node, "install", "install a machine that is in maintenance mode, and give it its parameters", example)
    .addOption(endpointOption("the address on the machine's console").makeOptionMandatory())
    .addOption(codeOption().makeOptionMandatory())
    .requiredOption("--params <file>", "the node's parameters")
    .option(
      "--disk <selector>",
      "a path or an expression; twice for a mirror (default: the only disk)",
      (value, earlier: string[] = []) => [...earlier, value],
    )
    .option("--dry-run", "only show what would be erased")
    .option("-y, --yes", "erase a disk that holds data without asking")
    .addOption(outputOption())
    .action((_flags, command: Command) => install(command.optsWithGlobals()));
}
