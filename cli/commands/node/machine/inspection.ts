// The commands that show what one would log in to see.
import type { Command } from "commander";
import type { Codec } from "../../../../lib/formats/protobuf.ts";
import type { Method } from "../../../../lib/rpc/method.ts";
import { formatSize } from "../../../../lib/text/sizes.ts";
import { excerpt } from "../../../../lib/text/text.ts";
import {
  Disk,
  Hardware,
  KernelLink,
  KernelRoute,
  Mount,
  NodeInspectionRpc,
  NodeServiceRpc,
  Process,
  Socket,
} from "../../../../proto/generated/index.ts";
import { formatDuration } from "../../../output/duration.ts";
import { hardwareFacts } from "../../../output/hardware-views.ts";
import { toJson, withAllFields } from "../../../output/messages.ts";
import { factSheet } from "../../../output/node-views.ts";
import { type OutputOptions, outputOption, show, subcommand, table } from "../../../output/output.ts";
import { directOption, type Target } from "../../../session/node-access.ts";
import { codeOption, onMachine } from "../../../session/pairing.ts";
import { DISK_HEADER, diskRow } from "./disks.ts";

type Show = (target: Target, options: OutputOptions) => Promise<void>;
type Cell = string | number;

const ask = <T>({ id, caller, timeoutMs }: Target, method: Method<{ nodeId: string }, T>): Promise<T> =>
  caller.unary(method, { nodeId: id }, { timeoutMs });

/** `method` answers with one list, and nothing else. */
function listing<T extends object, Key extends string>(
  method: Method<{ nodeId: string }, Record<Key, T[]>>,
  key: Key,
  codec: Codec<T>,
  header: string[],
  row: (item: T) => Cell[],
): Show {
  return async (target, { output }) => {
    const items = (await ask(target, method))[key];
    const rows = (): string[][] => items.map((item) => row(item).map((cell) => `${cell}` || "-"));
    show(
      output,
      items.map((item) => withAllFields(codec, item)),
      () => table([header, ...rows()]),
    );
  };
}

async function hardware(target: Target, { output }: OutputOptions): Promise<void> {
  const found = await ask(target, NodeServiceRpc.getHardware);
  const Cards = found.adapters.map(
    ({ name, driver, speedMbps }) => `${name}: ${driver || "no driver"}${speedMbps ? `, ${speedMbps} Mb/s` : ""}`,
  );
  show(output, toJson(Hardware, found), () => factSheet({ ...hardwareFacts(found), Cards }));
}

const { getLinks, getRoutes, getProcesses, getMounts, getSockets } = NodeInspectionRpc;
const COMMANDS: Record<string, readonly [summary: string, show: Show]> = {
  disks: [
    "list a node's disks, and what is on each",
    listing(NodeServiceRpc.getDisks, "disks", Disk, DISK_HEADER, diskRow),
  ],
  links: [
    "list a node's network links",
    listing(
      getLinks,
      "links",
      KernelLink,
      ["NAME", "KIND", "STATE", "MAC", "MTU", "DRIVER", "PCI", "IN", "ADDRESSES"],
      (link) => [
        link.name,
        link.kind,
        link.state,
        link.mac,
        link.mtu,
        link.driver,
        link.pci,
        link.master,
        link.addresses.join(","),
      ],
    ),
  ],
  routes: [
    "list a node's routes",
    listing(getRoutes, "routes", KernelRoute, ["TO", "VIA", "LINK", "METRIC", "TABLE", "FROM"], (route) => [
      route.to,
      route.type === "unicast" ? route.via : route.type,
      route.link,
      route.metric,
      route.table,
      route.protocol,
    ]),
  ],
  processes: [
    "list a node's processes, pods' included",
    listing(
      getProcesses,
      "processes",
      Process,
      ["PID", "PARENT", "UID", "STATE", "MEMORY", "CPU", "COMMAND"],
      (each) => [
        each.pid,
        each.parentPid,
        each.uid,
        each.state,
        formatSize(each.memoryBytes),
        formatDuration(each.cpuSeconds * 1000),
        excerpt(each.command, 120),
      ],
    ),
  ],
  mounts: [
    "list a node's mounts",
    listing(
      getMounts,
      "mounts",
      Mount,
      ["TYPE", "SIZE", "USED", "SOURCE", "TARGET"],
      ({ type, sizeBytes, usedBytes, source, target }) => [
        type,
        sizeBytes ? formatSize(sizeBytes) : "",
        sizeBytes ? formatSize(usedBytes) : "",
        excerpt(source, 40),
        target,
      ],
    ),
  ],
  sockets: [
    "list the TCP and UDP sockets of a node's own network",
    listing(getSockets, "sockets", Socket, ["PROTOCOL", "STATE", "LOCAL", "REMOTE", "PID", "PROCESS"], (each) => [
      each.protocol,
      each.state,
      each.local,
      each.remote,
      each.pid || "",
      each.process,
    ]),
  ],
  hardware: ["show a node's processors, memory, disks and network cards", hardware],
};

export function addInspectionCommands(node: Command): void {
  for (const [name, [summary, action]] of Object.entries(COMMANDS)) {
    subcommand(node, `${name} [node]`, summary, `cairnctl node ${name} m1 -o yaml`)
      .addOption(directOption())
      .addOption(codeOption())
      .addOption(outputOption())
      .action(onMachine(action));
  }
}
