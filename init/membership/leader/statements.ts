// How a node makes sure that it is talking to the control plane. docs/security.md gives the rules and their reasons.

import { formatEndpoint } from "../../../lib/network/endpoint.ts";
import { acceptedCas, type Credentials } from "../../../lib/pki/certificates.ts";
import type { Channel } from "../../../lib/rpc/channel.ts";
import { newNonce, verifyStatement } from "../../../lib/rpc/statement.ts";
import { Code, failedWith, RpcError } from "../../../lib/rpc/status.ts";
import { messageOf } from "../../../lib/text/errors.ts";
import { CuratorRpc, type Statement } from "../../../proto/generated/index.ts";
import { askAny, type Contact } from "./contacts.ts";

const CALL_DEADLINE_MS = 5000;

/** Who asks: the node's ID, and the credentials of either of its keys. */
export interface Asker {
  readonly id: string;
  readonly credentials: Credentials;
}

/** Throws UNIMPLEMENTED if the node, or the leader behind it, runs the first release, which signs nothing. */
export async function requestStatement(
  channel: Channel,
  { id, credentials }: Asker,
  call: { signal?: AbortSignal; timeoutMs: number },
): Promise<Statement> {
  const nonce = newNonce();
  const answer = await channel.unary(CuratorRpc.getStatement, { nonce, nodeId: id }, call);
  const statement = acceptedCas(credentials)
    .map((ca) => verifyStatement(answer, ca, nonce))
    .find(Boolean);
  if (statement?.nodeId === id) return statement;
  const at = formatEndpoint(channel.endpoint);
  throw new RpcError(Code.UNAVAILABLE, `${at}: the node there cannot prove that it speaks for the control plane`);
}

/**
 * Asks whichever nodes are at the contacts' addresses until one gives a statement that `isOfUse` accepts. The signature
 * is the proof, so it does not matter who passes the statement on, and a refusal does not end the search.
 */
export function findStatement(
  signal: AbortSignal,
  contacts: readonly Contact[],
  asker: Asker,
  isOfUse: (statement: Statement) => boolean,
): Promise<Statement | undefined> {
  const ask = async (channel: Channel, asking: AbortSignal): Promise<Statement> => {
    const call = { signal: asking, timeoutMs: CALL_DEADLINE_MS };
    const statement = await requestStatement(channel, asker, call).catch((error: unknown) => {
      throw new RpcError(Code.UNAVAILABLE, messageOf(error));
    });
    if (isOfUse(statement)) return statement;
    throw new RpcError(Code.UNAVAILABLE, "the statement is not about this node's cluster");
  };
  const anyone = contacts.map(({ endpoint }) => ({ endpoint }));
  return askAny(signal, anyone, asker.credentials, ask).catch((error: unknown) => {
    if (failedWith(error, Code.UNAVAILABLE)) return undefined;
    throw error;
  });
}
