import { defineService, KubernetesApi as ReleasedApi, type Watchable } from "cairn-os/plugin";
import type { KubernetesClient } from "../kubernetes-client/api.ts";
import type { Pki } from "../kubernetes-cluster/api.ts";

/**
 * This node's API server. The service stays provided while the program restarts, so its users should watch `status`.
 */
export interface KubernetesApi extends ReleasedApi {
  readonly status: Watchable<{ readonly ready: boolean }>;
  /** An administrator's client of it. */
  readonly client: KubernetesClient;
  /** The keys that it was started with. In a rotation they change on one controller at a time. */
  readonly keys: Watchable<Pki>;
}
export const KubernetesApi = defineService<KubernetesApi>(ReleasedApi.name);
