import { messageOf } from "../../lib/errors.ts";
import { keyPairFromSeed } from "../../lib/identity.ts";
import { Code, failedWith, RpcError } from "../../lib/rpc/status.ts";
import type { ClusterView } from "../../proto/generated/index.ts";
import type { Scope } from "../runtime/scope.ts";
import { nextChange, until, type Watchable } from "../runtime/value.ts";
import type { Keyring } from "../storage/encryption/keyring.ts";
import { contactsIn } from "./contacts.ts";
import { ASK_AGAIN_MS, fetchUnlockKey } from "./join.ts";

/** Opens a locked disk with the cluster's part of its key. `onDelay` is called whenever a try has not opened it. */
export async function unlockThroughCluster(
  scope: Scope,
  keyring: Keyring,
  view: ClusterView,
  network: Watchable<{ readonly externalAddress: string }>,
  onDelay: () => void,
): Promise<void> {
  const { id, joinCertificate: certificate, caCertificate } = keyring.node;
  const credentials = { keys: keyPairFromSeed(keyring.joinKey ?? new Uint8Array()), certificate, caCertificate };
  const remedy = `To open it without the cluster, run: cairnctl node unlock ${id}`;
  await until(scope.signal, network, ({ externalAddress }) => externalAddress !== "");
  for (;;) {
    try {
      const key = await fetchUnlockKey(scope.signal, id, contactsIn(id, view), credentials);
      if (await keyring.openWithCluster(scope, key)) return scope.done();
      scope.problem(`the disk is locked: the cluster's key does not fit. ${remedy}`);
    } catch (error) {
      if (failedWith(error, Code.PERMISSION_DENIED)) {
        scope.log.warn(messageOf(error));
        await keyring.destroy(scope);
        scope.healthy();
        return scope.done();
      }
      if (!(error instanceof RpcError)) throw error;
      scope.problem(`the disk is locked, and waits for the cluster's key (${messageOf(error)}). ${remedy}`);
    }
    onDelay();
    await nextChange(scope.signal, [network], ASK_AGAIN_MS);
  }
}
