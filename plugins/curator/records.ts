import { entryOf } from "../../lib/protobuf.ts";
import {
  ClusterRecord,
  type Directory,
  type Node,
  NodeRecord,
  NodeState,
  RolePhase,
} from "../../proto/generated/index.ts";
import { CONSENSUS_ROLE, type Store } from "../consensus/api.ts";
import type { StoredNodeRecord } from "./api.ts";

/** The curator's keys in etcd. */
export const KEYS = { lock: "leader", cluster: "cluster", nodes: "nodes/", events: "events/" } as const;
export const FORMAT_VERSION = 1;

/** As this node's own member has it. */
export async function readCluster(store: Store): Promise<ClusterRecord | undefined> {
  const entry = await store.get(KEYS.cluster, { local: true });
  return entry && ClusterRecord.decode(entry.value);
}

export function decodeRecord(key: string, bytes: Uint8Array): StoredNodeRecord {
  const record = NodeRecord.decode(bytes);
  if (KEYS.nodes + record.node?.id !== key) throw new Error(`the record at ${key} in etcd is damaged`);
  return record as StoredNodeRecord;
}

/** A copy to change, with the fields that this version does not know. */
export function copyOf(record: StoredNodeRecord): StoredNodeRecord {
  return NodeRecord.create(record) as StoredNodeRecord;
}

export function isUp(record: StoredNodeRecord | undefined): record is StoredNodeRecord {
  return record?.node.state === NodeState.NODE_STATE_UP && !record.deleted;
}

export function inControlPlane({ roles, retiringRoles }: Node): boolean {
  return Object.hasOwn(roles, CONSENSUS_ROLE) || Object.hasOwn(retiringRoles, CONSENSUS_ROLE);
}

/** A leaving member stays listed until it is gone, because the others need it for the vote on its own removal. */
export function directoryOf(records: Iterable<StoredNodeRecord>, { epoch }: ClusterRecord): Directory {
  const nodes = [...records]
    .filter(({ node }) => inControlPlane(node))
    .map((record) => {
      const { id, status, roles, retiringRoles } = record.node;
      const role = entryOf(retiringRoles, CONSENSUS_ROLE) ?? entryOf(roles, CONSENSUS_ROLE);
      const forwards = isUp(record) && role?.phase !== RolePhase.ROLE_PHASE_PENDING;
      return { id, address: status?.externalAddress ?? "", forwards };
    });
  return { nodes: nodes.sort((a, b) => a.id.localeCompare(b.id)), epoch };
}
