import type { Command } from "commander";
import type { Method } from "../../../../lib/rpc/method.ts";
import { formatSize } from "../../../../lib/text/sizes.ts";
import { Disk, type DiskRequest, NodeDisksRpc } from "../../../../proto/generated/index.ts";
import { commandGroup } from "../../../extensions/contract.ts";
import { withAllFields } from "../../../output/messages.ts";
import { type OutputOptions, outputOption, show, subcommand, table } from "../../../output/output.ts";
import { confirm } from "../../../output/terminal.ts";
import { directOption, onNode, type Target } from "../../../session/node-access.ts";
import { nameOf } from "../../../session/nodes.ts";

type Flags = OutputOptions & { yes?: boolean };

export const DISK_HEADER = ["PATH", "SIZE", "MODEL", "SERIAL", "TRAITS", "CONTENT"];

export function diskRow(disk: Disk): string[] {
  const traits = (["boot", "rotational", "removable", "remote"] as const).filter((trait) => disk[trait]);
  const sectors = disk.sectorSize > 512 && disk.size > 0 ? [`${disk.sectorSize}-byte sectors`] : [];
  return [
    disk.path,
    formatSize(disk.size),
    disk.model,
    disk.serial,
    [...traits, ...sectors].join(","),
    disk.content || "blank",
  ];
}

export const disksTable = (disks: readonly Disk[]): string =>
  table([DISK_HEADER, ...disks.map((disk) => diskRow(disk).map((cell) => cell || "-"))]);

/** A disk may take a while to answer. */
const change = (
  { id, caller, timeoutMs }: Target,
  method: Method<DiskRequest, Disk>,
  disk: string,
  dryRun = false,
): Promise<Disk> => caller.unary(method, { nodeId: id, disk, dryRun }, { timeoutMs: Math.max(timeoutMs, 300_000) });

async function wipe(target: Target, selector: string, { yes, output }: Flags): Promise<void> {
  const found = await change(target, NodeDisksRpc.wipeDisk, selector, true);
  if (!found.blank)
    await confirm(`Wipe ${diskRow(found).filter(Boolean).join(", ")} of ${nameOf(target)}? All on it is lost.`, yes);
  const disk = found.blank ? found : await change(target, NodeDisksRpc.wipeDisk, found.path);
  show(output, withAllFields(Disk, disk), () => `${disk.path} is blank.`);
}

async function mirror(target: Target, selector: string, { output }: Flags): Promise<void> {
  const disk = await change(target, NodeDisksRpc.rebuildMirror, selector);
  const next = '"cairnctl cluster health" warns until that is done.';
  show(output, withAllFields(Disk, disk), () => `The mirror is being rebuilt onto ${disk.path}. ${next}`);
}

export function addWholeDiskCommands(node: Command): void {
  const disk = commandGroup(node, "disk");
  subcommand(
    disk,
    "wipe <node> <disk>",
    "make a disk blank; name it by its path or a selector",
    "cairnctl node disk wipe m1 /dev/sdb",
  )
    .addOption(directOption())
    .option("-y, --yes", "wipe without asking")
    .addOption(outputOption())
    .action(onNode(wipe));
  subcommand(
    disk,
    "mirror <node> <disk>",
    "rebuild a mirror that has lost a disk, onto a blank one",
    "cairnctl node disk mirror m1 /dev/sdb",
  )
    .addOption(directOption())
    .addOption(outputOption())
    .action(onNode(mirror));
}
