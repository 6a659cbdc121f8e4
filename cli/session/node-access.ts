// Reaching one node's own service: through the control plane where that works, and directly where it does not.
import { setTimeout as sleep } from "node:timers/promises";
import { type Command, InvalidArgumentError, Option } from "commander";
import { sameBytes } from "../../lib/formats/protobuf.ts";
import { type Endpoint, formatEndpoint, parseEndpoint } from "../../lib/network/endpoint.ts";
import { type Credentials, fingerprint, lockedNodeId, publicKeyOf } from "../../lib/pki/certificates.ts";
import { nodeIdFor } from "../../lib/pki/identity.ts";
import { isInMaintenance } from "../../lib/pki/pairing.ts";
import { type Caller, Channel } from "../../lib/rpc/channel.ts";
import { type Presented, peekCertificates } from "../../lib/rpc/first-contact.ts";
import { Code, failedWith } from "../../lib/rpc/status.ts";
import { messageOf } from "../../lib/text/errors.ts";
import { clusterDirectory } from "../../local/record/record.ts";
import { Health, type Node, NodeServiceRpc, NodeState } from "../../proto/generated/index.ts";
import type { Context } from "../contexts/context-file.ts";
import { loadContext, selectedContextName } from "../contexts/contexts.ts";
import { findOwner, ownerPath, ownersIn } from "../contexts/owner.ts";
import { progress } from "../output/terminal.ts";
import { LOOK_MS } from "../output/waiting.ts";
import { directEndpoint, endpointsOf } from "./addresses.ts";
import type { GlobalOptions } from "./global-options.ts";
import { listNodes, matchNode, type Named, nameOf, pickNode } from "./nodes.ts";
import { type Session, withSession } from "./session.ts";

/** How long to wait for the control plane before asking the nodes at the context's endpoints who they are. */
const QUORUM_PATIENCE_MS = 3000;
const DIAL_MS = 10_000;
const RIVAL_MS = 500;

/** One node, and the way to its NodeService. */
export interface Target extends Named {
  readonly caller: Caller;
  readonly timeoutMs: number;
  /** Absent if the cluster was not asked, or could not answer. */
  readonly record?: Node | undefined;
  /** Where the key of its owner may be. */
  readonly owners?: readonly string[];
  /** Set if the node was dialled and is locked: the fingerprint that its console shows. */
  readonly lockedKey?: string | undefined;
}

type Dialled = Target & { readonly caller: Channel };

export function endpointOption(description: string, flag = "--endpoint"): Option {
  return new Option(`${flag} <host:port>`, description).argParser((text) => {
    try {
      return parseEndpoint(text);
    } catch (error) {
      throw new InvalidArgumentError(messageOf(error));
    }
  });
}

export const directOption = (): Option =>
  endpointOption("dial the node here, even if it is not enrolled, or its storage is locked or damaged");

/** The ID of the node that holds the key which was presented, or the ID that a locked node claims. */
export function presentedId({ leaf }: Presented): string {
  const publicKey = publicKeyOf(leaf);
  if (!publicKey) throw new Error("What answers there is not a Cairn node. Check the endpoint.");
  return lockedNodeId(leaf) ?? nodeIdFor(publicKey);
}

/** Where an owner key for the context's cluster may be. */
function ownerPaths(context: Context | undefined): string[] {
  const local = context?.localCluster === undefined ? [] : [ownerPath(clusterDirectory(context.localCluster))];
  return [...local, ownerPath()];
}

/**
 * The credentials that a node may accept: the context's, if it has that CA or its parameters name it, or its owner's.
 */
async function* identities(
  context: Context | undefined,
  owners: readonly string[],
  caCertificate: Uint8Array,
): AsyncGenerator<Credentials> {
  if (context) yield { ...context.credentials, caCertificate };
  for (const path of owners) {
    const owner = await findOwner(path);
    for (const each of owner ? ownersIn(owner) : []) {
      yield await (await import("./claim.ts")).ownerCredentials(each, caCertificate);
    }
  }
}

/**
 * Dials one node. Unless the context's CA vouches for the node, `text` must be its whole ID, which is derived from its
 * key. A locked node cannot read its key, so the ID that it claims is accepted.
 */
export async function dialNode(
  endpoint: Endpoint,
  text: string,
  context: Context | undefined,
  timeoutMs: number,
  owners = ownerPaths(context),
): Promise<Dialled> {
  const presented = await peekCertificates(endpoint, timeoutMs);
  const [at, id] = [formatEndpoint(endpoint), presentedId(presented)];
  if (isInMaintenance(presented.leaf))
    throw new Error(
      `The machine at ${at} is in maintenance mode. "cairnctl node install" takes the code from its console.`,
    );
  const vouched = context && sameBytes(presented.root.raw, context.credentials.caCertificate);
  const lockedKey = lockedNodeId(presented.leaf) && fingerprint(presented.leaf.raw);
  if (!vouched && !lockedKey && text !== id) {
    throw new Error(`The node at ${at} says that it is ${id}, and no CA of yours vouches for it.
If its console shows that ID, give the whole ID as the node.`);
  }
  for await (const credentials of identities(context, owners, presented.root.raw)) {
    // A node that cannot renew its certificate must still be able to say why.
    const caller = new Channel(endpoint, credentials, id, { undated: true, bulk: true });
    try {
      const status = await caller.unary(NodeServiceRpc.getStatus, {}, { timeoutMs });
      if (!matchNode([status], text)) throw new Error(`The node at ${at} is ${nameOf(status)}, not ${text}.`);
      return { id, hostname: status.hostname, caller, timeoutMs, owners, lockedKey };
    } catch (error) {
      caller.close();
      if (!failedWith(error, Code.UNAUTHENTICATED)) throw error;
    }
  }
  throw new Error(`${id} accepts none of your keys. Choose its cluster with --context, or read its console.`);
}

/** Whichever node of the cluster answers at an endpoint. */
export async function reachEndpoint({ context, timeoutMs }: Session, endpoint: Endpoint): Promise<Dialled> {
  const presented = await peekCertificates(endpoint, timeoutMs);
  if (!sameBytes(presented.root.raw, context.credentials.caCertificate)) throw new Error("it is not of this cluster");
  return dialNode(endpoint, presentedId(presented), context, timeoutMs);
}

/** Asks the nodes at the context's endpoints who they are. Once one matches, the others get only a moment to answer. */
async function findAmongDialled({ context, timeoutMs }: Session, text: string): Promise<Target | undefined> {
  const found: Dialled[] = [];
  const dials = (await endpointsOf(context)).map(async (endpoint) => {
    found.push(await dialNode(endpoint, text, context, Math.min(timeoutMs, DIAL_MS)));
  });
  const all = Promise.allSettled(dials);
  const firstFit = Promise.any(dials).then(
    () => sleep(RIVAL_MS, undefined, { ref: false }),
    () => all,
  );
  await Promise.race([all, firstFit]);
  const target = matchNode([...new Map(found.map((each) => [each.id, each])).values()], text);
  void all.then(() => {
    for (const each of found) if (each !== target) each.caller.close();
  });
  return target && { ...target, timeoutMs };
}

/** The control plane passes calls on only to members that it can reach; any other node is dialled, if it can be. */
export async function reachRecorded({ client, context, timeoutMs }: Session, record: Node): Promise<Target> {
  const forwarded = {
    id: record.id,
    hostname: record.hostname,
    caller: client,
    timeoutMs,
    record,
    owners: ownerPaths(context),
  };
  if (record.state === NodeState.NODE_STATE_UP && record.health === Health.HEALTHY) return forwarded;
  const endpoint = await directEndpoint(context, record);
  const direct = endpoint && (await dialNode(endpoint, record.id, context, LOOK_MS).catch(() => undefined));
  return { ...forwarded, caller: direct?.caller ?? client, lockedKey: direct?.lockedKey };
}

export async function reachNode(session: Session, text: string): Promise<Target> {
  const timeoutMs = Math.min(session.timeoutMs, QUORUM_PATIENCE_MS);
  let nodes: Node[];
  try {
    nodes = await listNodes(session.client, { timeoutMs });
  } catch (error) {
    if (!failedWith(error, Code.UNAVAILABLE, Code.DEADLINE_EXCEEDED)) throw error;
    progress(`The control plane does not answer; asking ${text} directly.`);
    const target = await findAmongDialled(session, text);
    if (target) return target;
    if (error.code === Code.UNAVAILABLE || timeoutMs === session.timeoutMs) throw error;
    nodes = await listNodes(session.client);
  }
  // A node that cannot register has no record.
  const stranger = matchNode(nodes, text) ? undefined : await findAmongDialled(session, text);
  return stranger ?? reachRecorded(session, pickNode(nodes, text));
}

/** Makes the action of a command whose first operand is NODE and which takes `directOption`. */
export function onNode<Args extends unknown[]>(action: (target: Target, ...args: Args) => Promise<void>) {
  return async function (this: Command, text: string, ...args: Args): Promise<void> {
    const options = this.optsWithGlobals<GlobalOptions & { endpoint?: Endpoint; owner?: string }>();
    if (!options.endpoint) return withSession(this, async (session) => action(await reachNode(session, text), ...args));
    // A node that is founding its cluster can be asked before there is any context.
    const name = options.context ?? (await selectedContextName());
    const context = name === undefined ? undefined : await loadContext(name);
    const owners = options.owner === undefined ? undefined : [options.owner];
    const target = await dialNode(options.endpoint, text, context, options.timeout, owners);
    return action(target, ...args).finally(() => target.caller.close());
  };
}
