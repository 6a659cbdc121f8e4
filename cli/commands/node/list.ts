import { setTimeout as sleep } from "node:timers/promises";
import type { Command } from "commander";
import { Code, failedWith } from "../../../lib/rpc/status.ts";
import { messageOf } from "../../../lib/text/errors.ts";
import { jsonText } from "../../../lib/text/text.ts";
import { ManagementRpc, type Node } from "../../../proto/generated/index.ts";
import { NODE_HEADER, nodeJson, nodeRow, nodeTable } from "../../output/node-views.ts";
import { type Format, type OutputOptions, outputOption, show, subcommand, table } from "../../output/output.ts";
import { progress } from "../../output/terminal.ts";
import { listNodes, wholeLists } from "../../session/nodes.ts";
import { connected, type Session } from "../../session/session.ts";

const RECONNECT_MS = 1000;

interface ListFlags extends OutputOptions {
  filter?: string;
  watch?: boolean;
}

/** Yields the whole list, at first and after each change. Once the watch has begun, it resumes after any outage. */
async function* watchNodes({ client }: Session, filter: string | undefined): AsyncGenerator<Node[]> {
  for (let state: "starting" | "watching" | "lost" = "starting"; ; await sleep(RECONNECT_MS)) {
    try {
      for await (const nodes of wholeLists(client.stream(ManagementRpc.watchNodes, { filter }))) {
        if (state === "lost") progress("Watching again.");
        state = "watching";
        yield [...nodes.values()].sort((a, b) => a.id.localeCompare(b.id));
      }
    } catch (error) {
      if (state === "starting" || !failedWith(error, Code.UNAVAILABLE, Code.DEADLINE_EXCEEDED)) throw error;
      if (state === "watching") progress(`The watch was cut off, and will resume: ${messageOf(error)}`);
      state = "lost";
    }
  }
}

/** Prints a row whenever it changes, under a header that is printed once. */
async function printRows(lists: AsyncIterable<Node[]>): Promise<void> {
  let shown: Map<string, string[]> | undefined;
  for await (const nodes of lists) {
    const rows = new Map(nodes.map((node) => [node.id, nodeRow(node)]));
    const changed = [...rows].flatMap(([id, row]) => (row.join() === shown?.get(id)?.join() ? [] : [row]));
    const gone = [...(shown ?? [])].flatMap(([id, row]) => (rows.has(id) ? [] : [[...row.slice(0, 2), "GONE"]]));
    // The unchanged rows are laid out too, so that the columns keep their places.
    const fresh = [...(shown ? [] : [NODE_HEADER]), ...changed, ...gone];
    const lines = table([...fresh, NODE_HEADER, ...rows.values()]).split("\n");
    for (const line of lines.slice(0, fresh.length)) console.log(line);
    shown = rows;
  }
}

/** Prints the whole list whenever it changes: as one line of JSON, or as one YAML document. */
async function printLists(lists: AsyncIterable<Node[]>, format: Format): Promise<void> {
  let shown = "";
  for await (const nodes of lists) {
    const list = nodes.map(nodeJson);
    const essence = JSON.stringify(list.map((node) => ({ ...node, timeSinceHeartbeat: undefined })));
    if (essence === shown) continue;
    shown = essence;
    console.log(format === "json" ? jsonText(list) : "---");
    if (format === "yaml") show(format, list, String);
  }
}

async function list(session: Session, { filter, watch, output }: ListFlags): Promise<void> {
  if (watch) {
    const lists = watchNodes(session, filter);
    return output === "table" ? printRows(lists) : printLists(lists, output);
  }
  const nodes = await listNodes(session.client, undefined, filter);
  show(output, nodes.map(nodeJson), () => nodeTable(nodes));
}

export function addNodeListCommand(node: Command): void {
  subcommand(
    node,
    "list",
    "show the cluster's nodes",
    `cairnctl node list --filter 'node.state == NODE_STATE_UP && "consensus" in node.roles'`,
  )
    .option("--filter <cel>", "only the nodes for which this expression over `node` is true")
    .option("-w, --watch", "keep printing changes; as JSON, the whole list on one line each time")
    .addOption(outputOption())
    .action(connected(list));
}
