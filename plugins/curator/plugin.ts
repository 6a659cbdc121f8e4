// Keeps the cluster's state. This plugin is not a role: it runs wherever consensus does.
// curator.ts joins the parts. leadership/ elects the leader and brings calls to it, state/ holds the state behind the
// fence, and handlers/ serves the RPCs. nodes/ tracks heartbeats and statuses, roles/ grants and revokes roles, filter/
// compiles node filters, and leader-work/ runs the work that other plugins declare for the leader.
// rotation.ts replaces the CA and the owner key.

import { definePlugin } from "cairn-os/plugin";
import { ControlPlaneHost, PrivilegedNode } from "cairn-os/plugin/control-plane";
import { CA_KEY, OWNER_KEY } from "cairn-os/plugin/pki";
import { CONSENSUS_ROLE, Consensus } from "../consensus/api.ts";
import { Curator } from "./api.ts";

export default definePlugin({
  name: "curator",
  needs: { node: PrivilegedNode, host: ControlPlaneHost, consensus: Consensus },
  provides: [Curator],
  keys: [
    {
      name: OWNER_KEY,
      description: "the owner key, which claims the cluster and opens its disks and backups",
      comesFirst: true,
      load: async () => (await import("./rotation.ts")).ownerRotation,
    },
    {
      name: CA_KEY,
      description: "the CA of nodes and users",
      load: async () => (await import("./rotation.ts")).caRotation,
    },
  ],
  select: ({ roles, founding }) => (founding || roles.has(CONSENSUS_ROLE) ? true : undefined),
  async start(scope, { provide, ...needs }) {
    provide(scope, Curator, (await import("./curator.ts")).runCurator(scope, needs));
  },
  drain: async ({ signal }, needs) => (await import("./curator.ts")).handOver(signal, needs),
});
