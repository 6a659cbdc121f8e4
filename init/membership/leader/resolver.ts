// Finds the cluster's leader. `contacts.ts` lists the nodes to ask, `connection.ts` is the shared channel that the
// resolver points at the leader, and `verifier.ts` checks that leader against a statement (`statements.ts`).

import type { Credentials } from "../../../lib/pki/certificates.ts";
import type { Channel } from "../../../lib/rpc/channel.ts";
import { Code, failedWith, hasFault } from "../../../lib/rpc/status.ts";
import { messageOf } from "../../../lib/text/errors.ts";
import { CuratorRpc, type Leader } from "../../../proto/generated/index.ts";
import { linked, sleep } from "../../runtime/clock.ts";
import type { Scope } from "../../runtime/scope.ts";
import { derive, Notifier, nextChange, type Watchable } from "../../runtime/value.ts";
import type { Connection } from "./connection.ts";
import { type Contact, dial, mayFollow, patienceMs, pauseMs } from "./contacts.ts";

const ASK_AGAIN_MS = 500;
const SECOND_OPINION_MS = 3000;
const REFRESH_EVERY_MS = 3000;

export interface ResolverInputs {
  readonly credentials: Watchable<Credentials>;
  /** The leader according to this node's own control plane, if it has one. */
  readonly localLeader: Watchable<Leader | undefined>;
  /** A leader that a statement has just named. */
  readonly firstLeader: Leader | undefined;
  readonly contacts: Watchable<readonly Contact[]>;
  /** The latest epoch that the node has seen. A leader of an earlier one leads only what a restore has left behind. */
  readonly epoch: Watchable<number>;
  /** Whether the node is a consensus member of that epoch. */
  inControlPlane(): boolean;
  /** Called when a curator refuses the node's certificate. */
  onRefusal(): void;
  /** Called when a contact's certificate is from a CA that the node does not accept. */
  onOtherCa(): void;
  /** Updates the contacts from a statement, if the node can get one. */
  refreshContacts(signal: AbortSignal): Promise<unknown>;
}

/**
 * Keeps the connection pointed at the leader. If this node runs a control plane, the leader that it names is used.
 * Otherwise the node asks its contacts and follows the latest answer, for as long as heartbeats go unanswered. The
 * connection checks that answer.
 */
export async function resolveLeader(scope: Scope, connection: Connection, inputs: ResolverInputs): Promise<void> {
  const { credentials, contacts, epoch } = inputs;
  const ifCurrent = (leader: Leader | undefined) => (leader && leader.epoch >= epoch.get() ? leader : undefined);
  const localLeader = derive(scope.signal, [inputs.localLeader, epoch], () => ifCurrent(inputs.localLeader.get()));
  const follow = (leader: Leader | undefined): void =>
    connection.follow(leader, credentials.get(), leader === localLeader.get());
  scope.defer(() => follow(undefined));
  localLeader.subscribe(scope.signal, follow);
  credentials.subscribe(scope.signal, (renewed) => connection.present(renewed));
  epoch.subscribe(scope.signal, () => follow(ifCurrent(connection.leader.get())));
  follow(localLeader.get() ?? ifCurrent(inputs.firstLeader));
  scope.healthy();
  for (;;) {
    const search = linked(scope.signal);
    // A contact names each leader once, so the search begins anew if the connection drops the one that it has found.
    const dropped = new Notifier();
    const onNamed = (leader: Leader): void => {
      follow(leader);
      connection.leader.subscribe(search.signal, (now) => now || dropped.notify());
    };
    if (!localLeader.get() && !connection.confirmed.get()) {
      void askInTurn(scope, search.signal, inputs, connection, onNamed).catch(() => {});
    }
    await nextChange(scope.signal, [localLeader, connection.confirmed, contacts, credentials, dropped]).finally(() =>
      search.abort(),
    );
  }
}

/** Asks the next contact only when needed, because a handshake is expensive when thousands of nodes ask at once. */
async function askInTurn(
  scope: Scope,
  signal: AbortSignal,
  inputs: ResolverInputs,
  connection: Connection,
  follow: (leader: Leader) => void,
): Promise<void> {
  const suspect = connection.leader.get();
  await sleep(signal, Math.random() * connection.searchSpreadMs);
  const ranked = inputs.contacts
    .get()
    .map((contact) => ({ contact, rank: Math.random() + Number(contact.nodeId === suspect?.nodeId) }));
  let named = false;
  for (const { contact } of ranked.sort((a, b) => a.rank - b.rank)) {
    void listenTo(scope, signal, contact, inputs, (leader) => {
      named = true;
      follow(leader);
    });
    await sleep(signal, patienceMs(contact));
    if (named) await sleep(signal, SECOND_OPINION_MS);
  }
  // The control plane may have been replaced, or have moved, while this node was away.
  for (;;) {
    await inputs.refreshContacts(signal);
    await sleep(signal, Math.max(REFRESH_EVERY_MS, connection.searchSpreadMs) * (1 + Math.random()));
  }
}

async function listenTo(
  scope: Scope,
  signal: AbortSignal,
  contact: Contact,
  { credentials, epoch, inControlPlane, onRefusal, onOtherCa }: ResolverInputs,
  follow: (leader: Leader) => void,
): Promise<void> {
  const { endpoint, spreadMs = 0 } = contact;
  let channel: Channel | undefined;
  let lastFailure = "";
  while (!signal.aborted) {
    channel ??= dial(contact, credentials.get());
    try {
      for await (const leader of channel.stream(CuratorRpc.watchLeader, {}, { signal })) {
        if (leader.nodeId && mayFollow(leader.epoch, epoch.get(), inControlPlane()) && !signal.aborted) follow(leader);
      }
    } catch (error) {
      if (failedWith(error, Code.UNAUTHENTICATED)) onRefusal();
      if (hasFault(error, "other-cluster")) onOtherCa();
      const failure = messageOf(error);
      if (!signal.aborted && failure !== lastFailure) scope.log.info("asking %s who leads: %s", endpoint.host, failure);
      lastFailure = failure;
    }
    if (spreadMs > 0) {
      // An open channel would keep dialling by itself during the pause.
      channel.close();
      channel = undefined;
    }
    await sleep(signal, pauseMs(spreadMs, ASK_AGAIN_MS * (1 + Math.random()))).catch(() => {});
  }
  channel?.close();
}
