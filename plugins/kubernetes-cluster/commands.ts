// cairnctl loads this file at every start, so it imports the rest only when that is needed.
import type { CommandHooks, PluginCommands } from "cairn-os/plugin/commands";
import { AWAITS_CNI, CONTROLLER_ROLE, WORKER_ROLE } from "../kubernetes-names/api.ts";

const kubeconfig = () => import("./cli/kubeconfig.ts");

export default {
  kubeconfig: async (program) => (await kubeconfig()).addKubeconfigCommand(program),
} satisfies PluginCommands;

export const hooks: CommandHooks = {
  releaseChoice: {
    option: "kubernetes",
    optionHelp: "the release of Kubernetes (default: the newest)",
    releases: ["1.32", "1.33", "1.34"],
    packages: ["kubernetes-node", "kubernetes-server"],
  },
  local: {
    name: "kubernetes",
    optionHelp: "give no node a Kubernetes role",
    controlPlaneRoles: [CONTROLLER_ROLE],
    workerRoles: [WORKER_ROLE],
    configureSandbox: async (given) => (await import("./cli/sandbox.ts")).withDirectPodNetwork(given),
    isExpected: (problem) => problem.includes(AWAITS_CNI),
    suggestion: (nodes) =>
      nodes.some(({ roles }) => Object.hasOwn(roles, CONTROLLER_ROLE)) ? ["kubeconfig", "then use kubectl"] : undefined,
  },
  async contextRemoved(name, { clusterIsGone }) {
    await (await import("./cli/credential.ts")).forgetCredential(name);
    if (clusterIsGone) await (await kubeconfig()).removeKubeconfigEntry(name);
  },
  addressAdvice: ({ roles, status }) =>
    Object.hasOwn(roles, CONTROLLER_ROLE)
      ? `Its API server is now at ${status?.externalAddress}. "cairnctl kubeconfig" updates a kubeconfig.`
      : undefined,
  updateWarnings: async (cluster, components) =>
    (await import("./cli/removed-apis.ts")).removedApiWarnings(cluster, components),
  versionRule: async () => (await import("./version-rule.ts")).kubernetesVersionRule,
};
