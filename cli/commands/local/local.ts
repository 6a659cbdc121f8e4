import { type Command, InvalidArgumentError, Option } from "commander";
import { parseSize } from "../../../lib/text/sizes.ts";
import { MAX_MACHINES } from "../../../local/record/address-plan.ts";
import { hooksNamed } from "../../extensions/extensions.ts";
import { parseDuration } from "../../output/duration.ts";
import { outputOption, pluginOption, sectorSizeOption, subcommand, withoutOption } from "../../output/output.ts";
import { addLocalMachineCommands } from "./machines.ts";

function count(least: number): (text: string) => number {
  return (text) => {
    if (/^\d{1,2}$/.test(text) && Number(text) >= least && Number(text) <= MAX_MACHINES) return Number(text);
    throw new InvalidArgumentError(`Give a whole number from ${least} to ${MAX_MACHINES}.`);
  };
}

const patienceOption = (): Option =>
  new Option("--wait <duration>", "how long any one step may take (default: 15m, or 3m in a sandbox)").argParser(
    (text) => parseDuration(text),
  );

function addDiskSize(text: string, earlier: number[] = []): number[] {
  const bytes = parseSize(text);
  if (!bytes) throw new InvalidArgumentError("Give a size with a unit, such as 20GiB, 20Gi or 20G.");
  return [...earlier, bytes];
}

export async function addLocalCommands(program: Command): Promise<void> {
  const local = subcommand(program, "local", "run clusters on this machine", "cairnctl local up");

  const up = subcommand(
    local,
    "up",
    "make a cluster, or start the one that exists, and wait until it is healthy",
    "cairnctl local up --control-planes 3 --workers 2",
  )
    .option("--name <name>", "the name of the cluster and of its context", "local")
    .addOption(
      new Option("--driver <driver>", "virtual machines, or namespaces, which are faster and need root")
        .choices(["qemu", "sandbox"])
        .default("qemu"),
    )
    .option("--control-planes <count>", "how many nodes run the control plane", count(1), 1)
    .option("--workers <count>", "how many other nodes", count(0), 0)
    .option("-f, --file <file>", "a cluster file to apply, with whose fixed settings a new cluster is founded")
    .option("--offline", "let no traffic leave the cluster's network")
    .option("--secure-boot", "sign the image, and give the machines firmware that enforces it; needs qemu")
    .option("--image <file>", "a raw or qcow2 disk image for qemu (default: build one)")
    .addOption(pluginOption().conflicts("image"))
    .addOption(withoutOption().conflicts("image"))
    .addOption(patienceOption())
    .addOption(outputOption())
    .action(async (flags, command) => (await import("./up.ts")).up(flags, command));
  for (const { name, optionHelp } of await hooksNamed("local")) up.option(`--no-${name}`, optionHelp);

  subcommand(local, "add", "boot one more node, without roles, and print its ID", "cairnctl local add --no-approve")
    .option("--params <file>", "the node's parameters (default: register with this cluster)")
    .option("--no-params", "give it none, and return at power-on: it waits in maintenance mode")
    .option("--no-approve", "leave the node waiting for approval")
    .option("--disk <size>", "give it one more blank disk, such as 20GiB; may be repeated; needs qemu", addDiskSize)
    .addOption(
      new Option("--boot <medium>", "with iso or pxe its disk is blank; pxe needs image serve (default: disk)").choices(
        ["disk", "iso", "pxe"],
      ),
    )
    .addOption(sectorSizeOption("the logical sectors of its disks (default: 512)"))
    .option("--nocloud <directory>", "give it these files as a NoCloud volume, and no other parameters unless --params")
    .option("--name <name>", "the local cluster (default: the selected context's, or the only one)")
    .addOption(patienceOption())
    .addOption(outputOption())
    .action(async (flags, command) => (await import("./add.ts")).add(flags, command));

  subcommand(
    local,
    "exec <command...>",
    "run a program of this machine inside the cluster's network, at the router's address, and exit as it does",
    "cairnctl local exec -- curl http://10.70.0.11:30080",
  )
    .option("--name <name>", "the local cluster (default: the selected context's, or the only one)")
    .action(async (argv, _flags, command) => (await import("./exec.ts")).exec(argv, command));

  addLocalMachineCommands(local);
}
