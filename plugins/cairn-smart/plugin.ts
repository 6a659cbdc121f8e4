// Asks the disks how they are, and passes that on as warnings and metrics. readings.ts interprets smartctl's answers.

import { definePlugin } from "cairn-os/plugin";
import { PrivilegedNode } from "cairn-os/plugin/control-plane";

export default definePlugin({
  name: "cairn-smart",
  needs: { node: PrivilegedNode },
  select: () => true,
  async start(scope, { node }) {
    scope.healthy();
    if (!node.sandbox) await (await import("./monitor.ts")).monitorDisks(scope, node);
  },
});
