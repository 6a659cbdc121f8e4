// What a node reports of the cluster's CA and its owner key, so that a rotation can tell that the node has followed.
import { fingerprint } from "../../lib/pki/certificates.ts";
import { CA_KEY, OWNER_KEY } from "../../lib/pki/rotated-keys.ts";
import type { Reports } from "../registry/plugin-reports.ts";
import type { Scope } from "../runtime/scope.ts";
import { derive } from "../runtime/value.ts";
import { RECOVERY } from "../storage/encryption/key-slots.ts";
import type { Keyring } from "../storage/encryption/keyring.ts";
import type { NodeStateStore } from "./node-state.ts";

/** An encrypted node has followed only once its disk's header has, because a locked node goes by that. */
export function reportKeys(scope: Scope, reports: Reports, { current }: NodeStateStore, keyring?: Keyring): void {
  const sources = keyring ? [current, keyring.header] : [current];
  const ca = (): string => fingerprint((keyring?.node ?? current.get()).caCertificate);
  const owner = (): string | undefined => {
    if (!keyring) return fingerprint(current.get().ownerPublicKey);
    const { present, record } = keyring.header.get();
    const isFormerSlotErased = present.every((found) => record.slots.some(({ number }) => number === found));
    const key = keyring.slot(RECOVERY)?.recovery?.ownerPublicKey;
    return key && isFormerSlotErased ? fingerprint(key) : undefined;
  };
  reports.addKeyProof(scope, CA_KEY, derive(scope.signal, sources, ca));
  reports.addKeyProof(scope, OWNER_KEY, derive(scope.signal, sources, owner));
}
