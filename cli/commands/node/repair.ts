import type { Command } from "commander";
import type { Endpoint } from "../../../lib/network/endpoint.ts";
import { Channel } from "../../../lib/rpc/channel.ts";
import { provenClusterInfo } from "../../../lib/rpc/speakers.ts";
import { Code, failedWith } from "../../../lib/rpc/status.ts";
import { formatSize } from "../../../lib/text/sizes.ts";
import { DataUsage, type Directory, ManagementRpc, RecoveryRpc, UpkeepRpc } from "../../../proto/generated/index.ts";
import { knownSpeakers } from "../../contexts/speakers.ts";
import { toJson } from "../../output/messages.ts";
import { type OutputOptions, outputOption, show, subcommand, table } from "../../output/output.ts";
import { confirm, progress } from "../../output/terminal.ts";
import { LOOK_MS } from "../../output/waiting.ts";
import { directEndpoint, endpointsOf } from "../../session/addresses.ts";
import { dialNode, directOption, endpointOption, onNode, type Target } from "../../session/node-access.ts";
import { nameOf, resolveNode, showOutcome } from "../../session/nodes.ts";
import { connected, type Session } from "../../session/session.ts";

async function usage({ id, caller, timeoutMs }: Target, path: string | undefined, { output }: OutputOptions) {
  const found = await caller.unary(UpkeepRpc.getDataUsage, { nodeId: id, path }, { timeoutMs });
  const rows = found.entries.map((entry) => [formatSize(entry.sizeBytes), entry.path]);
  const free = `${formatSize(found.freeBytes)} of ${formatSize(found.totalBytes)} are free.`;
  show(output, toJson(DataUsage, found), () => `${table([["SIZE", "PATH"], ...rows])}\n${free}`);
}

interface RemoveFlags extends OutputOptions {
  yes?: boolean;
  force?: boolean;
  ifExists?: boolean;
}

async function remove(target: Target, path: string, { yes, force, ifExists, output }: RemoveFlags): Promise<void> {
  const { id, hostname, caller, timeoutMs } = target;
  const even = force ? ", even if a pod has it mounted" : "";
  await confirm(`Delete ${path}, and all that is in it, from ${nameOf(target)}${even}?`, yes);
  const removed = await caller
    .unary(UpkeepRpc.removeData, { nodeId: id, path, force }, { timeoutMs })
    .catch((error) => {
      if (!ifExists || !failedWith(error, Code.NOT_FOUND)) throw error;
    });
  if (!removed) return showOutcome(output, target, "has nothing at that path.", { outcome: "absent", path });
  for (const mount of removed.mounts) progress(`It was in use: ${mount}. Restart that pod.`);
  const result = { id, hostname, outcome: "deleted", path, mounts: removed.mounts };
  show(output, result, () => `Deleted it from ${nameOf(target)}.`);
}

/**
 * The directory with the latest epoch, since the context's endpoints may lead to the old cluster as well as the new.
 */
async function latestDirectory({ context, client }: Session): Promise<Directory | null> {
  const known = { caCertificate: context.credentials.caCertificate, speakers: await knownSpeakers(context) };
  const ask = (endpoint: Endpoint) => {
    const channel = new Channel(endpoint, context.credentials, undefined, { accepts: () => true });
    const info = provenClusterInfo(channel, known, { timeoutMs: LOOK_MS });
    return info
      .then(
        ({ directory }) => directory ?? [],
        () => [],
      )
      .finally(() => channel.close());
  };
  const found = (await Promise.all((await endpointsOf(context)).map(ask))).flat();
  return found.sort((a, b) => b.epoch - a.epoch)[0] ?? (await client.unary(ManagementRpc.getClusterInfo, {})).directory;
}

async function redirect(
  session: Session,
  name: string,
  flags: OutputOptions & { endpoint?: Endpoint; yes?: boolean },
): Promise<void> {
  const { client, context, timeoutMs } = session;
  const directory = await latestDirectory(session);
  const record = flags.endpoint ? undefined : await resolveNode(client, name);
  const endpoint = flags.endpoint ?? (record && (await directEndpoint(context, record)));
  if (!endpoint) throw new Error("The node must be dialled directly. Give its address with --endpoint.");
  const target = await dialNode(endpoint, record?.id ?? name, context, timeoutMs);
  try {
    const to = directory?.nodes.map(({ address }) => address).join(", ");
    const loss = "It drops the roles that it does not have there, and their data.";
    await confirm(`Point ${nameOf(target)} at the control plane at ${to}? ${loss}`, flags.yes);
    await target.caller.unary(RecoveryRpc.redirectNode, { directory }, { timeoutMs });
    showOutcome(flags.output, target, `now looks for the cluster at ${to}.`, { outcome: "redirected" });
  } finally {
    target.caller.close();
  }
}

export function addNodeMendingCommands(node: Command): void {
  const disk = subcommand(
    node,
    "disk",
    "win back space on a data partition, and wipe or mirror a disk",
    "cairnctl node disk usage m1",
  );
  subcommand(disk, "usage <node> [path]", "show what takes the space", "cairnctl node disk usage m1 plugins")
    .addOption(directOption())
    .addOption(outputOption())
    .action(onNode(usage));
  subcommand(
    disk,
    "remove <node> <path>",
    "delete a file or a directory, unless it is the node's own state or etcd's",
    "cairnctl node disk remove m1 plugins/backup/cairn-0123456789ab-20300101T000000Z.age",
  )
    .addOption(directOption())
    .option("--force", "delete it even if it is, holds or lies in a volume that a pod has mounted")
    .option("-y, --yes", "delete without asking")
    .option("--if-exists", "succeed if there is nothing at that path")
    .addOption(outputOption())
    .action(onNode(remove));

  subcommand(
    node,
    "redirect <node>",
    "tell a node where the control plane is, as after a restore",
    "cairnctl node redirect w1 --endpoint 192.0.2.31",
  )
    .addOption(endpointOption("dial the node here (default: its last known address)"))
    .option("-y, --yes", "go ahead without asking")
    .addOption(outputOption())
    .action(connected(redirect));
}
