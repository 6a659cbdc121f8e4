import { Code, failedWith, hasFault, RpcError } from "../../../lib/rpc/status.ts";
import type { ClusterView, Leader, Statement } from "../../../proto/generated/index.ts";
import type { Scope } from "../../runtime/scope.ts";
import { nextChange, type Watchable } from "../../runtime/value.ts";
import { askAny, contactsIn, inOrderOfAsking, spreadOf } from "./contacts.ts";
import { type Asker, requestStatement } from "./statements.ts";

const PROMPT_ANSWER_MS = 3000;
/** After this many the node goes on regardless, because only a full search finds a control plane that has moved. */
const MAX_TRIES = 5;

function leaderIn({ leaderId, directory }: Statement): Leader | undefined {
  const leader = directory?.nodes.find(({ id }) => id === leaderId);
  return directory && leader ? { nodeId: leaderId, address: leader.address, epoch: directory.epoch } : undefined;
}

/**
 * Resolves when a node that has just booted may turn to its cluster, with the leader if it has learnt of one. In a large
 * cluster it makes one call, which goes through a member to the leader. A node that boots alone gets a prompt answer and
 * goes on. Without one it may be one of thousands, whose handshakes would keep the leader from hearing anybody, so it
 * tries again at a random time. So nodes arrive only as fast as the control plane can answer.
 */
export async function awaitTurn(
  scope: Scope,
  asker: Asker,
  view: Watchable<ClusterView | null>,
  onWait: (why: string) => void,
): Promise<Leader | undefined> {
  const spreadMs = spreadOf(asker.id, view.get());
  for (let tries = 1; spreadMs > 0; tries++) {
    const contacts = inOrderOfAsking(contactsIn(asker.id, view.get())).slice(0, 1);
    try {
      const statement = await askAny(scope.signal, contacts, asker.credentials, (channel, signal) =>
        requestStatement(channel, asker, { signal, timeoutMs: PROMPT_ANSWER_MS }),
      );
      return leaderIn(statement);
    } catch (error) {
      if (!(error instanceof RpcError)) throw error;
      // Waiting does not help a node that has missed a rotation of the CA.
      if (hasFault(error, "other-cluster") || !failedWith(error, Code.UNAVAILABLE, Code.RESOURCE_EXHAUSTED)) break;
    }
    if (tries === MAX_TRIES) break;
    const waitMs = Math.random() * spreadMs * tries;
    onWait(
      `the cluster is large and has not answered at once, so this node asks again in ${Math.ceil(waitMs / 1000)} s`,
    );
    // The view changes if the node is redirected to a restored cluster.
    await nextChange(scope.signal, [view], waitMs);
  }
  return undefined;
}
