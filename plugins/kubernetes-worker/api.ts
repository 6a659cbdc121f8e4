import { defineService, type Value, type Watchable } from "cairn-os/plugin";
import type { ApiAccess, KubernetesClient } from "../kubernetes-client/api.ts";

export { CNI_DIRECTORIES, CNI_NETWORK, CNI_RESULTS, KUBELET_ROOT } from "./paths.ts";
export { PROXY_HEALTH_PORT } from "./ports.ts";

/** How a worker's programs call the API, as members of `NETWORK_GROUP`. */
export interface WorkerApi {
  /** Leads to any API server that is ready. */
  readonly access: ApiAccess;
  /** A client of each API server, for calls that cannot wait until the balancer notices a dead one. */
  clients(): KubernetesClient[];
}

/** Provided from the moment that the worker starts. */
export interface KubernetesWorker {
  /** Undefined until the worker has first reached an API server. */
  readonly api: Watchable<WorkerApi | undefined>;
  /** The kubelet's start waits while this is set. It is for a plugin whose rules must be in before any pod runs. */
  readonly holdsPodsBack: Value<boolean>;
}
export const KubernetesWorker = defineService<KubernetesWorker>("kubernetes-worker");
