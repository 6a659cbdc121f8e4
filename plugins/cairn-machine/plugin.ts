// Applies the `machine` settings on every node. kernel.ts sets modules and sysctls, and kernel-arguments.ts has the boot
// loader pass further arguments. The proxy and the CAs are for other plugins, which get them from api.ts.

import { definePlugin } from "cairn-os/plugin";
import { PrivilegedNode } from "cairn-os/plugin/control-plane";
import settings from "./settings.ts";

export default definePlugin({
  name: "cairn-machine",
  needs: { node: PrivilegedNode },
  settings,
  // It runs without any setting too, because it undoes those that were removed.
  select: () => true,
  start: async (scope, { node, directories }) => (await import("./machine.ts")).runMachine(scope, node, directories),
});
