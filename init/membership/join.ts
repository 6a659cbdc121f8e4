import type { Credentials } from "../../lib/certificates.ts";
import { messageOf } from "../../lib/errors.ts";
import { keyPairFromSeed } from "../../lib/identity.ts";
import { Code, failedWith, RpcError } from "../../lib/rpc/status.ts";
import { ClusterView, CuratorRpc, Node, NodeState as Standing } from "../../proto/generated/index.ts";
import type { Scope } from "../runtime/scope.ts";
import { nextChange, type Value, type Watchable } from "../runtime/value.ts";
import { askAny, type Contact } from "./contacts.ts";
import type { NodeStateStore } from "./node-state.ts";

const CALL_DEADLINE_MS = 20_000;
export const ASK_AGAIN_MS = 2000;

/** The cluster's part of the disk's key. The credentials are the join key's. */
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
 * Proves the join key to the cluster, at boot and whenever `doubts` changes. The answer does not rest on the node's
 * certificate, so it is the one way for a node whose certificate is refused to learn that it is out for good.
 */
export async function join(
  scope: Scope,
  id: string,
  store: NodeStateStore,
  contacts: Watchable<readonly Contact[]>,
  doubts: Watchable<unknown>,
  unlockKey: Value<Uint8Array | undefined>,
): Promise<void> {
  const { joinKey, joinCertificate, caCertificate } = store.current.get();
  const credentials = { keys: keyPairFromSeed(joinKey), certificate: joinCertificate, caCertificate };
  // Roles start from the cache meanwhile, and an unreachable cluster is for the role watch to report.
  scope.healthy();
  for (;;) {
    try {
      unlockKey.set(await fetchUnlockKey(scope.signal, id, contacts.get(), credentials));
      scope.log.info("joined");
      scope.healthy();
      await nextChange(scope.signal, [doubts]);
    } catch (error) {
      if (!(error instanceof RpcError)) throw error;
      if (failedWith(error, Code.PERMISSION_DENIED)) {
        scope.log.warn(messageOf(error));
        await store.update((state) => {
          state.view ??= ClusterView.create();
          state.view.node = Node.create({ id, state: Standing.NODE_STATE_DECOMMISSIONED });
        });
        return scope.done();
      }
      if (failedWith(error, Code.NOT_FOUND)) scope.problem(messageOf(error));
      await nextChange(scope.signal, [contacts], ASK_AGAIN_MS);
    }
  }
}
