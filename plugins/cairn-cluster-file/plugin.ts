// Applies cluster files. The leader checks a whole file, stores its settings and rules in one transaction, and then
// brings each node in line with the rules. service.ts serves the RPCs, plan.ts decides what changes, and
// rule-controller.ts changes the nodes. trials/ takes the settings that have a trial through the nodes in turn.

import { definePlugin } from "cairn-os/plugin";
import { ControlPlaneHost, PrivilegedNode } from "cairn-os/plugin/control-plane";
import { CONSENSUS_ROLE } from "../consensus/api.ts";
import { Curator } from "../curator/api.ts";

export default definePlugin({
  name: "cairn-cluster-file",
  needs: { host: ControlPlaneHost, curator: Curator, node: PrivilegedNode },
  select: ({ roles }) => (roles.has(CONSENSUS_ROLE) ? true : undefined),
  start: async (scope, { host, curator, node }) =>
    (await import("./service.ts")).runService(scope, curator, host, node),
});
