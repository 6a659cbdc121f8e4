import { mkdir, writeFile } from "node:fs/promises";
import { totalmem } from "node:os";
import { type Child, type Document, restartOnChange, type Scope, until, type Watchable } from "cairn-os/plugin";
import type { PrivilegedNode } from "cairn-os/plugin/control-plane";
import { CONSENSUS_ROLE } from "../consensus/api.ts";
import { checkHealth, flags, runProgram } from "../kubernetes-client/api.ts";
import { CLUSTER_DOMAIN, CONTROLLER_ROLE, NODE_ID_LABEL } from "../kubernetes-names/api.ts";
import { featureGatesOf, type KubernetesNode, kubernetesSettings, taintsIn } from "../kubernetes-node/api.ts";
import type { Certified } from "./certificates.ts";
import type { ReadyPrograms } from "./key-proof.ts";
import { CONTAINERD_SOCKET, KUBELET_ROOT, POD_LOGS, type WorkerPaths } from "./paths.ts";
import settings from "./settings.ts";

const HEALTH_PORT = 10248;
/** Where init and all that it starts are. */
const SYSTEM_CGROUP = "/sys/fs/cgroup/system";

/**
 * The memory that is withheld from pods, in MiB: for init and the worker's programs, and for each control-plane role.
 */
export function reservedMemory(roles: Pick<ReadonlySet<string>, "has">, totalMiB: number): number {
  const wanted = 384 + totalMiB / 50 + (roles.has(CONSENSUS_ROLE) ? 256 : 0) + (roles.has(CONTROLLER_ROLE) ? 640 : 0);
  return Math.floor(Math.min(wanted, totalMiB / 2));
}

/** A sandbox must not change the settings of the host's kernel, and its disk is the host's too. */
const IN_SANDBOX = {
  // Without cgroups for pods, resizing one in place crashes the kubelet. With the gate off, the API server refuses it.
  featureGates: { KubeletInUserNamespace: true, InPlacePodVerticalScaling: false },
  cgroupsPerQOS: false,
  enforceNodeAllocatable: [],
  failCgroupV1: false,
  evictionHard: { "memory.available": "100Mi" },
  imageGCHighThresholdPercent: 100,
};

/** The maps of which an operator's configuration replaces single keys. */
const MERGED = ["featureGates", "systemReserved", "evictionHard"];

export function kubeletConfiguration(
  paths: WorkerPaths,
  nameServer: string,
  reservedMiB: number,
  sandbox: boolean,
  given: Document = {},
): object {
  const own: Document = {
    apiVersion: "kubelet.config.k8s.io/v1beta1",
    kind: "KubeletConfiguration",
    containerRuntimeEndpoint: `unix://${CONTAINERD_SOCKET}`,
    tlsCertFile: paths.kubeletIdentity,
    tlsPrivateKeyFile: paths.kubeletIdentity,
    authentication: { x509: { clientCAFile: paths.ca }, webhook: { enabled: true }, anonymous: { enabled: false } },
    authorization: { mode: "Webhook" },
    healthzPort: HEALTH_PORT,
    clusterDomain: CLUSTER_DOMAIN,
    clusterDNS: [nameServer],
    cgroupDriver: "cgroupfs",
    systemReserved: { memory: `${reservedMiB}Mi`, cpu: "100m", pid: "1000" },
    podLogsDir: POD_LOGS,
    volumePluginDir: `${KUBELET_ROOT}/volume-plugins`,
    failSwapOn: false,
    makeIPTablesUtilChains: false,
    seccompDefault: true,
    serializeImagePulls: false,
    maxParallelImagePulls: 4,
    ...(sandbox && IN_SANDBOX),
  };
  const merged = MERGED.filter((key) => own[key] && typeof given[key] === "object").map((key) => [
    key,
    { ...(own[key] as Document), ...(given[key] as Document) },
  ]);
  return { ...own, ...given, ...Object.fromEntries(merged) };
}

interface KubeletInputs {
  readonly containerd: Watchable<boolean>;
  readonly certified: Watchable<Certified | undefined>;
  /** Counts the deletions of the Node object: see registration.ts. */
  readonly deletions: Watchable<number>;
  readonly ready: ReadyPrograms;
}

/**
 * Runs the kubelet, and restarts it when the node's address, reserved memory, settings or certificate change, or its Node object
 * is deleted. A restart does not affect pods. The kubelet does reread its certificate, but it presents the new one only
 * to clients that dial it by name, and API servers do not.
 */
export function runKubelet(
  scope: Scope,
  node: PrivilegedNode,
  paths: WorkerPaths,
  place: KubernetesNode,
  { containerd, certified, deletions, ready }: KubeletInputs,
): Pick<Child, "stop"> {
  const read = () => {
    const [addresses, roles] = [place.addresses.get(), node.facts.get()?.roles];
    const [certificate, configuration] = [certified.get()?.kubelet.certificate, node.view.get()?.configuration];
    if (addresses.length === 0 || !roles || !certificate) return undefined;
    return {
      addresses,
      reservedMiB: reservedMemory(roles, totalmem() / 2 ** 20),
      certificate,
      renewal: certified.get()?.renewal,
      deletions: deletions.get(),
      given: settings.read(configuration).kubelet.configuration,
      gates: featureGatesOf(configuration),
    };
  };
  return restartOnChange(
    scope,
    "kubelet",
    { sources: [place.addresses, node.facts, node.view, certified, deletions], read },
    async (own, { addresses, reservedMiB, given, gates, renewal }) => {
      // These count only when the Node object is made. From then on the leader keeps them.
      const registerWithTaints = taintsIn(kubernetesSettings.read(node.view.get()?.configuration).taints);
      // The kubelet keeps pods out of the reserve. This also keeps them from pushing the system's programs out of the
      // page cache.
      if (!node.sandbox) await writeFile(`${SYSTEM_CGROUP}/memory.min`, `${reservedMiB}M`);
      await mkdir(`${KUBELET_ROOT}/volume-plugins`, { recursive: true });
      await writeFile(
        paths.kubeletConfiguration,
        JSON.stringify({
          ...kubeletConfiguration(paths, place.nameServer, reservedMiB, node.sandbox, given),
          registerWithTaints,
        }),
      );
      await until(own.signal, containerd, Boolean);
      await runProgram(own, {
        command: "kubelet",
        args: flags({
          config: paths.kubeletConfiguration,
          kubeconfig: paths.kubeletKubeconfig,
          "hostname-override": place.nodeName,
          "node-ip": addresses.join(),
          "node-labels": `${NODE_ID_LABEL}=${node.id}`,
          ...(gates && { "feature-gates": gates }),
        }),
        probe: (signal) => checkHealth(signal, `http://127.0.0.1:${HEALTH_PORT}/healthz`),
        onReadiness: (isReady) => isReady && ready.kubelet.set(renewal),
      });
    },
  );
}
