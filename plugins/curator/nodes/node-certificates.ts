import { CuratorRpc } from "cairn-os/plugin/messages";
import { issue, nodeLifetimeMs, nodeProfile } from "cairn-os/plugin/pki";
import { Code, fromMillis, type Handlers, RpcError, sameBytes, toMillis } from "cairn-os/plugin/rpc";
import { excerpt } from "cairn-os/plugin/text";
import { type ClusterState, CURATOR, type Term } from "../api.ts";
import { nodeExpiryMs } from "../state/access-list.ts";
import { copyOf, isUp } from "../state/records.ts";

export const RenewalRpc = { renewNode: CuratorRpc.renewNode };

const notAMember = (nodeId: string): RpcError =>
  new RpcError(Code.PERMISSION_DENIED, `the cluster has no member ${excerpt(nodeId)} with this key`);

/** The expiry is recorded first, so that the node's departure covers every certificate that it has. */
export async function certifyNode(state: ClusterState, nodeId: string, publicKey: Uint8Array): Promise<Buffer> {
  const expiresMs = nodeExpiryMs(state.cluster, Date.now(), nodeLifetimeMs(state.configuration.get()));
  await state.change(CURATOR, () => {
    const known = state.records.get(nodeId);
    if (!isUp(known)) throw notAMember(nodeId);
    if (known.certifiedUntil && toMillis(known.certifiedUntil) >= expiresMs) return undefined;
    return { node: Object.assign(copyOf(known), { certifiedUntil: fromMillis(expiresMs) }) };
  });
  return issue(state.authority, publicKey, { ...nodeProfile(publicKey), expires: new Date(expiresMs) });
}

export function renewalHandlers({ state }: Term): Handlers<typeof RenewalRpc> {
  return {
    async renewNode({ nodeId }, { caller: { publicKey: joinKey } }) {
      const record = state.records.get(nodeId);
      if (!record || !joinKey || !sameBytes(record.joinPublicKey, joinKey)) throw notAMember(nodeId);
      const certificate = await certifyNode(state, nodeId, record.node.publicKey);
      return { certificate, caCertificate: state.authority.certificate };
    },
  };
}
