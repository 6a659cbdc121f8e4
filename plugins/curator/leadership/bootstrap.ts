import { randomBytes } from "node:crypto";
import {
  type ControlPlaneHost,
  type Founding,
  type PrivilegedNode,
  protectionFault,
} from "cairn-os/plugin/control-plane";
import { ClusterRecord, NodeRecord, NodeState, RolePhase } from "cairn-os/plugin/messages";
import { createAuthority, generateKeyPair, KEY_BYTES } from "cairn-os/plugin/pki";
import { holdsSecrets, type SettingsSchema, valueIn, withClusterValues, withDefaults } from "cairn-os/plugin/settings";
import { CONSENSUS_ROLE, type Consensus } from "../../consensus/api.ts";
import { CURATOR, type StoredNodeRecord } from "../api.ts";
import { certifyNode } from "../nodes/node-certificates.ts";
import type { Fence } from "../state/fence.ts";
import { LeaderState } from "../state/leader-state.ts";
import { FORMAT_VERSION, KEYS } from "../state/records.ts";
import { adoptState } from "./recovery.ts";

function founderRecord(node: PrivilegedNode, founding: Founding, roleData: Uint8Array): StoredNodeRecord {
  return NodeRecord.create({
    joinPublicKey: founding.joinPublicKey,
    clusterUnlockKey: founding.clusterUnlockKey,
    node: {
      id: node.id,
      hostname: node.facts.get()?.hostname,
      labels: node.facts.get()?.labels,
      publicKey: node.keys.publicKey,
      state: NodeState.NODE_STATE_UP,
      status: node.status.get(),
      roles: { [CONSENSUS_ROLE]: { phase: RolePhase.ROLE_PHASE_ACTIVE, data: roleData } },
    },
  }) as StoredNodeRecord;
}

/** One transaction makes the cluster, so there is never half of one. */
async function createCluster(
  fence: Fence,
  node: PrivilegedNode,
  founding: Founding,
  roleData: Uint8Array,
  schema: SettingsSchema,
): Promise<void> {
  const { ownerPublicKey, claimSecret, configuration } = founding.parameters;
  const unfit = protectionFault(withDefaults(configuration), node.status.get().storage);
  if (unfit) throw new Error(`cannot found the cluster: ${unfit}`);
  const authority = await createAuthority("Cairn cluster", generateKeyPair());
  const founded = ClusterRecord.create({
    formatVersion: FORMAT_VERSION,
    caCertificate: authority.certificate,
    caKey: authority.keys.seed,
    ownerPublicKey,
    claimSecret,
    ticketKey: randomBytes(KEY_BYTES),
    configuration: withDefaults(configuration),
  });
  // An outside plugin's secret may have been written into the parameters by hand.
  const secrets = [...schema.leaves.values()].filter(({ setting }) => holdsSecrets(setting));
  const values = secrets.map((leaf) => [leaf, valueIn(withDefaults(configuration), leaf)] as const);
  const cluster = ClusterRecord.encode(withClusterValues(founded, values));
  const record = NodeRecord.encode(founderRecord(node, founding, roleData));
  await fence.transact([
    { put: KEYS.cluster, value: cluster },
    { put: KEYS.nodes + node.id, value: record },
  ]);
}

/** Loads the cluster's state. On a founding node it also does what an earlier try left undone, and enrols the node. */
export async function openCluster(
  fence: Fence,
  node: PrivilegedNode,
  host: ControlPlaneHost,
  consensus: Pick<Consensus, "roleData" | "begunEpoch">,
): Promise<LeaderState> {
  const [founding, epoch] = [host.founding(), consensus.begunEpoch()];
  let state = await LeaderState.load(fence);
  if (!state && founding && epoch === 0) {
    await createCluster(fence, node, founding, consensus.roleData(), host.settings);
    state = await LeaderState.load(fence);
  }
  if (!state) throw new Error("etcd holds no cluster, though this node belongs to one; no new one is made");
  if (epoch > state.cluster.epoch) {
    const roleData = consensus.roleData();
    const record = founding ? founderRecord(node, founding, roleData) : state.records.get(node.id);
    if (!record) throw new Error("this member's copy of the state has no record of it; restore a backup instead");
    await adoptState(state, host, { record, roleData, epoch, owner: founding?.parameters });
  }
  if (!founding) return state;

  const { authority, configuration, directory } = state;
  const event = { action: "cluster.bootstrap", nodeId: node.id };
  if (epoch === 0) await state.change({ ...CURATOR, requestId: "bootstrap" }, () => ({ event }));
  await founding.complete({
    caCertificate: authority.certificate,
    certificate: await certifyNode(state, node.id, node.keys.publicKey),
    view: { node: state.node(node.id), configuration: configuration.get(), directory: directory.get() },
  });
  return state;
}
