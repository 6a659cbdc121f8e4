import { labelFaults, protectionFault } from "cairn-os/plugin/control-plane";
import {
  type Attestation,
  CuratorRpc,
  type Node,
  NodeRecord,
  NodeState,
  type RegisterNodeRequest,
} from "cairn-os/plugin/messages";
import { isSoundPublicKey, KEY_BYTES, nodeIdFor } from "cairn-os/plugin/pki";
import { type Call, Code, type Handlers, RpcError, refuseFaults, sameBytes, shortName } from "cairn-os/plugin/rpc";
import { excerpt } from "cairn-os/plugin/text";
import type { Change, ClusterState, StoredNodeRecord } from "../api.ts";
import type { LeaderTerm } from "../leadership/term.ts";
import { certifyNode } from "../nodes/node-certificates.ts";
import { hostnameFaults, statusFaults } from "../nodes/node-checks.ts";
import { roomFor } from "../nodes/pending.ts";
import { ticketFault } from "../nodes/tickets.ts";
import { copyOf } from "../state/records.ts";

const { registerNode, commitNode, joinNode } = CuratorRpc;
export const EnrolmentRpc = { registerNode, commitNode, joinNode };

const denied = (why: string): RpcError => new RpcError(Code.PERMISSION_DENIED, why);

/** The key that the caller has proved in the TLS handshake. */
export function provenKey({ caller: { publicKey } }: Call): Uint8Array {
  if (!publicKey) throw new RpcError(Code.UNAUTHENTICATED, "this call needs a client certificate with an Ed25519 key");
  return publicKey;
}

/** The record of the node with this key. The whole key is compared, because an ID holds only half of it. */
function ownRecord(state: ClusterState, publicKey: Uint8Array): StoredNodeRecord | undefined {
  const record = state.records.get(nodeIdFor(publicKey));
  if (record && !sameBytes(record.node.publicKey, publicKey)) throw denied("another key has this node ID");
  if (record?.deleted || record?.node.state === NodeState.NODE_STATE_DECOMMISSIONED) {
    throw denied("this node was decommissioned; reset it, so that it registers with a new key");
  }
  return record;
}

/** The record of a node that registers for the first time. */
function newRecord(state: ClusterState, publicKey: Uint8Array, request: RegisterNodeRequest, source = "") {
  const { ticket, joinPublicKey, labels, status } = request;
  const fault = ticketFault(state.cluster.ticketKey, ticket, Date.now());
  if (fault) throw denied(fault);
  const unfit = protectionFault(state.configuration.get(), status?.storage);
  if (unfit) throw new RpcError(Code.FAILED_PRECONDITION, unfit);
  const id = nodeIdFor(publicKey);
  const hostname = request.hostname || id;
  refuseFaults([
    ...(isSoundPublicKey(publicKey) ? [] : ["the client certificate's key is not a sound Ed25519 key"]),
    ...(isSoundPublicKey(joinPublicKey) ? [] : ["join_public_key is not a sound Ed25519 key"]),
    ...hostnameFaults(hostname),
    ...labelFaults(labels),
  ]);
  const node = { id, hostname, publicKey, labels, status, state: NodeState.NODE_STATE_NEW };
  return NodeRecord.create({ node, joinPublicKey, source }) as StoredNodeRecord;
}

/** One registration: the change that it makes, if any, and why the node is not approved by it. */
async function register(
  term: LeaderTerm,
  request: RegisterNodeRequest,
  call: Call,
): Promise<{ change?: Change | undefined; waitingFor?: string | undefined }> {
  const [{ state, statuses, hooks }, publicKey, { status, attestation }] = [term, provenKey(call), request];
  const known = ownRecord(state, publicKey);
  if (known && !sameBytes(known.joinPublicKey, request.joinPublicKey))
    throw denied("this node registered another join key");
  if (known?.node.state === NodeState.NODE_STATE_UP) return {};
  const record = known ? copyOf(known) : newRecord(state, publicKey, request, call.source);
  const { node } = record;
  node.status = status ?? node.status;
  const judged = await hooks.judgement("admitNode", call.signal, { node, provenKey: publicKey, attestation });
  const { refusal, waitingFor, approvedAs, tpmFingerprint = "" } = judged;
  if (refusal) throw new RpcError(Code.FAILED_PRECONDITION, refusal);
  if (approvedAs && node.state === NodeState.NODE_STATE_NEW) {
    refuseFaults(hostnameFaults(approvedAs));
    Object.assign(node, { hostname: approvedAs, tpmFingerprint, state: NodeState.NODE_STATE_STANDBY });
    return {
      change: { node: record, event: { action: "node.approve", nodeId: node.id, detail: `${approvedAs}, attested` } },
    };
  }
  if (known) return { waitingFor, change: status ? statuses.accept(known, status) : undefined };
  const event = { action: "node.register", nodeId: node.id, detail: node.hostname };
  return { waitingFor, change: { node: record, event, ...roomFor(state.records.values(), record.source) } };
}

export function enrolmentHandlers(term: LeaderTerm): Handlers<typeof EnrolmentRpc> {
  const { state, hooks, unapproved } = term;

  /** Throws if a plugin objects to the node's having its key. */
  const admitUnlock = async (node: Node, attestation: Attestation | null, call: Call): Promise<void> => {
    const application = { node, attestation, provenKey: provenKey(call) };
    const { refusal, tpmFingerprint } = await hooks.judgement("admitUnlock", call.signal, application);
    if (refusal) throw new RpcError(Code.FAILED_PRECONDITION, refusal);
    if (!tpmFingerprint || tpmFingerprint === node.tpmFingerprint) return;
    await state.change({ actor: node.id }, () => {
      const known = state.records.get(node.id);
      if (!known) return undefined;
      const record = copyOf(known);
      record.node.tpmFingerprint = tpmFingerprint;
      return { node: record, event: { action: "node.attest", nodeId: node.id, detail: tpmFingerprint } };
    });
  };

  return {
    async registerNode(request, call) {
      const id = nodeIdFor(provenKey(call));
      if (request.status) refuseFaults(statusFaults(request.status));
      let reason: string | undefined;
      await state.change({ actor: id }, async () => {
        const { change, waitingFor } = await register(term, request, call);
        reason = waitingFor;
        return change;
      });
      const node = state.node(id);
      const waitingFor = node?.state === NodeState.NODE_STATE_NEW ? reason : undefined;
      if (waitingFor) unapproved.set(id, waitingFor);
      else unapproved.delete(id);
      const { ownerPublicKey } = state.cluster;
      return { state: node?.state ?? NodeState.NODE_STATE_NEW, ownerPublicKey, hostname: node?.hostname, waitingFor };
    },

    async commitNode({ clusterUnlockKey }, call) {
      const publicKey = provenKey(call);
      const id = nodeIdFor(publicKey);
      if (clusterUnlockKey.length !== KEY_BYTES) refuseFaults([`cluster_unlock_key must have ${KEY_BYTES} bytes`]);
      await state.change({ actor: id }, () => {
        const known = ownRecord(state, publicKey);
        if (!known) throw denied("this node has not registered");
        if (known.node.state === NodeState.NODE_STATE_NEW) {
          throw new RpcError(Code.FAILED_PRECONDITION, "this node has not been approved");
        }
        if (known.node.state === NodeState.NODE_STATE_UP) {
          if (sameBytes(known.clusterUnlockKey, clusterUnlockKey)) return undefined;
          throw denied("this node has already deposited another unlock key");
        }
        const record = copyOf(known);
        record.clusterUnlockKey = clusterUnlockKey;
        record.node.state = NodeState.NODE_STATE_UP;
        record.heardInEpoch = state.cluster.epoch;
        return { node: record, event: { action: "node.commit", nodeId: id } };
      });
      const certificate = await certifyNode(state, id, publicKey);
      return { certificate, directory: state.directory.get() };
    },

    async joinNode({ nodeId, attestation }, call) {
      const joinKey = provenKey(call);
      await state.confirm();
      const record = state.records.get(nodeId);
      // A denial makes a node of the first release erase its keys, so a node that a restored cluster has merely
      // forgotten gets NOT_FOUND instead.
      if (!record) {
        if (state.cluster.access?.departedNodes.some(({ id }) => id === nodeId)) throw denied("this node was deleted");
        throw new RpcError(Code.NOT_FOUND, `the cluster has no record of ${excerpt(nodeId)}; reset it to use it again`);
      }
      if (!sameBytes(record.joinPublicKey, joinKey)) throw denied(`that is not the join key of ${nodeId}`);
      const { state: recordedState, retiringRoles } = record.node;
      if (!record.deleted && recordedState === NodeState.NODE_STATE_UP) {
        await admitUnlock(record.node, attestation, call);
        return { clusterUnlockKey: record.clusterUnlockKey };
      }
      if (Object.keys(retiringRoles).length > 0) {
        throw new RpcError(Code.FAILED_PRECONDITION, "this node is leaving, and its roles are being wound down");
      }
      const isOut = recordedState === NodeState.NODE_STATE_DECOMMISSIONED;
      throw new RpcError(
        isOut ? Code.PERMISSION_DENIED : Code.FAILED_PRECONDITION,
        `this node is ${shortName(NodeState, recordedState)}`,
      );
    },
  };
}
