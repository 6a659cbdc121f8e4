// Replaces the keys that other plugins declare. All of its work is the leader's. leader.ts joins the parts: record.ts
// stores how far a rotation has come, driver.ts takes its steps, requests.ts checks what operators ask for, and
// former-members.ts remembers the nodes that have left the control plane with its keys.

import { definePlugin, describeCall } from "cairn-os/plugin";
import { RotationsRpc } from "cairn-os/plugin/messages";

export default definePlugin({
  name: "cairn-rotation",
  events: [
    describeCall(RotationsRpc.startRotation, ({ keys }) => ["cluster.rotate", keys.join(" ")], {
      identify: ({ id }) => id,
    }),
    describeCall(RotationsRpc.skipAwayNodes, () => ["cluster.rotate", "without the nodes that are away"]),
    describeCall(RotationsRpc.confirmWiped, ({ node }) => ["node.wiped", node]),
  ],
  leader: {
    serves: [RotationsRpc],
    start: async (scope, context) => (await import("./leader.ts")).leadRotations(scope, context),
  },
  select: () => undefined,
  start() {},
});
