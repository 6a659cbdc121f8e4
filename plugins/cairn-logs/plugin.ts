// Sends each node's logs to `logs.destinations`. forwarding.ts keeps one sender for each, and syslog.ts and otlp.ts speak
// the two protocols.

import { definePlugin } from "cairn-os/plugin";
import { PrivilegedNode } from "cairn-os/plugin/control-plane";
import settings from "./settings.ts";

export default definePlugin({
  name: "cairn-logs",
  needs: { node: PrivilegedNode },
  settings,
  select: (_node, _cluster, { destinations }) => (destinations.length > 0 ? destinations : undefined),
  start: async (scope, context) => (await import("./forwarding.ts")).forwardLogs(scope, context),
});
