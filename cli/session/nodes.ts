import { entryOf } from "../../lib/formats/protobuf.ts";
import type { Caller, CallOptions } from "../../lib/rpc/channel.ts";
import { excerpt, printable } from "../../lib/text/text.ts";
import {
  Health,
  ManagementRpc,
  type Node,
  NodeState,
  RolePhase,
  type WatchEvent,
} from "../../proto/generated/index.ts";
import { type Format, show } from "../output/output.ts";
import { NotYet, type Patience, waitUntil } from "../output/waiting.ts";

/** A hostname of this length does not match the start of an ID by chance. */
const DELIBERATE_PREFIX = 4;
/** The leader encodes an answer in one go, and does nothing else meanwhile. */
const PAGE_SIZE = 1000;

export interface Named {
  readonly id: string;
  readonly hostname: string;
}

/** The one node that NODE means: by ID, by hostname or by the start of an ID, in that order. */
export function matchNode<N extends Named>(nodes: readonly N[], text: string): N | undefined {
  const typed = text.toLowerCase();
  const byPrefix = ({ id }: N): boolean => id.startsWith(typed) || id.startsWith(`cairn-${typed}`);
  const ways: ((node: N) => boolean)[] = [
    ({ id }) => id === typed,
    // A node picks its own hostname, so it must not be approved in place of a node whose ID starts with that name.
    (node) => node.hostname.toLowerCase() === typed || (typed.length >= DELIBERATE_PREFIX && byPrefix(node)),
    byPrefix,
  ];
  const matches = typed === "" ? [] : (ways.map((way) => nodes.filter(way)).find(({ length }) => length > 0) ?? []);
  if (matches.length <= 1) return matches[0];
  const ids = matches.slice(0, 5).map(({ id }) => id);
  throw new Error(`"${excerpt(text)}" fits ${matches.length} nodes, such as ${ids.join(", ")}. Give more of an ID.`);
}

export function pickNode(nodes: readonly Node[], text: string): Node {
  const node = matchNode(nodes, text);
  if (!node) throw new Error(`No node is called "${excerpt(text)}". "cairnctl node list" shows them.`);
  return node;
}

/** A leader of the first release knows no pages, and gives every node at once. */
export async function listNodes(client: Caller, call?: CallOptions, filter = ""): Promise<Node[]> {
  const pages: Node[][] = [];
  let pageToken = "";
  do {
    const page = await client.unary(ManagementRpc.getNodes, { filter, pageSize: PAGE_SIZE, pageToken }, call);
    // Such a leader may also take over between two pages.
    pages.push(page.nodes.filter(({ id }) => id > pageToken));
    pageToken = page.nextPageToken;
  } while (pageToken !== "");
  return pages.flat();
}

/** The nodes by ID after each event of a watch, except while a snapshot is still arriving. */
export async function* wholeLists(events: AsyncIterable<WatchEvent>): AsyncGenerator<ReadonlyMap<string, Node>> {
  let nodes = new Map<string, Node>();
  let whole = false;
  for await (const event of events) {
    if (event.reset) nodes = new Map();
    for (const node of event.nodes) nodes.set(node.id, node);
    for (const id of event.deletedNodeIds) nodes.delete(id);
    whole = event.snapshotComplete || (whole && !event.reset);
    if (whole) yield nodes;
  }
}

export async function resolveNode(client: Caller, text: string): Promise<Node> {
  return pickNode(await listNodes(client), text);
}

export async function nodeWithId(client: Caller, id: string, call?: CallOptions): Promise<Node | undefined> {
  return (await client.unary(ManagementRpc.getNodes, { filter: `node.id == ${JSON.stringify(id)}` }, call)).nodes[0];
}

/** A node as messages name it. */
export function nameOf({ id, hostname }: Named): string {
  return hostname === "" || hostname === id ? id : `${printable(hostname)} (${id})`;
}

/** What shows that a node has yet to stop a role that it no longer holds. A node that is down is not waited for. */
function lingeringRole({ state, health, report }: Node, name: string): string | undefined {
  if (state !== NodeState.NODE_STATE_UP || health === Health.HEARTBEAT_TIMEOUT) return undefined;
  if (!report) return "it has sent this leader no heartbeat yet";
  // Nodes of the first release send no present roles, but name each unsettled one among their problems.
  const isUnsettled = report.problems.some((problem) => problem.startsWith(`${name} is `));
  const isPresent = isUnsettled || [...report.presentRoles, ...report.healthyRoles].includes(name);
  return isPresent ? `the node has not finished stopping ${name}` : undefined;
}

/** What keeps a role from being either in full service or wholly gone. */
export function unsettledRole(node: Node, name: string): string | undefined {
  const retiring = entryOf(node.retiringRoles, name);
  if (retiring) return `${name} is being wound down${retiring.waitingFor && `, waiting for ${retiring.waitingFor}`}`;
  const role = entryOf(node.roles, name);
  if (!role) return lingeringRole(node, name);
  if (role.waitingFor) return `${name} is waiting for ${role.waitingFor}`;
  if (role.phase !== RolePhase.ROLE_PHASE_ACTIVE) return `${name} is being taken in`;
  return node.report?.healthyRoles.includes(name) ? undefined : `${name} is not healthy yet`;
}

/** What keeps a node from being in full service. */
export function unreadiness(node: Node): string | undefined {
  if (node.state !== NodeState.NODE_STATE_UP) return "it is not UP yet";
  if (node.health !== Health.HEALTHY) return "it has sent no heartbeat";
  return Object.keys(node.roles)
    .map((role) => unsettledRole(node, role))
    .find(Boolean);
}

/** Waits until `missing` finds nothing to say of a node's record. */
export function waitForNode(
  client: Caller,
  named: Named,
  patience: Patience,
  missing: (node: Node) => string | undefined,
): Promise<Node> {
  return waitUntil(named.hostname || named.id, patience, async (call) => {
    const node = await nodeWithId(client, named.id, call);
    if (!node) throw new Error(`${nameOf(named)} has been deleted.`);
    const cause = missing(node);
    if (cause) throw new NotYet([cause, ...(node.report?.problems ?? [])].join("; "));
    return node;
  });
}

/** Prints what a command has done to a node: its names and `more` for programs, or one sentence about it for people. */
export function showOutcome(format: Format, node: Named, predicate: string, more: object = {}): void {
  show(format, { id: node.id, hostname: node.hostname, ...more }, () => `${nameOf(node)} ${predicate}`);
}
