import { damagedRecord, decodeStored, decodeVersioned } from "cairn-os/plugin/files";
import { ClusterRecord, type Directory, type Node, NodeRecord, NodeState, RolePhase } from "cairn-os/plugin/messages";
import { KEY_BYTES } from "cairn-os/plugin/pki";
import { entryOf } from "cairn-os/plugin/rpc";
import { CONSENSUS_ROLE, type Store } from "../../consensus/api.ts";
import type { StoredNodeRecord } from "../api.ts";

/** The curator's keys in etcd. */
export const KEYS = {
  lock: "leader",
  cluster: "cluster",
  nodes: "nodes/",
  events: "events/",
  reportedEvents: "reported-events/",
} as const;
export const FORMAT_VERSION = 1;

/** Reads the cluster's record from this node's own member, which may be out of date. */
export async function readCluster(store: Store): Promise<ClusterRecord | undefined> {
  const entry = await store.get(KEYS.cluster, { local: true });
  return entry && decodeCluster(entry.value);
}

export function decodeCluster(bytes: Uint8Array): ClusterRecord {
  const cluster = decodeVersioned(ClusterRecord, KEYS.cluster, bytes, FORMAT_VERSION);
  const keys = [cluster.caKey, cluster.ownerPublicKey, cluster.ticketKey];
  if (keys.some(({ length }) => length !== KEY_BYTES)) throw damagedRecord(KEYS.cluster, "it lacks one of its keys");
  return cluster;
}

export function decodeRecord(key: string, bytes: Uint8Array): StoredNodeRecord {
  const record = decodeStored(NodeRecord, key, bytes);
  if (KEYS.nodes + record.node?.id !== key) throw damagedRecord(key, "it does not describe that node");
  return record as StoredNodeRecord;
}

export { copyOf } from "../api.ts";

export function isUp(record: StoredNodeRecord | undefined): record is StoredNodeRecord {
  return record?.node.state === NodeState.NODE_STATE_UP && !record.deleted;
}

export function inControlPlane({ roles, retiringRoles }: Node): boolean {
  return Object.hasOwn(roles, CONSENSUS_ROLE) || Object.hasOwn(retiringRoles, CONSENSUS_ROLE);
}

/** All the nodes of a smaller cluster can arrive in the same moment. */
const LARGE_CLUSTER_NODES = 500;
/** The time that the control plane is given for the handshakes and first calls of each node that boots. */
const BOOTING_NODE_MS = 25;

/** It changes only as the cluster doubles, because every node is sent a changed directory and stores it. */
export function arrivalSpreadMs(nodes: number): number {
  return nodes < LARGE_CLUSTER_NODES ? 0 : 2 ** Math.round(Math.log2(nodes)) * BOOTING_NODE_MS;
}

/** A leaving member stays listed until it is gone, because the others need it for the vote on its own removal. */
export function directoryOf(records: ReadonlyMap<string, StoredNodeRecord>, { epoch }: ClusterRecord): Directory {
  const nodes = [...records.values()]
    .filter(({ node }) => inControlPlane(node))
    .map((record) => {
      const { id, status, roles, retiringRoles } = record.node;
      const role = entryOf(retiringRoles, CONSENSUS_ROLE) ?? entryOf(roles, CONSENSUS_ROLE);
      const forwards = isUp(record) && role?.phase !== RolePhase.ROLE_PHASE_PENDING;
      return { id, address: status?.externalAddress ?? "", forwards };
    });
  return {
    nodes: nodes.sort((a, b) => a.id.localeCompare(b.id)),
    epoch,
    arrivalSpreadMs: arrivalSpreadMs(records.size),
  };
}
