// Approves the nodes that prove a listed TPM and a trusted boot, and can require Secure Boot. All of its work is the
// leader's. judge.ts decides, challenges.ts makes each proof fresh, and evidence.ts checks the quote.

import { definePlugin, type LeaderContext } from "cairn-os/plugin";
import { AdmissionRpc } from "cairn-os/plugin/messages";
import { secureBootFault, warningsOf } from "./secure-boot.ts";
import settings, { type AdmissionSettings } from "./settings.ts";

type Context = LeaderContext<AdmissionSettings>;

/** Undefined while admission is manual, so that most clusters never load the code. */
async function judgeOf(context: Context) {
  return context.settings.get().mode === "attested" ? (await import("./judge.ts")).judgeOf(context) : undefined;
}

export default definePlugin({
  name: "cairn-admission",
  settings,
  leader: {
    serves: [AdmissionRpc],
    start(scope, context) {
      context.serve(scope, AdmissionRpc, {
        getChallenge: async (keys, call) => (await judgeOf(context))?.challenge(scope, keys, call) ?? {},
      });
      context.addWarnings(scope, () => warningsOf(context));
    },
    async admitNode(application, context) {
      const fault = context.settings.get().secure_boot === "required" && secureBootFault(application.node);
      if (fault) return { refusal: `admission.secure_boot is required, and on this node ${fault}` };
      return (await judgeOf(context))?.admitNode(application);
    },
    admitUnlock: async (application, context) => (await judgeOf(context))?.admitUnlock(application),
  },
  select: () => undefined,
  start() {},
});
