import type { Credentials } from "../../lib/certificates.ts";
import { API_PORT, type Endpoint, parseEndpoint } from "../../lib/endpoint.ts";
import { messageOf } from "../../lib/errors.ts";
import { Channel } from "../../lib/rpc/channel.ts";
import { Code, failedWith, RpcError } from "../../lib/rpc/status.ts";
import type { ClusterView } from "../../proto/generated/index.ts";
import { linked } from "../runtime/clock.ts";

export const LOOPBACK = "127.0.0.1";

/** A place where a curator may be. */
export interface Contact {
  readonly endpoint: Endpoint;
  /** The node that must answer there, if that is known. */
  readonly nodeId?: string;
}

export function contactOf(self: string, nodeId: string, address: string): Contact {
  return { nodeId, endpoint: { host: nodeId === self ? LOOPBACK : address, port: API_PORT } };
}

export function seedContacts(seeds: readonly string[]): Contact[] {
  return seeds.map((seed) => ({ endpoint: parseEndpoint(seed) }));
}

/** The control plane's nodes. */
export function membersIn(self: string, view: ClusterView | null): Contact[] {
  const known = (view?.directory?.nodes ?? []).filter(({ id, address }) => id === self || address !== "");
  return known.map(({ id, address }) => contactOf(self, id, address));
}

/** The directory's nodes, and the seeds too: a seed may be a name that outlives them all. */
export function contactsIn(self: string, view: ClusterView | null): Contact[] {
  const contacts = membersIn(self, view);
  const isNew = ({ endpoint }: Contact): boolean =>
    !contacts.some((other) => other.endpoint.host === endpoint.host && other.endpoint.port === endpoint.port);
  return [...contacts, ...seedContacts(view?.seeds ?? []).filter(isNew)];
}

/**
 * Makes a repeatable call at every contact, for credentials other than the shared connection's. The first answer
 * wins, and so does the first refusal: only an unreachable curator says nothing about the rest.
 */
export async function askAny<T>(
  signal: AbortSignal,
  contacts: readonly Contact[],
  credentials: Credentials,
  call: (channel: Channel, signal: AbortSignal) => Promise<T>,
): Promise<T> {
  const asking = linked(signal);
  // After a long outage no curator has a valid certificate until it has answered its own node. A seed must have one,
  // since any former node could be at its address.
  const channels = contacts.map(
    ({ endpoint, nodeId }) => new Channel(endpoint, credentials, nodeId, { undated: nodeId !== undefined }),
  );
  const ask = (channel: Channel): Promise<T> =>
    call(channel, asking.signal).catch((error: unknown) => {
      if (!failedWith(error, Code.UNAVAILABLE, Code.DEADLINE_EXCEEDED)) asking.abort(error);
      throw error;
    });
  try {
    return await Promise.any(channels.map(ask));
  } catch (error) {
    asking.signal.throwIfAborted();
    const causes = (error as AggregateError).errors.map(messageOf);
    throw new RpcError(Code.UNAVAILABLE, causes.join("; ") || "no control-plane node is known");
  } finally {
    asking.abort();
    for (const channel of channels) channel.close();
  }
}
