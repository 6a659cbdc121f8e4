// Whether a node that a client has dialled speaks for the control plane. Every node's certificate comes from the same
// CA, so the handshake alone does not show it.
import { type ClusterInfo, ManagementRpc } from "../../proto/generated/index.ts";
import { succeeds } from "../pki/lineage.ts";
import type { CallOptions, Channel } from "./channel.ts";
import { connectionError } from "./failures.ts";
import { newNonce, speakersIn, verifyStatement } from "./statement.ts";

/** What a client knows of the control plane before it dials. */
export interface KnownControlPlane {
  readonly caCertificate: Uint8Array;
  /** The IDs of its nodes. Empty until the client has seen a statement, which the first release does not make. */
  readonly speakers: readonly string[];
}

/** Whether the node is trusted without a statement. */
export function isKnownSpeaker({ peerId = "" }: Channel, { speakers }: KnownControlPlane): boolean {
  return speakers.length === 0 || speakers.includes(peerId);
}

/** Asks a node about its cluster, and throws unless it is in the control plane. The channel must keep to one node. */
export async function provenClusterInfo(
  channel: Channel,
  known: KnownControlPlane,
  call: CallOptions,
): Promise<ClusterInfo> {
  const nonce = newNonce();
  const info = await channel.unary(ManagementRpc.getClusterInfo, { nonce }, call);
  // During a rotation the leader signs with the new CA's key before every node has a certificate from it.
  const signer = succeeds(info.caCertificate, known.caCertificate) ? info.caCertificate : known.caCertificate;
  const statement = info.statement && verifyStatement(info.statement, signer, nonce);
  const isProven = info.statement
    ? speakersIn(statement?.directory).includes(channel.peerId ?? "")
    : isKnownSpeaker(channel, known);
  if (!isProven) throw connectionError(channel.endpoint, "not-control-plane");
  return info;
}
