// Runs a member of the cluster's etcd. member.ts runs the process, member-state.ts keeps its data on disk, and
// handle.ts implements the service that api.ts declares. role.ts has the hooks with which the leader adds and removes
// members. etcd/ has the clients of etcd, upkeep/ the quota, defragmentation and changes of address, and recovery/
// restores and rebuilds. rotation.ts and peer-trust.ts replace the peers' CA.

import { definePlugin, describeCall, unrecordedCall } from "cairn-os/plugin";
import { ControlPlaneHost, PrivilegedNode } from "cairn-os/plugin/control-plane";
import { ConsensusRole, RecoveryRpc, UpkeepRpc } from "cairn-os/plugin/messages";
import { CONSENSUS_ROLE, Consensus, PEER_CA_KEY, PEER_PORT } from "./api.ts";
import { memberPaths } from "./member-configuration.ts";
import { MemberState } from "./member-state.ts";
import { FOUNDER } from "./peer-authority.ts";
import { consensusRole, OwnMember } from "./role.ts";
import { consensusSettings } from "./settings.ts";

export default definePlugin({
  name: CONSENSUS_ROLE,
  role: consensusRole,
  needs: { node: PrivilegedNode, host: ControlPlaneHost },
  provides: [Consensus, OwnMember],
  settings: consensusSettings,
  unlocksLocally: true,
  ports: [{ protocol: "tcp", port: PEER_PORT, purpose: "etcd's peers", from: "control-plane" }],
  events: [
    describeCall(RecoveryRpc.rebuildCluster, () => ["cluster.rebuild"]),
    describeCall(RecoveryRpc.restoreCluster, () => ["cluster.restore"]),
    describeCall(UpkeepRpc.defragmentDatabase, () => ["database.defragment"]),
    unrecordedCall(RecoveryRpc.identifyBlankNode),
  ],
  keys: [
    {
      name: PEER_CA_KEY,
      description: "the CA of etcd's members",
      load: async () => (await import("./rotation.ts")).peerCaRotation,
    },
  ],
  versionRule: async () => (await import("./version-rule.ts")).etcdVersionRule,
  /** The running member follows the rest of the role's data, so a change of that does not restart the plugin. */
  select({ roles, founding }) {
    const data = roles.get(CONSENSUS_ROLE);
    if (data) return { incarnation: ConsensusRole.decode(data).incarnation };
    return founding ? { incarnation: FOUNDER } : undefined;
  },
  async start(scope, { node, host, directories, provide }) {
    const { runMember } = await import("./member.ts");
    const handle = await runMember(scope, node, memberPaths(directories), host.founding()?.parameters);
    provide(scope, OwnMember, handle);
    provide(scope, Consensus, handle);
  },
  retire: (_scope, { directories }) => new MemberState(memberPaths(directories)).wipe(),
});
