import { provenValuesOf } from "cairn-os/plugin/settings";
import type { ClusterState } from "../curator/api.ts";
import { clusterNetworkOf } from "../kubernetes-node/api.ts";

/** The IPv4 ranges that prefixes are given out of. A further one counts only once every node routes it. */
export function usablePodRanges({ cluster, configuration }: Pick<ClusterState, "cluster" | "configuration">): string[] {
  const proven = provenValuesOf(cluster, cluster).get("kubernetes.extra_pod_ranges") as string[] | undefined;
  return [clusterNetworkOf(configuration.get()).podRange, ...(proven ?? [])];
}
