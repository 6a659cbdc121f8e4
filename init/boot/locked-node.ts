import { selfSign } from "../../lib/pki/authority.ts";
import { fingerprint, LOCKED_UNIT } from "../../lib/pki/certificates.ts";
import { generateKeyPair, type KeyPair, nodeIdFor } from "../../lib/pki/identity.ts";
import { ClusterView, type LockedNode } from "../../proto/generated/index.ts";
import type { ServerIdentity } from "../api/connections/listener.ts";
import { recallRoster } from "../api/stored-roster.ts";
import type { Prover } from "../membership/attestation/prover.ts";
import { unlockThroughCluster } from "../membership/unlocking.ts";
import type { NetworkHandle } from "../network/network.ts";
import type { NodeApi } from "../node/node-api.ts";
import { sleep } from "../runtime/clock.ts";
import type { Child, Scope } from "../runtime/scope.ts";
import { derive, until, Value, type Watchable } from "../runtime/value.ts";
import type { Keyring } from "../storage/encryption/keyring.ts";
import type { Esp } from "../storage/esp.ts";
import type { BootConsole } from "./console.ts";
import type { Progress } from "./progress.ts";

/** Lets the answer to Unlock leave before the API restarts under the node's own certificate. */
const ANSWER_MS = 500;

/**
 * The node's own key is inside the locked partition, so the node states its ID without proof, under a key that lasts
 * for this boot.
 */
async function lockedIdentity(id: string, keys: KeyPair, node: LockedNode): Promise<ServerIdentity> {
  const { caCertificate, ownerPublicKey } = node;
  const certificate = await selfSign(keys, { commonName: id, organization: LOCKED_UNIT, dnsNames: [id] });
  const known = (bytes: Uint8Array): Uint8Array | undefined => (bytes.length > 0 ? bytes : undefined);
  return { keys, chain: [certificate], trustedCa: known(caCertificate), trustedOwnerKey: known(ownerPublicKey) };
}

async function runLockedApi({ node }: Keyring, api: NodeApi, screen: BootConsole): Promise<Child> {
  const keys = generateKeyPair();
  const id = node.id || nodeIdFor(keys.publicKey);
  const identity = await lockedIdentity(id, keys, node);
  screen.rows.set({ details: { "Key SHA-256": identity.chain.map(fingerprint).join() } });
  return api.startWithoutState({
    id,
    parameters: () => node.parameters ?? undefined,
    provisional: async () => identity,
  });
}

interface LockedParts {
  readonly progress: Watchable<Progress>;
  readonly esp: Esp;
  readonly network: NetworkHandle;
  readonly prover: Prover | undefined;
}

/**
 * Resolves once the data partition is not locked. While it is locked, the node asks its cluster for the key. Unless
 * that succeeds at once, the node also runs its API, so that an operator can diagnose, unlock or reset it.
 */
export async function runWhileLocked(
  root: Scope,
  { progress, esp, network, prover }: LockedParts,
  api: NodeApi,
  screen: BootConsole,
): Promise<void> {
  const first = await until(root.signal, progress, (now) => now.phase !== "unlocking" && now);
  if (first.phase !== "locked") return;
  const { keyring } = first;
  const delayed = new Value(false);
  const needsOwner = (now = progress.get()): boolean => now.phase === "locked" && now.obstacle !== undefined;

  const asking = root.run("unlock", async (scope) => {
    await until(scope.signal, progress, (now) => !needsOwner(now));
    if (keyring.opened.get()) return scope.done();
    const { access } = await recallRoster(scope, esp);
    const view = ClusterView.create({ directory: keyring.node.directory, seeds: keyring.node.seeds, access });
    await unlockThroughCluster(scope, { keyring, prover }, view, network.status, () => delayed.set(true));
  });
  const sources = [progress, delayed, keyring.opened];
  const decided = derive(root.signal, sources, () => keyring.opened.get() || delayed.get() || needsOwner());
  await until(root.signal, decided, (is) => is);
  if (!keyring.opened.get()) {
    const serving = await runLockedApi(keyring, api, screen);
    await until(root.signal, keyring.opened, (is) => is);
    await sleep(root.signal, ANSWER_MS);
    await serving.stop();
    screen.rows.set({});
  }
  await asking.stop();
}
