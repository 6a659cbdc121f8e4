// Keeps a rollout's bundle on a node that has been sent it, and gives it to the nodes whose turns come later. The
// leader chooses each node's source. cache.ts holds the copy, and service.ts serves the RPCs.

import { definePlugin } from "cairn-os/plugin";
import { PrivilegedNode } from "cairn-os/plugin/control-plane";
import { CONSENSUS_ROLE } from "../consensus/api.ts";

export default definePlugin({
  name: "cairn-bundle-cache",
  needs: { node: PrivilegedNode },
  // Members hold copies of their own, for the whole rollout.
  select: ({ roles }) => (roles.has(CONSENSUS_ROLE) ? undefined : true),
  start: async (scope, { node, directories }) =>
    (await import("./service.ts")).serveCache(scope, node, directories.persistent),
  retire: async (_, { directories }) => (await import("cairn-os/plugin/updates")).removeCopies(directories.persistent),
});
