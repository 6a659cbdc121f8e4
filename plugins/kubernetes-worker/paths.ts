import { join } from "node:path";
import type { PluginDirectories } from "cairn-os/plugin";

// Storage drivers, log collectors and monitoring agents expect these where other systems have them.
export const KUBELET_ROOT = "/var/lib/kubelet";
export const POD_LOGS = "/var/log/pods";
/** Where containerd keeps what the CNI plugins answered for each pod. It cannot be configured. */
export const CNI_CACHE = "/var/lib/cni";
export const CNI_RESULTS = `${CNI_CACHE}/results`;
/** The name of the pod network in those results. */
export const CNI_NETWORK = "cairn";
/** The plugins that the image has, and where a CNI of the operator's puts its own and its configuration. */
export const CNI_DIRECTORIES = {
  image: "/usr/lib/conda/lib/cni",
  programs: "/opt/cni/bin",
  configuration: "/etc/cni/net.d",
};
export const CONTAINERD_STATE = "/run/containerd";
export const CONTAINERD_SOCKET = `${CONTAINERD_STATE}/containerd.sock`;
/** The namespace in which containerd keeps Kubernetes' images and containers. */
export const CONTAINERD_NAMESPACE = "k8s.io";

export type WorkerPaths = ReturnType<typeof workerPaths>;

export function workerPaths({ persistent, runtime }: PluginDirectories) {
  return {
    stored: join(persistent, "worker"),
    images: join(persistent, "containerd"),
    upload: join(persistent, "upload"),
    /** What is mounted where, from the data partition. */
    binds: { [KUBELET_ROOT]: join(persistent, "kubelet"), [POD_LOGS]: join(persistent, "pod-logs") },
    ca: join(runtime, "ca.crt"),
    kubeletIdentity: join(runtime, "kubelet.pem"),
    kubeletKubeconfig: join(runtime, "kubelet.kubeconfig"),
    kubeletConfiguration: join(runtime, "kubelet.json"),
    networkIdentity: join(runtime, "network.pem"),
    networkKubeconfig: join(runtime, "network.kubeconfig"),
    containerdConfiguration: join(runtime, "containerd.toml"),
    registries: join(runtime, "registries"),
    trustedCas: join(runtime, "trusted-cas"),
    cni: join(runtime, "cni"),
    /** The leases are in memory, so that a reboot frees every pod address. */
    leases: join(runtime, "leases"),
    /** Programs that containerd's children may find, and the kubelet must not. */
    cniTools: join(runtime, "bin"),
  };
}
