import { isIssuedTo } from "../../lib/pki/certificates.ts";
import { keyPairFromSeed } from "../../lib/pki/identity.ts";
import { succeeds } from "../../lib/pki/lineage.ts";
import { Code, RpcError } from "../../lib/rpc/status.ts";
import { expiryMs, isDue, lookEveryMs, nodeLifetimeMs } from "../../lib/settings/lifetimes.ts";
import { messageOf } from "../../lib/text/errors.ts";
import { CuratorRpc } from "../../proto/generated/index.ts";
import { sleep } from "../runtime/clock.ts";
import type { Scope } from "../runtime/scope.ts";
import { derive, nextChange, type Watchable } from "../runtime/value.ts";
import { askAny, type Contact, findSuccessor, pauseMs, spreadOf } from "./leader/contacts.ts";
import { joinCredentials, type NodeState, type NodeStateStore } from "./node-state.ts";

const CALL_DEADLINE_MS = 20_000;
const ASK_AGAIN_MS = 1000;

/** What the node notices while it looks for its leader. Each counts the times that it has happened. */
export interface Doubts {
  /** A curator has refused the node's certificate. */
  readonly refusals: Watchable<number>;
  /** A contact has a certificate from a CA that the node does not accept. */
  readonly otherCas: Watchable<number>;
}

/** Whether a rotation has made another CA the one that issues. */
function hasFormerIssuer({ caCertificate, view }: NodeState): boolean {
  const [issuer] = view?.access?.caCertificates ?? [];
  return issuer !== undefined && succeeds(issuer, caCertificate);
}

/**
 * Renews the node's certificate when it is due, after a curator has refused it, and when its CA has been replaced. The
 * join key is the proof, so a node that was off past its expiry, or through a rotation, takes the same path as any other.
 */
export async function keepCertified(
  scope: Scope,
  nodeId: string,
  store: NodeStateStore,
  contacts: Watchable<readonly Contact[]>,
  { refusals, otherCas }: Doubts,
): Promise<never> {
  const keys = keyPairFromSeed(store.current.get().nodeKey);
  const renew = async (successor: Uint8Array | undefined): Promise<number> => {
    const known = joinCredentials(store.current.get());
    const credentials = successor ? { ...known, caCertificate: successor } : known;
    const issued = await askAny(scope.signal, contacts.get(), credentials, async (channel, signal) => {
      const answer = await channel.unary(CuratorRpc.renewNode, { nodeId }, { signal, timeoutMs: CALL_DEADLINE_MS });
      const { certificate, caCertificate: named } = answer;
      const caCertificate = succeeds(named, credentials.caCertificate) ? named : credentials.caCertificate;
      if (isIssuedTo(certificate, { keys, caCertificate })) return { certificate, caCertificate };
      throw new RpcError(Code.UNAVAILABLE, `${channel.endpoint.host} gave no certificate for this node`);
    });
    const until = expiryMs(issued.certificate);
    await store.update((state) => Object.assign(state, issued));
    scope.log.info("the certificate is valid until %s", new Date(until).toISOString());
    scope.healthy();
    return until;
  };

  let expires = expiryMs(store.current.get().certificate);
  let [answered, examined] = [refusals.get(), otherCas.get()];
  const isOutdated = derive(scope.signal, [store.current], () => hasFormerIssuer(store.current.get()));
  scope.healthy();
  for (;;) {
    const { view, caCertificate } = store.current.get();
    const lifetime = nodeLifetimeMs(view?.configuration);
    try {
      const successor = otherCas.get() === examined ? undefined : await findSuccessor(contacts.get(), caCertificate);
      examined = otherCas.get();
      if (successor || isOutdated.get() || isDue(expires - Date.now(), lifetime) || refusals.get() !== answered) {
        expires = await renew(successor);
        answered = refusals.get();
      }
      await nextChange(scope.signal, [isOutdated], lookEveryMs(lifetime));
    } catch (error) {
      if (!(error instanceof RpcError)) throw error;
      if (expires - Date.now() < lifetime / 4) {
        const until = new Date(expires).toISOString();
        scope.problem(`cannot renew the certificate, which is valid until ${until}: ${messageOf(error)}`);
      }
      await sleep(scope.signal, pauseMs(spreadOf(nodeId, view), ASK_AGAIN_MS));
    }
  }
}
