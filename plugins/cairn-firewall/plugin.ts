// Filters what reaches a node, and where its pods may not go. ruleset.ts compiles the settings and the ports that the
// running plugins have declared, and firewall.ts loads the result whenever either changes.

import { definePlugin } from "cairn-os/plugin";
import { PrivilegedNode } from "cairn-os/plugin/control-plane";
import { WORKER_ROLE } from "../kubernetes-names/api.ts";
import settings from "./settings.ts";

export default definePlugin({
  name: "cairn-firewall",
  needs: { node: PrivilegedNode },
  settings,
  select({ roles }, _cluster, firewall) {
    const hasPods = roles.has(WORKER_ROLE);
    return hasPods || firewall.default === "deny" || firewall.rules.length > 0 ? { ...firewall, hasPods } : undefined;
  },
  start: async (scope, { node, config }) => (await import("./firewall.ts")).runFirewall(scope, node, config),
  // A stop leaves the rules in force, so that a restart opens nothing.
  retire: async (scope) => (await import("./firewall.ts")).removeFirewall(scope),
});
