import { API_PORT } from "../../lib/network/endpoint.ts";
import { Channel, Code, RpcError } from "../../lib/rpc/rpc-api.ts";
import type { LocalNode } from "./built-in-services.ts";

const CONNECT_WITHIN_MS = 20_000;

type Caller = Pick<LocalNode, "credentials">;

export interface Peer {
  readonly id: string;
  readonly address: string | undefined;
}

/** A connection of its own to another node, or to this one. The caller closes it. */
export function channelTo(node: Caller, { id, address }: Peer): Channel {
  const credentials = node.credentials.get();
  if (!credentials || !address) throw new RpcError(Code.UNAVAILABLE, `there is no way to reach ${id} yet`);
  return new Channel({ host: address, port: API_PORT }, credentials, id, {
    connectWithinMs: CONNECT_WITHIN_MS,
    bulk: true,
  });
}

/** Runs `work` on such a connection, and closes it. */
export async function calling<T>(node: Caller, peer: Peer, work: (channel: Channel) => Promise<T>): Promise<T> {
  const channel = channelTo(node, peer);
  try {
    return await work(channel);
  } finally {
    channel.close();
  }
}
