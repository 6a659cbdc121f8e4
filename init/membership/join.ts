import type { Init } from "../../lib/formats/protobuf.ts";
import type { Credentials } from "../../lib/pki/certificates.ts";
import { Code, failedWith, RpcError } from "../../lib/rpc/status.ts";
import { messageOf } from "../../lib/text/errors.ts";
import { AdmissionRpc, type Attestation, CuratorRpc } from "../../proto/generated/index.ts";
import type { Scope } from "../runtime/scope.ts";
import { nextChange, type Value, type Watchable } from "../runtime/value.ts";
import type { Prover } from "./attestation/prover.ts";
import { isExpelled } from "./facts.ts";
import { askAny, type Contact, pauseMs, spreadOf } from "./leader/contacts.ts";
import type { Verifier } from "./leader/verifier.ts";
import { joinCredentials, type NodeStateStore } from "./node-state.ts";

const CALL_DEADLINE_MS = 20_000;
export const ASK_AGAIN_MS = 2000;

/** The way to a cluster, with the machine's TPM if it has one. */
export interface Applicant {
  readonly contacts: readonly Contact[];
  readonly credentials: Credentials;
  readonly prover: Prover | undefined;
}

/** It is made before the call that carries it, which may be sent to several contacts at once. */
export async function attestationOf(
  scope: Scope,
  { contacts, credentials, prover }: Applicant,
): Promise<Init<Attestation> | undefined> {
  return prover?.attest(scope, (keys) =>
    askAny(scope.signal, contacts, credentials, (channel, signal) =>
      channel.unary(AdmissionRpc.getChallenge, keys, { signal, timeoutMs: CALL_DEADLINE_MS }),
    ),
  );
}

/** Fetches the cluster's part of the disk's key. The credentials must be those of the join key. */
export async function fetchUnlockKey(scope: Scope, nodeId: string, applicant: Applicant): Promise<Uint8Array> {
  const request = { nodeId, attestation: await attestationOf(scope, applicant) };
  const answer = await askAny(scope.signal, applicant.contacts, applicant.credentials, (channel, signal) =>
    channel.unary(CuratorRpc.joinNode, request, { signal, timeoutMs: CALL_DEADLINE_MS }),
  );
  return answer.clusterUnlockKey;
}

/**
 * Proves the join key to the cluster, at boot and whenever `doubts` changes. The answer does not depend on the node's
 * certificate, so it is the only way for a node whose certificate is refused to learn that it is decommissioned. A
 * denial alone changes nothing: the verifier must find a statement that says the same.
 */
export async function join(
  scope: Scope,
  id: string,
  store: NodeStateStore,
  { verifier, prover }: { verifier: Verifier; prover: Prover | undefined },
  contacts: Watchable<readonly Contact[]>,
  doubts: Watchable<unknown>,
  unlockKey: Value<Uint8Array | undefined>,
): Promise<void> {
  // This is healthy at once: roles start from the stored view, and the heartbeat reports an unreachable cluster.
  scope.healthy();
  for (;;) {
    try {
      const credentials = joinCredentials(store.current.get());
      unlockKey.set(await fetchUnlockKey(scope, id, { contacts: contacts.get(), credentials, prover }));
      scope.log.info("joined");
      scope.healthy();
      await nextChange(scope.signal, [doubts]);
    } catch (error) {
      if (!(error instanceof RpcError)) throw error;
      if (failedWith(error, Code.PERMISSION_DENIED)) {
        await verifier.refresh(scope.signal);
        if (isExpelled(store.current.get())) return scope.done();
        scope.problem(
          `${messageOf(error)}, but no signed statement says so, and the node keeps its keys and roles. If it was decommissioned, run "cairnctl node reset"`,
        );
      }
      const isUnattested =
        failedWith(error, Code.FAILED_PRECONDITION) && !!store.current.get().view?.node?.tpmFingerprint;
      if (failedWith(error, Code.NOT_FOUND) || isUnattested) scope.problem(messageOf(error));
      await nextChange(scope.signal, [contacts], pauseMs(spreadOf(id, store.current.get().view), ASK_AGAIN_MS));
    }
  }
}
