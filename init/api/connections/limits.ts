// Limits on what one caller may use of a node. Callers are told apart by their keys, since 5,000 nodes may share one
// address.
import type { Principal } from "../../../lib/pki/certificates.ts";
import { MAX_REQUEST_BYTES } from "../../../lib/rpc/method.ts";
import type { Rate } from "./pacer.ts";

export type Kind = Principal["kind"];

export const MAX_CONNECTIONS = 20_000;
/** Every node of the largest cluster may dial a new leader in the same moment. */
export const MAX_HANDSHAKES = 6000;
/** Limits the connections of all callers without a certificate together, since a new key costs them nothing. */
export const MAX_STRANGERS = 1024;
/** Limits the connections of one key. A control-plane node opens one for each call that it passes on to a node. */
export const MAX_CONNECTIONS_OF = { user: 256, node: 1024 };
/** Limits one caller's calls in progress, whether they come directly or are passed on. */
export const MAX_CALLS = 128;
/**
 * Limits the calls in progress that one control-plane node passes on for callers without a certificate. It leaves half
 * of that node's connection to other callers.
 */
export const MAX_FORWARDED_STRANGERS = 512;
export const MAX_SCRAPES = 32;

/** For each address. A handshake that shows a key of the cluster counts for that key instead, up to the same rate. */
export const HANDSHAKE_RATE: Rate = { burst: 500, perSecond: 100 };
/** For each key of the cluster, apart from the control plane's, whose connections carry other callers' calls. */
export const CALL_RATE: Rate = { burst: 1000, perSecond: 500 };
/** For each address, because a new key costs a stranger nothing. Registrations are among these calls. */
export const STRANGER_CALL_RATE: Rate = { burst: 500, perSecond: 200 };

/**
 * HTTP/2 makes a client's calls wait once it is at the limit. A node's limit is high because a follower's one
 * connection to the leader carries the calls of all its callers.
 */
export const PER_CONNECTION: Readonly<Record<Kind, { calls: number; requestBytes: number }>> = {
  stranger: { calls: 2, requestBytes: 64 * 1024 },
  user: { calls: 64, requestBytes: MAX_REQUEST_BYTES },
  node: { calls: 1024, requestBytes: MAX_REQUEST_BYTES },
};
