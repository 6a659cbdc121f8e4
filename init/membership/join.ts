import type { Credentials } from "../../lib/pki/certificates.ts";
import { Code, failedWith, RpcError } from "../../lib/rpc/status.ts";
import { messageOf } from "../../lib/text/errors.ts";
import { CuratorRpc } from "../../proto/generated/index.ts";
import type { Scope } from "../runtime/scope.ts";
import { nextChange, type Value, type Watchable } from "../runtime/value.ts";
import { isExpelled } from "./facts.ts";
import { askAny, type Contact } from "./leader/contacts.ts";
import type { Verifier } from "./leader/verifier.ts";
import { joinCredentials, type NodeStateStore } from "./node-state.ts";

const CALL_DEADLINE_MS = 20_000;
export const ASK_AGAIN_MS = 2000;

/** Fetches the cluster's part of the disk's key. `credentials` must be those of the join key. */
export async function fetchUnlockKey(
  signal: AbortSignal,
  nodeId: string,
  contacts: readonly Contact[],
  credentials: Credentials,
): Promise<Uint8Array> {
  const answer = await askAny(signal, contacts, credentials, (channel, asking) =>
    channel.unary(CuratorRpc.joinNode, { nodeId }, { signal: asking, timeoutMs: CALL_DEADLINE_MS }),
  );
  return answer.clusterUnlockKey;
}

/**
 * Proves the join key to the cluster, at boot and whenever `doubts` changes. The answer does not depend on the node's
 * certificate, so it is the only way for a node whose certificate is refused to learn that it is decommissioned. A
 * denial alone changes nothing: the verifier must find a statement that says the same.
 */
export async function join(
  scope: Scope,
  id: string,
  store: NodeStateStore,
  verifier: Verifier,
  contacts: Watchable<readonly Contact[]>,
  doubts: Watchable<unknown>,
  unlockKey: Value<Uint8Array | undefined>,
): Promise<void> {
  // This is healthy at once: roles start from the stored view, and the heartbeat reports an unreachable cluster.
  scope.healthy();
  for (;;) {
    try {
      const credentials = joinCredentials(store.current.get());
      unlockKey.set(await fetchUnlockKey(scope.signal, id, contacts.get(), credentials));
      scope.log.info("joined");
      scope.healthy();
      await nextChange(scope.signal, [doubts]);
    } catch (error) {
      if (!(error instanceof RpcError)) throw error;
      if (failedWith(error, Code.PERMISSION_DENIED)) {
        await verifier.refresh(scope.signal);
        if (isExpelled(store.current.get())) return scope.done();
        scope.problem(
          `${messageOf(error)}, but no signed statement says so, and the node keeps its keys and roles. If it was decommissioned, run "cairnctl node reset"`,
        );
      }
      if (failedWith(error, Code.NOT_FOUND)) scope.problem(messageOf(error));
      await nextChange(scope.signal, [contacts], ASK_AGAIN_MS);
    }
  }
}
