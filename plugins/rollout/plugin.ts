// Takes every node to a new version. This plugin is not a role: it runs wherever consensus does.
// rollout.ts joins the parts. upload.ts and bundle-store.ts keep the bundle on the control plane. On the leader,
// plan.ts decides the next steps, driver.ts, delivery.ts and drains.ts carry them out, rollout-store.ts stores the
// decisions, and controls.ts answers operators.

import { definePlugin, unrecordedCall } from "cairn-os/plugin";
import { ControlPlaneHost, PrivilegedNode } from "cairn-os/plugin/control-plane";
import { ClusterUpdateRpc } from "cairn-os/plugin/messages";
import { CONSENSUS_ROLE, Consensus } from "../consensus/api.ts";
import { Curator } from "../curator/api.ts";

export default definePlugin({
  name: "rollout",
  needs: { node: PrivilegedNode, consensus: Consensus, curator: Curator, host: ControlPlaneHost },
  // An upload changes nothing that runs, and the leader writes the other calls' events together with their changes.
  events: Object.values(ClusterUpdateRpc).map(unrecordedCall),
  select: ({ roles }) => (roles.has(CONSENSUS_ROLE) ? true : undefined),
  start: async (scope, context) => (await import("./rollout.ts")).runRollouts(scope, context),
  retire: async (_, { directories }) => (await import("cairn-os/plugin/updates")).removeCopies(directories.persistent),
});
