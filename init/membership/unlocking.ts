import { keyPairFromSeed } from "../../lib/pki/identity.ts";
import { RpcError } from "../../lib/rpc/status.ts";
import { messageOf } from "../../lib/text/errors.ts";
import { ClusterView, NodeState, type Statement } from "../../proto/generated/index.ts";
import type { Scope } from "../runtime/scope.ts";
import { nextChange, until, Value, type Watchable } from "../runtime/value.ts";
import type { Keyring } from "../storage/encryption/keyring.ts";
import type { Prover } from "./attestation/prover.ts";
import { ASK_AGAIN_MS, fetchUnlockKey } from "./join.ts";
import { awaitTurn } from "./leader/boot-turn.ts";
import { contactsIn, findSuccessor, mayFollow, pauseMs, spreadOf } from "./leader/contacts.ts";
import { findStatement } from "./leader/statements.ts";

/**
 * Opens a locked disk with the cluster's part of its key. `onDelay` is called whenever a try has not opened it. The
 * node then asks for a statement, which says where the control plane is now, or that the node is out of the cluster.
 */
export async function unlockThroughCluster(
  scope: Scope,
  { keyring, prover }: { keyring: Keyring; prover: Prover | undefined },
  stored: ClusterView,
  network: Watchable<{ readonly externalAddress: string }>,
  onDelay: () => void,
): Promise<void> {
  const { id, joinCertificate: certificate, caCertificate } = keyring.node;
  let credentials = { keys: keyPairFromSeed(keyring.joinKey ?? new Uint8Array()), certificate, caCertificate };
  const remedy = `To open it without the cluster, run: cairnctl node unlock ${id}`;
  const view = ClusterView.create(stored);
  const isOfUse = ({ nodeState, directory }: Statement): boolean =>
    nodeState !== NodeState.NODE_STATE_UNSPECIFIED &&
    mayFollow(directory?.epoch ?? 0, view.directory?.epoch ?? 0, false);
  await until(scope.signal, network, ({ externalAddress }) => externalAddress !== "");
  await awaitTurn(scope, { id, credentials }, new Value(view), (why) => {
    scope.problem(`the disk is locked: ${why}. ${remedy}`);
    onDelay();
  });
  for (;;) {
    try {
      const key = await fetchUnlockKey(scope, id, { contacts: contactsIn(id, view), credentials, prover });
      if (await keyring.openWithCluster(scope, key)) return scope.done();
      scope.problem(`the disk is locked: the cluster's key does not fit. ${remedy}`);
    } catch (error) {
      if (!(error instanceof RpcError)) throw error;
      const successor = await findSuccessor(contactsIn(id, view), credentials.caCertificate);
      if (successor) {
        credentials = { ...credentials, caCertificate: successor };
        continue;
      }
      scope.problem(`the disk is locked, and waits for the cluster's key (${messageOf(error)}). ${remedy}`);
    }
    onDelay();
    const statement = await findStatement(scope.signal, contactsIn(id, view), { id, credentials }, isOfUse);
    if (statement?.nodeState === NodeState.NODE_STATE_DECOMMISSIONED) {
      scope.log.warn("the control plane states that this node is decommissioned");
      await keyring.decommission(scope);
      scope.healthy();
      return scope.done();
    }
    view.directory = statement?.directory ?? view.directory;
    await nextChange(scope.signal, [network], pauseMs(spreadOf(id, view), ASK_AGAIN_MS));
  }
}
