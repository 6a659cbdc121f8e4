import { readFile } from "node:fs/promises";
import type { Scope } from "cairn-os/plugin";
import type { PrivilegedNode } from "cairn-os/plugin/control-plane";
import { KUBELET_PORT } from "../kubernetes-names/api.ts";
import type { WorkerPaths } from "./paths.ts";
import { PROXY_METRICS_PORT } from "./ports.ts";

/** Where the programs serve their metrics by default. */
const KUBELET = { protocol: "https:", host: "127.0.0.1", port: KUBELET_PORT };
const PROXY = { host: "127.0.0.1", port: PROXY_METRICS_PORT };

/** A kubelet's own identity may not read its metrics, so they are read with the worker's network identity. */
export function exportMetrics(scope: Scope, { id, metrics }: PrivilegedNode, paths: WorkerPaths): void {
  const fromKubelet = (path: string) => async () => {
    const [ca, identity] = await Promise.all([readFile(paths.ca), readFile(paths.networkIdentity)]);
    return { ...KUBELET, path, servername: id, ca, cert: identity, key: identity };
  };
  metrics.passThrough(scope, "kubelet", fromKubelet("/metrics"));
  metrics.passThrough(scope, "cadvisor", fromKubelet("/metrics/cadvisor"));
  metrics.passThrough(scope, "kube-proxy", () => PROXY);
}
