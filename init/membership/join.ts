import { messageOf } from "../../lib/errors.ts";
import { keyPairFromSeed } from "../../lib/identity.ts";
import { sameBytes } from "../../lib/protobuf.ts";
import { Code, failedWith, RpcError } from "../../lib/rpc/status.ts";
import { ClusterView, CuratorRpc, Node, NodeState as Standing } from "../../proto/generated/index.ts";
import type { Scope } from "../runtime/scope.ts";
import { nextChange, type Watchable } from "../runtime/value.ts";
import { askAny, type Contact } from "./contacts.ts";
import type { NodeStateStore } from "./node-state.ts";

const CALL_DEADLINE_MS = 20_000;
const ASK_AGAIN_MS = 2000;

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
): Promise<void> {
  const { joinKey, joinCertificate, caCertificate, clusterUnlockKey } = store.current.get();
  const credentials = { keys: keyPairFromSeed(joinKey), certificate: joinCertificate, caCertificate };
  // Roles start from the cache meanwhile, and an unreachable cluster is for the role watch to report.
  scope.healthy();
  for (;;) {
    try {
      const answer = await askAny(scope.signal, contacts.get(), credentials, (channel, signal) =>
        channel.unary(CuratorRpc.joinNode, { nodeId: id }, { signal, timeoutMs: CALL_DEADLINE_MS }),
      );
      if (!sameBytes(answer.clusterUnlockKey, clusterUnlockKey)) {
        throw new Error("the cluster holds another unlock key than this node deposited");
      }
      scope.log.info("joined");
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
      await nextChange(scope.signal, [contacts], ASK_AGAIN_MS);
    }
  }
}
