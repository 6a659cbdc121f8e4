// Applies the `machine` settings on every node. kernel.ts sets modules and sysctls, and kernel-arguments.ts has the boot
// loader pass further arguments. kexec.ts lets a planned reboot skip the firmware.
// The proxy and the CAs are for other plugins, which get them from api.ts.
// Under Secure Boot, cairnctl signs the arguments (signing.ts) and the leader keeps them (signature-store.ts).

import { definePlugin, unrecordedCall } from "cairn-os/plugin";
import { PrivilegedNode } from "cairn-os/plugin/control-plane";
import { KernelArgumentsRpc } from "cairn-os/plugin/messages";
import settings from "./settings.ts";

export default definePlugin({
  name: "cairn-machine",
  needs: { node: PrivilegedNode },
  settings,
  // The change of the setting that follows is the event.
  events: [unrecordedCall(KernelArgumentsRpc.putSignedArguments)],
  // It runs without any setting too, because it undoes those that were removed.
  select: () => true,
  start: async (scope, { node, directories }) => (await import("./machine.ts")).runMachine(scope, node, directories),
  leader: {
    serves: [KernelArgumentsRpc],
    start: async (scope, context) => (await import("./signature-store.ts")).serveSignedArguments(scope, context),
  },
});
