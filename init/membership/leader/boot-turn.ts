import { Code, failedWith, RpcError } from "../../../lib/rpc/status.ts";
import type { ClusterView } from "../../../proto/generated/index.ts";
import { sleep } from "../../runtime/clock.ts";
import type { Scope } from "../../runtime/scope.ts";
import { askAny, contactsIn, inOrderOfAsking, spreadOf } from "./contacts.ts";
import { type Asker, requestStatement } from "./statements.ts";

const PROMPT_ANSWER_MS = 3000;

/**
 * Resolves when a node that has just booted may turn to its cluster. In a large cluster it makes one call, which
 * goes through a member to the leader. A node that boots alone gets a prompt answer and goes on. Without one it may be
 * one of thousands, whose handshakes would keep the leader from hearing anybody, so it waits for a random turn.
 */
export async function awaitTurn(
  scope: Scope,
  asker: Asker,
  view: ClusterView | null,
  onWait: (why: string) => void,
): Promise<void> {
  const spreadMs = spreadOf(asker.id, view);
  if (spreadMs === 0) return;
  const contacts = inOrderOfAsking(contactsIn(asker.id, view)).slice(0, 1);
  try {
    await askAny(scope.signal, contacts, asker.credentials, (channel, asking) =>
      requestStatement(channel, asker, { signal: asking, timeoutMs: PROMPT_ANSWER_MS }),
    );
  } catch (error) {
    if (!(error instanceof RpcError)) throw error;
    if (!failedWith(error, Code.UNAVAILABLE, Code.RESOURCE_EXHAUSTED)) return;
    const waitMs = Math.random() * spreadMs;
    onWait(
      `the cluster is large and has not answered at once, so this node asks again in ${Math.ceil(waitMs / 1000)} s`,
    );
    await sleep(scope.signal, waitMs);
  }
}
