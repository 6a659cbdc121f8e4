// Keeps the objects of `kubernetes.manifests` applied. It is all leader work: objects.ts reads the manifests, applier.ts
// calls the API, and leader.ts repeats that and remembers what has been applied.

import { definePlugin } from "cairn-os/plugin";
import { untilKubernetes } from "../kubernetes-cluster/api.ts";
import settings from "./settings.ts";

export default definePlugin({
  name: "kubernetes-manifests",
  settings,
  select: () => undefined,
  start() {},
  leader: {
    async start(scope, context) {
      const { leadership } = await untilKubernetes(scope, context);
      const { keepManifests } = await import("./leader.ts");
      scope.run("manifests", (own) => keepManifests(own, context, leadership));
    },
  },
});
