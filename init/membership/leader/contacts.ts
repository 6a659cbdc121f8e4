import { API_PORT, type Endpoint, parseEndpoint } from "../../../lib/network/endpoint.ts";
import type { Credentials } from "../../../lib/pki/certificates.ts";
import { succeeds } from "../../../lib/pki/lineage.ts";
import { Channel } from "../../../lib/rpc/channel.ts";
import { successorAt } from "../../../lib/rpc/first-contact.ts";
import { Code, ConnectionError, failedWith, faultsOf, RpcError } from "../../../lib/rpc/status.ts";
import { messageOf } from "../../../lib/text/errors.ts";
import type { ClusterView, Directory } from "../../../proto/generated/index.ts";
import { linked, sleep } from "../../runtime/clock.ts";

export const LOOPBACK = "127.0.0.1";
const NEXT_CONTACT_MS = 500;
const PEEK_DEADLINE_MS = 5000;

/** A place where a curator may be. */
export interface Contact {
  readonly endpoint: Endpoint;
  /** The node that must answer there, if that is known. */
  readonly nodeId?: string;
  /** The nodes of which one must answer, if `nodeId` is unset. With neither, any node may, and it is not trusted. */
  readonly oneOf?: readonly string[] | undefined;
  /** See `spreadOf`. */
  readonly spreadMs?: number;
}

/**
 * The time over which the nodes of a large cluster spread their tries. It is zero in a small cluster, and for the control
 * plane's own nodes, which all the others wait for.
 */
export function spreadOf(self: string, view: ClusterView | null): number {
  return isListedIn(view?.directory, self) ? 0 : (view?.directory?.arrivalSpreadMs ?? 0);
}

/** How long a contact may take before the next one is asked too. */
export function patienceMs({ spreadMs = 0 }: Contact): number {
  return Math.max(NEXT_CONTACT_MS, spreadMs / 10);
}

/** The pause after a failed try. Thousands of nodes that each paused for `usualMs` would let no try succeed. */
export function pauseMs(spreadMs: number, usualMs: number): number {
  return Math.max(usualMs, spreadMs * (0.5 + Math.random()));
}

/**
 * A consensus member follows only its own epoch, because a later one would take its role, and with it its copy of the
 * state. Only an operator may redirect it there.
 */
export function mayFollow(leaderEpoch: number, ownEpoch: number, inControlPlane: boolean): boolean {
  return inControlPlane ? leaderEpoch === ownEpoch : leaderEpoch >= ownEpoch;
}

export function isListedIn(directory: Directory | null | undefined, nodeId: string): boolean {
  return directory?.nodes.some(({ id }) => id === nodeId) ?? false;
}

export function dial({ endpoint, nodeId, oneOf }: Contact, credentials: Credentials, undated = false): Channel {
  const accepts = nodeId === undefined ? (peer: string): boolean => oneOf?.includes(peer) ?? true : undefined;
  return new Channel(endpoint, credentials, nodeId, { undated, accepts });
}

export function contactOf(self: string, nodeId: string, address: string): Contact {
  return { nodeId, endpoint: { host: nodeId === self ? LOOPBACK : address, port: API_PORT } };
}

export function seedContacts(seeds: readonly string[], oneOf?: readonly string[]): Contact[] {
  return seeds.map((seed) => ({ endpoint: parseEndpoint(seed), oneOf }));
}

/** Drops the seeds that are a member's address, because the directory tracks that member's moves and its removal. */
export function prunedSeeds({ seeds, directory }: ClusterView): string[] {
  const isListed = ({ host, port }: Endpoint): boolean =>
    port === API_PORT && (directory?.nodes.some(({ address }) => address === host) ?? false);
  return seeds.filter((seed) => !isListed(parseEndpoint(seed)));
}

/** A decommissioned member stays in the directory until etcd has removed it, but it is no longer trusted. */
function believedIn(view: ClusterView | null): Directory["nodes"] {
  const hasDeparted = (nodeId: string): boolean => view?.access?.departedNodes.some(({ id }) => id === nodeId) ?? false;
  return (view?.directory?.nodes ?? []).filter(({ id }) => !hasDeparted(id));
}

/** The control plane's nodes. */
export function membersIn(self: string, view: ClusterView | null): Contact[] {
  const known = believedIn(view).filter(({ id, address }) => id === self || address !== "");
  return known.map(({ id, address }) => contactOf(self, id, address));
}

/** The directory's nodes, and the seeds too: a seed may be a name that outlives their addresses. */
export function contactsIn(self: string, view: ClusterView | null): Contact[] {
  const contacts = membersIn(self, view);
  const isNew = ({ endpoint }: Contact): boolean =>
    !contacts.some((other) => other.endpoint.host === endpoint.host && other.endpoint.port === endpoint.port);
  const members = believedIn(view).map(({ id }) => id);
  const all = [...contacts, ...seedContacts(view?.seeds ?? [], members).filter(isNew)];
  return all.map((contact) => ({ ...contact, spreadMs: spreadOf(self, view) }));
}

/** This node first, then the other members in a random order, then the seeds, of which some may be long gone. */
export function inOrderOfAsking(contacts: readonly Contact[]): Contact[] {
  const rankOf = ({ endpoint, nodeId }: Contact): number =>
    Math.random() + (nodeId === undefined ? 2 : Number(endpoint.host !== LOOPBACK));
  const ranked = contacts.map((contact) => ({ contact, rank: rankOf(contact) }));
  return ranked.sort((a, b) => a.rank - b.rank).map(({ contact }) => contact);
}

/**
 * Makes a repeatable call with credentials other than the shared connection's. A handshake is expensive when thousands
 * of nodes start at once, so a further contact is asked only when the last has failed or is slow. The first answer or
 * refusal ends the search, and only an unreachable curator lets it go on.
 */
export async function askAny<T>(
  signal: AbortSignal,
  contacts: readonly Contact[],
  credentials: Credentials,
  call: (channel: Channel, signal: AbortSignal) => Promise<T>,
): Promise<T> {
  const asking = linked(signal);
  const ask = async (contact: Contact): Promise<T> => {
    asking.signal.throwIfAborted();
    // The certificate's dates are ignored: after a long outage, no curator has a valid certificate until it has
    // answered its own node.
    const channel = dial(contact, credentials, true);
    try {
      return await call(channel, asking.signal);
    } catch (error) {
      if (!failedWith(error, Code.UNAVAILABLE, Code.DEADLINE_EXCEEDED)) asking.abort(error);
      throw error;
    } finally {
      channel.close();
    }
  };
  let turn: Promise<unknown> = Promise.resolve();
  const answers = inOrderOfAsking(contacts).map((contact) => {
    const answer = turn.then(() => ask(contact));
    const failed = new Promise((resolve) => answer.catch(resolve));
    turn = turn.then(() => Promise.race([failed, sleep(asking.signal, patienceMs(contact)).catch(() => {})]));
    return answer;
  });
  try {
    return await Promise.any(answers);
  } catch (error) {
    asking.signal.throwIfAborted();
    // The messages are sorted, so that the same failure reads the same each time.
    const { errors } = error as AggregateError;
    const message = errors.map(messageOf).sort().join("; ") || "no control-plane node is known";
    if (errors.every((each) => each instanceof ConnectionError)) {
      throw new ConnectionError(message, errors.flatMap(faultsOf));
    }
    throw new RpcError(Code.UNAVAILABLE, message);
  } finally {
    asking.abort();
  }
}

/** The CA that a contact presents, if that has replaced `ca` in a rotation which this node has missed. */
export async function findSuccessor(contacts: readonly Contact[], ca: Uint8Array): Promise<Uint8Array | undefined> {
  const found = await Promise.all(contacts.map(({ endpoint }) => successorAt(endpoint, ca, PEEK_DEADLINE_MS)));
  return found.reduce((latest, each) => (each && (!latest || succeeds(each, latest)) ? each : latest), undefined);
}
