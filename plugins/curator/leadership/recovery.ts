import type { ControlPlaneHost } from "cairn-os/plugin/control-plane";
import { type ClusterRecord, NodeState, Role, RolePhase } from "cairn-os/plugin/messages";
import { sameBytes } from "cairn-os/plugin/rpc";
import { CONSENSUS_ROLE } from "../../consensus/api.ts";
import { type ClusterState, CURATOR, type StoredNodeRecord, withAccess } from "../api.ts";
import { type Definitions, recordIntent, settle } from "../roles/role-changes.ts";
import { storing } from "../roles/role-controller.ts";
import { copyOf, inControlPlane } from "../state/records.ts";

export interface RecoveredMember {
  /** The member's record, for use if the cluster has none for it. */
  readonly record: StoredNodeRecord;
  readonly roleData: Uint8Array;
  readonly epoch: number;
  /** After a restore: the owner that the node's parameters name, who may have replaced the one in the backup. */
  readonly owner?: Pick<ClusterRecord, "ownerPublicKey" | "claimSecret"> | undefined;
}

function needsConsensus(role: string, definitions: Definitions): boolean {
  const requires = definitions.get(role)?.requires ?? [];
  return requires.some((other) => other === CONSENSUS_ROLE || needsConsensus(other, definitions));
}

/** A restored node replaces the lost members, so it gets their control-plane roles and any role that they all had. */
export function inheritedRoles(former: readonly (readonly string[])[], definitions: Definitions): string[] {
  const isInherited = (role: string): boolean =>
    needsConsensus(role, definitions) || former.every((roles) => roles.includes(role));
  const withRequired = (role: string): string[] => [
    role,
    ...(definitions.get(role)?.requires ?? []).flatMap(withRequired),
  ];
  const inherited = former.flat().filter(isInherited).flatMap(withRequired);
  return [...new Set(inherited)].filter((role) => role !== CONSENSUS_ROLE && definitions.has(role)).sort();
}

/**
 * The record of a former member. etcd has already forgotten it, so the consensus role is removed at once. The roles
 * that require consensus are wound down as usual.
 */
function dismissed(stored: StoredNodeRecord, definitions: Definitions): StoredNodeRecord {
  const record = copyOf(stored);
  const { node } = record;
  const withdrawn = Object.keys(node.roles).filter((role) => needsConsensus(role, definitions));
  recordIntent(node, { granted: [], withdrawn });
  delete node.roles[CONSENSUS_ROLE];
  delete node.retiringRoles[CONSENSUS_ROLE];
  settle(node, definitions);
  return record;
}

/**
 * After a restore or a rebuild, makes the records agree with etcd that the successor is the only member. The epoch is
 * written last, so all of this is repeated until it has finished once.
 */
export async function adoptState(
  state: ClusterState,
  { roles }: ControlPlaneHost,
  successor: RecoveredMember,
): Promise<void> {
  const { id } = successor.record.node;
  const former = [...state.records.values()].filter(({ node }) => node.id !== id && inControlPlane(node));
  const known = state.records.get(id);
  const own = copyOf(known ?? successor.record);
  own.deleted = false;
  own.node.state = NodeState.NODE_STATE_UP;
  own.node.roles[CONSENSUS_ROLE] = Role.create({ phase: RolePhase.ROLE_PHASE_ACTIVE, data: successor.roleData });
  delete own.node.retiringRoles[CONSENSUS_ROLE];
  if (!known) {
    const held = former.map(({ node }) => Object.keys(node.roles)).filter((names) => names.length > 0);
    recordIntent(own.node, { granted: inheritedRoles(held, roles), withdrawn: [] });
    settle(own.node, roles);
  }
  await state.change(CURATOR, () => ({ node: own }));
  for (const record of former) {
    const event = { action: "role.revoke", nodeId: record.node.id, detail: CONSENSUS_ROLE };
    await state.change(CURATOR, () => ({ ...storing(dismissed(record, roles)), event }));
  }
  // The survivor may be a member that was being decommissioned.
  const { ownerPublicKey, claimSecret } = successor.owner ?? state.cluster;
  const hasNewOwner = !sameBytes(ownerPublicKey, state.cluster.ownerPublicKey);
  const cluster = withAccess(state.cluster, (access) => {
    access.departedNodes = access.departedNodes.filter((departed) => departed.id !== id);
    if (hasNewOwner) access.ownerPublicKeys = [ownerPublicKey];
  });
  if (hasNewOwner) Object.assign(cluster, { ownerPublicKey, claimSecret });
  cluster.epoch = successor.epoch;
  const event = { action: "cluster.recover", nodeId: id, detail: `epoch ${successor.epoch}` };
  await state.change(CURATOR, () => ({ cluster, event }));
}
