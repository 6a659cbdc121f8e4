// Does the leader's work for Kubernetes. This plugin is not a role, because the leader need not be a controller.
// service.ts serves the RPCs, and loads leader.ts only when Kubernetes is used. That joins the other parts:
// certifier.ts signs certificates, members.ts hands out prefixes of the pod network, and node-objects.ts and
// dns-service.ts keep Kubernetes' objects correct. rotation/ replaces its keys, and cli/ has the kubeconfig command.

import { definePlugin } from "cairn-os/plugin";
import { CONSENSUS_ROLE, Consensus } from "../consensus/api.ts";
import { Curator } from "../curator/api.ts";
import { KubernetesCluster } from "./api.ts";

const rotations = () => import("./rotation/steps.ts");

export default definePlugin({
  name: "kubernetes-cluster",
  needs: { consensus: Consensus, curator: Curator },
  provides: [KubernetesCluster],
  keys: [
    {
      name: "kubernetes-ca",
      description: "Kubernetes' CA, and that of its aggregated APIs",
      load: async () => (await rotations()).caRotation,
    },
    {
      name: "service-account-key",
      description: "the key that signs service accounts' tokens",
      load: async () => (await rotations()).serviceAccountRotation,
    },
    {
      name: "secrets-key",
      description: "the key that encrypts Secrets",
      load: async () => (await rotations()).secretsRotation,
    },
  ],
  versionRule: async () => (await import("./version-rule.ts")).kubernetesVersionRule,
  select: ({ roles, founding }) => (founding || roles.has(CONSENSUS_ROLE) ? true : undefined),
  async start(scope, { consensus, curator, provide }) {
    provide(scope, KubernetesCluster, (await import("./service.ts")).serveKubernetes(scope, consensus, curator));
  },
});
