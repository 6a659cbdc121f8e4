// Confirming network settings that are on trial, which takes a connection made after they took effect.
import { type Endpoint, formatEndpoint } from "../lib/endpoint.ts";
import { messageOf } from "../lib/errors.ts";
import { type Caller, Channel } from "../lib/rpc/channel.ts";
import { Code, failedWith } from "../lib/rpc/status.ts";
import { type Network, Node, NodeNetworkRpc } from "../proto/generated/index.ts";
import { directEndpoint } from "./addresses.ts";
import type { Context } from "./context-file.ts";
import type { Target } from "./node-access.ts";
import { openSession } from "./session.ts";
import { NotYet, type Patience, waitUntil } from "./waiting.ts";

/** An address that has just gone answers nothing, so each round of attempts is short. */
const ATTEMPT_MS = 3000;

/** Where the node may answer under the new settings, other than through the control plane. */
export async function likelyEndpoints(context: Context, target: Target, network: Network | null): Promise<Endpoint[]> {
  const fixed = (network?.interfaces ?? []).flatMap(({ addresses }) => addresses.map((text) => text.split("/")[0]));
  const found = await Promise.all(
    [target.record?.status?.externalAddress, ...fixed].map((externalAddress) =>
      directEndpoint(context, Node.create({ id: target.id, status: { externalAddress } })),
    ),
  );
  const all = [...(target.caller instanceof Channel ? [target.caller.endpoint] : []), ...found];
  return [...new Map(all.flatMap((endpoint) => (endpoint ? [[formatEndpoint(endpoint), endpoint]] : []))).values()];
}

/** Tries the control plane and each endpoint side by side, over new connections each time, until one gets through. */
export function confirmTrial(
  context: Context,
  request: { nodeId: string; trialId: string },
  endpoints: readonly Endpoint[],
  patience: Patience,
): Promise<void> {
  return waitUntil("the node to answer under its new settings", patience, async ({ signal }) => {
    const direct = endpoints.map((endpoint) => new Channel(endpoint, context.credentials, request.nodeId));
    const callers = [...direct, openSession(context, ATTEMPT_MS).client];
    const confirm = (caller: Caller) =>
      caller.unary(NodeNetworkRpc.confirmNetwork, request, { signal, timeoutMs: ATTEMPT_MS });
    try {
      await Promise.any(callers.map(confirm));
    } catch (error) {
      const { errors } = error as AggregateError;
      const final = errors.find((each) => !failedWith(each, Code.UNAVAILABLE, Code.DEADLINE_EXCEEDED, Code.ABORTED));
      const answer = errors.find((each) => failedWith(each, Code.ABORTED));
      throw final ?? new NotYet(answer ? messageOf(answer) : "it cannot be reached");
    } finally {
      for (const caller of callers) caller.close();
    }
  });
}
