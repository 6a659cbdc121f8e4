import { join } from "node:path";
import type { RegistryMirror } from "cairn-os/plugin/messages";
import { certificatesIn } from "cairn-os/plugin/network";
import { CNI_DIRECTORIES, CNI_NETWORK, CONTAINERD_SOCKET, CONTAINERD_STATE, type WorkerPaths } from "./paths.ts";
import { PAUSE_IMAGE } from "./pause-image.ts";

const CRI = 'plugins."io.containerd.grpc.v1.cri"';
const UNUSED_PLUGINS = [
  ...["aufs", "blockfile", "btrfs", "devmapper", "zfs"].map((name) => `io.containerd.snapshotter.v1.${name}`),
  "io.containerd.internal.v1.opt",
  "io.containerd.internal.v1.tracing",
  "io.containerd.tracing.processor.v1.otlp",
];

/** JSON's strings, lists and booleans are TOML's too, but for DEL, which TOML wants escaped. */
const toml = (value: unknown): string => JSON.stringify(value).replaceAll("\x7f", "\\u007f");

function table(name: string, values: Readonly<Record<string, unknown>>): string {
  const lines = Object.entries(values).flatMap(([key, value]) =>
    value === undefined ? [] : [`${key} = ${toml(value)}\n`],
  );
  return (name && `[${name}]\n`) + lines.join("");
}

export function containerdConfiguration(
  paths: WorkerPaths,
  mirrors: readonly RegistryMirror[],
  sandbox: boolean,
  hasOwnCni = false,
): string {
  const logins = new Map(
    mirrors.filter(({ username }) => username).map((mirror) => [new URL(mirror.url).host, mirror]),
  );
  return [
    table("", { version: 2, root: paths.images, state: CONTAINERD_STATE, disabled_plugins: UNUSED_PLUGINS }),
    table("grpc", { address: CONTAINERD_SOCKET }),
    table(CRI, {
      sandbox_image: PAUSE_IMAGE.name,
      // A sandbox may not lower an OOM score, and the image has no AppArmor tools.
      restrict_oom_score_adj: sandbox,
      disable_apparmor: true,
      enable_unprivileged_ports: true,
      enable_unprivileged_icmp: true,
      enable_cdi: true,
      cdi_spec_dirs: ["/etc/cdi", "/var/run/cdi"],
    }),
    table(
      `${CRI}.cni`,
      hasOwnCni
        ? { bin_dir: CNI_DIRECTORIES.programs, conf_dir: CNI_DIRECTORIES.configuration }
        : { bin_dir: CNI_DIRECTORIES.image, conf_dir: paths.cni },
    ),
    table(`${CRI}.registry`, { config_path: paths.registries }),
    ...[...logins].map(([host, { username, password }]) =>
      table(`${CRI}.registry.configs.${toml(host)}.auth`, { username, password }),
    ),
  ].join("");
}

/** The files that tell containerd of the mirrors, by their paths. */
export function registryFiles(directory: string, mirrors: readonly RegistryMirror[]): Map<string, string> {
  const files = new Map<string, string>();
  for (const [index, { registry, url, caCertificate }] of mirrors.entries()) {
    const { origin, pathname } = new URL(url);
    const path = pathname.replace(/\/+$/, "");
    const ca = caCertificate ? join(directory, `_ca-${index}.pem`) : undefined;
    if (ca) files.set(ca, certificatesIn(caCertificate).join(""));
    const hosts = join(directory, registry === "*" ? "_default" : registry, "hosts.toml");
    const host = table(`host.${toml(origin + path)}`, {
      capabilities: ["pull", "resolve"],
      ca,
      override_path: path !== "",
    });
    files.set(hosts, (files.get(hosts) ?? "") + host);
  }
  return files;
}

/** Each pod has a link of its own to the node, so all its traffic passes kube-proxy's rules without a bridge's help. */
export function cniConfiguration({ leases }: WorkerPaths, prefix: string, mtu: number, prefixV6?: string): string {
  const ranges = (prefixV6 ? [prefix, prefixV6] : [prefix]).map((subnet) => [{ subnet }]);
  const routes = ["0.0.0.0/0", "::/0"].slice(0, ranges.length).map((dst) => ({ dst }));
  const ipam = { type: "host-local", ranges, routes, dataDir: leases };
  const plugins = [
    { type: "ptp", mtu, ipam },
    { type: "portmap", capabilities: { portMappings: true } },
  ];
  return JSON.stringify({ cniVersion: "1.0.0", name: CNI_NETWORK, plugins });
}
