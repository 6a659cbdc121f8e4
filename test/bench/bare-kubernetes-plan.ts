import { randomBytes } from "node:crypto";
import { mkdtemp, readdir, readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { projectPath } from "../../image/project.ts";
import { toPem } from "../../lib/pki/certificates.ts";
import type { DriverName } from "../../local/cluster.ts";
import { GATEWAY, plannedNic } from "../../local/record/address-plan.ts";
import { generateKey, identityFile, makeIdentity } from "../../plugins/kubernetes-client/credentials.ts";
import { programKubeconfig } from "../../plugins/kubernetes-client/programs.ts";
import { makeAuthority, pkiOf } from "../../plugins/kubernetes-cluster/pki.ts";
import {
  apiServerArguments,
  controllerManagerArguments,
  schedulerArguments,
} from "../../plugins/kubernetes-controller/arguments.ts";
import {
  identitiesOf,
  pathsIn,
  writeIdentities,
  writeKeyFiles,
  writePolicies,
} from "../../plugins/kubernetes-controller/files.ts";
import { authorizationConfiguration } from "../../plugins/kubernetes-controller/policies.ts";
import { DEFAULT_SERVICE_RANGE as serviceRange } from "../../plugins/kubernetes-node/ranges.ts";
import { cniConfiguration, containerdConfiguration } from "../../plugins/kubernetes-worker/containerd-configuration.ts";
import { dnsPaths } from "../../plugins/kubernetes-worker/dns/paths.ts";
import { Records } from "../../plugins/kubernetes-worker/dns/records.ts";
import { serverConfiguration, zoneFile } from "../../plugins/kubernetes-worker/dns/unbound-files.ts";
import { kubeletConfiguration } from "../../plugins/kubernetes-worker/kubelet.ts";
import { KUBELET_TUNABLES } from "../../plugins/kubernetes-worker/mounts.ts";
import { workerPaths } from "../../plugins/kubernetes-worker/paths.ts";
import { PAUSE_IMAGE } from "../../plugins/kubernetes-worker/pause-image.ts";
import { KubernetesSecrets } from "../../proto/generated/index.ts";
import { scratch } from "../harness/machines.ts";

const words = (...lines: string[]): string[][] => lines.map((line) => line.split(" "));
const ETCD = "http://127.0.0.1:2379";

/**
 * Writes a PID 1 that starts Cairn's programs with Cairn's settings, but with its keys made in advance, a fixed
 * address, and all its data in memory. Gives its path, and how to call its API.
 */
export async function writeBareKubernetes(driver: DriverName) {
  const directory = await mkdtemp(join(scratch, "bare-"));
  const { address } = plannedNic(1, 0);
  const sandbox = driver === "sandbox";
  const [cluster, aggregation] = [await makeAuthority("cluster"), await makeAuthority("aggregation")];
  const keys = { cluster, aggregation, serviceAccountKey: generateKey(), encryptionKey: randomBytes(32) };
  const pki = pkiOf(KubernetesSecrets.create(keys));
  await writeKeyFiles(pathsIn(directory), pki);
  await writePolicies(pathsIn(directory));
  await writeIdentities(pathsIn(directory), pki, identitiesOf("bare", address, serviceRange));
  const written = (await readdir(directory)).map(async (name) => [
    join("/run/bare", name),
    (await readFile(join(directory, name), "utf8")).replaceAll(directory, "/run/bare"),
  ]);

  const directories = { persistent: "/var/bare", runtime: "/run/bare" };
  const [path, paths, dns] = [pathsIn("/run/bare"), workerPaths(directories), dnsPaths(directories)];
  const ca = toPem(cluster.certificate);
  const identity = await makeIdentity(pki.cluster, {
    commonName: "bare",
    organization: "system:masters",
    addresses: [address],
  });
  const kubeconfig = paths.kubeletKubeconfig;
  const tunables = sandbox ? Object.entries(KUBELET_TUNABLES) : [];
  const plan = {
    ca,
    beforeFiles: words(
      ...(sandbox
        ? []
        : ["modprobe virtio_net", "mount -t tmpfs tmpfs /run", "mount -t cgroup2 cgroup2 /sys/fs/cgroup"]),
      "mount -t tmpfs tmpfs /var",
      "mount -t tmpfs tmpfs /tmp",
      "mount --make-rshared /",
      "ip link set lo up",
      "ip link set eth0 up",
      `ip address add ${address}/24 dev eth0`,
      `ip route add default via ${GATEWAY}`,
    ),
    files: {
      ...Object.fromEntries(await Promise.all(written)),
      ...Object.fromEntries(tunables.map(([name, value]) => [`/run/tunables/${name}`, `${value}`])),
      "/run/cairn/hosts": "127.0.0.1 localhost\n",
      "/run/cairn/resolv.conf": "",
      [path("authorization.json")]: JSON.stringify(authorizationConfiguration([], "")),
      [paths.kubeletIdentity]: identityFile(identity),
      [kubeconfig]: programKubeconfig("https://127.0.0.1:6443", paths.ca, paths.kubeletIdentity),
      [paths.kubeletConfiguration]: JSON.stringify(kubeletConfiguration(paths, address, 512, sandbox)),
      [paths.containerdConfiguration]: containerdConfiguration(paths, [], sandbox),
      [join(paths.cni, "bare.conflist")]: cniConfiguration(paths, "10.128.0.0/24", 1500),
      [dns.configuration]: serverConfiguration(dns, { address, forwarders: [], threads: 2, user: "" }),
      [dns.localData]: "",
      [dns.zone]: zoneFile(new Records({ namespaces: [], services: [], slices: [] }), address),
    },
    afterFiles: words(...tunables.map(([name]) => `mount --bind /run/tunables/${name} /proc/sys/${name}`)),
    importPause: ["ctr", "--namespace=k8s.io", "images", "import", PAUSE_IMAGE.archive],
    programs: {
      etcd: ["etcd", "--data-dir=/var/etcd", `--listen-client-urls=${ETCD}`, `--advertise-client-urls=${ETCD}`],
      "api-server": [
        "kube-apiserver",
        ...apiServerArguments(path, { address, serviceRange, etcd: { url: ETCD, prefix: "/registry" } }),
      ],
      "controller-manager": ["kube-controller-manager", ...controllerManagerArguments(path)],
      scheduler: ["kube-scheduler", ...schedulerArguments(path)],
      containerd: ["containerd", `--config=${paths.containerdConfiguration}`],
      kubelet: [
        "kubelet",
        `--config=${paths.kubeletConfiguration}`,
        `--kubeconfig=${kubeconfig}`,
        "--hostname-override=bare",
      ],
      "kube-proxy": [
        "kube-proxy",
        `--kubeconfig=${kubeconfig}`,
        "--hostname-override=bare",
        "--proxy-mode=nftables",
        "--conntrack-max-per-core=0",
      ],
      unbound: ["unbound", "-d", "-c", dns.configuration],
    },
  };
  const init = join(directory, "init.cjs");
  const script = await readFile(projectPath("test/bench/bare-kubernetes.cjs"), "utf8");
  await writeFile(init, `#!/usr/bin/node\nconst PLAN = ${JSON.stringify(plan)};\n${script}`);
  return { init, ca, identity };
}
