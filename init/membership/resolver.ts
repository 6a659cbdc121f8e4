import type { Credentials } from "../../lib/certificates.ts";
import { messageOf } from "../../lib/errors.ts";
import { Channel } from "../../lib/rpc/channel.ts";
import { Code, failedWith } from "../../lib/rpc/status.ts";
import { CuratorRpc, type Leader } from "../../proto/generated/index.ts";
import { linked, sleep } from "../runtime/clock.ts";
import type { Scope } from "../runtime/scope.ts";
import { nextChange, type Watchable } from "../runtime/value.ts";
import type { Connection } from "./connection.ts";
import type { Contact } from "./contacts.ts";

const ASK_AGAIN_MS = 500;

export interface ResolverInputs {
  readonly credentials: Credentials;
  /** The leader according to this node's own control plane, if it has one. */
  readonly localLeader: Watchable<Leader | undefined>;
  readonly contacts: Watchable<readonly Contact[]>;
  /** Called when a curator refuses the node's certificate. */
  onRefusal(): void;
}

/**
 * Keeps the connection pointed at the leader. A control plane on this node knows best. Otherwise every contact is
 * asked, and the latest answer followed, for as long as heartbeats go unanswered.
 */
export async function resolveLeader(scope: Scope, connection: Connection, inputs: ResolverInputs): Promise<void> {
  const { credentials, localLeader, contacts } = inputs;
  const follow = (leader: Leader | undefined): void => connection.follow(leader, credentials);
  scope.defer(() => follow(undefined));
  localLeader.subscribe(scope.signal, follow);
  follow(localLeader.get());
  scope.healthy();
  for (;;) {
    const search = linked(scope.signal);
    if (!localLeader.get() && !connection.confirmed.get()) {
      for (const contact of contacts.get()) void listenTo(scope, search.signal, contact, inputs, follow);
    }
    await nextChange(scope.signal, [localLeader, connection.confirmed, contacts]).finally(() => search.abort());
  }
}

async function listenTo(
  scope: Scope,
  signal: AbortSignal,
  { endpoint, nodeId }: Contact,
  { credentials, onRefusal }: ResolverInputs,
  follow: (leader: Leader) => void,
): Promise<void> {
  const channel = new Channel(endpoint, credentials, nodeId);
  let lastFailure = "";
  while (!signal.aborted) {
    try {
      for await (const leader of channel.stream(CuratorRpc.watchLeader, {}, { signal })) {
        if (leader.nodeId && !signal.aborted) follow(leader);
      }
    } catch (error) {
      if (failedWith(error, Code.UNAUTHENTICATED)) onRefusal();
      const failure = messageOf(error);
      if (!signal.aborted && failure !== lastFailure) scope.log.info("asking %s who leads: %s", endpoint.host, failure);
      lastFailure = failure;
    }
    await sleep(signal, ASK_AGAIN_MS * (1 + Math.random())).catch(() => {});
  }
  channel.close();
}
