// The settings that several Kubernetes plugins read.

import { defineSettings, setting, type Verdict } from "cairn-os/plugin";
import { PodNetwork } from "cairn-os/plugin/messages";
import { caFault } from "cairn-os/plugin/network";
import { compilePattern } from "cairn-os/plugin/patterns";
import type { Configured } from "cairn-os/plugin/settings";
import { excerpt, messageOf } from "cairn-os/plugin/text";
import { DEFAULT_LIFETIME_SECONDS } from "../kubernetes-names/api.ts";
import {
  DEFAULT_POD_RANGE,
  DEFAULT_SERVICE_RANGE,
  isWithin,
  MAX_PREFIXES,
  movingAddressFault,
  NODE_PREFIX_LENGTH,
  overlap,
  prefixCount,
  type Ranges,
  rangeFault,
} from "./ranges.ts";
import { mirrorListFaults, registryFault, urlFault } from "./registry-mirrors.ts";
import { taintFault, taintId, taintsIn } from "./taints.ts";

/** Keeps the compiling of all rules together to some tens of milliseconds. */
const MAX_RULES_SIZE = 32_000;

function labelRuleFaults(rules: readonly { readonly regexp: string }[]): Verdict {
  const faults: Record<string, string> = {};
  let size = 0;
  for (const [index, { regexp }] of rules.entries()) {
    try {
      size += compilePattern(regexp).size;
    } catch (error) {
      faults[`[${index}].regexp`] = `"${excerpt(regexp)}" ${messageOf(error)}`;
    }
    if (size > MAX_RULES_SIZE) return { ...faults, "": "the rules are too large together; use smaller {n} repeats" };
  }
  return faults;
}

const labelRule = setting.record({
  regexp: setting.text({ description: "An RE2 expression of at most 256 characters, for a label's key.", default: "" }),
});

const mirror = setting.record(
  {
    registry: setting.text({
      description:
        'The registry that it stands for, such as docker.io, or "*" for all that have no mirror of their own.',
      required: true,
      maxLength: 255,
      check: registryFault,
    }),
    url: setting.text({
      description: 'Such as https://mirror.example:5000. A path, if there is one, replaces "/v2".',
      required: true,
      maxLength: 1024,
      check: urlFault,
    }),
    ca_certificate: setting.text({
      description: "In PEM: what to trust for this mirror, besides the public CAs.",
      default: "",
      maxLength: 16 * 1024,
      check: caFault,
    }),
    username: setting.text({
      description: "The name to log in with.",
      default: "",
      maxLength: 255,
      check: (name) => name.includes(":") && 'must not hold ":"',
    }),
    password: setting.text({
      description: "The password to log in with.",
      default: "",
      secret: true,
      maxLength: 8 * 1024,
    }),
  },
  {
    identity: ["url", "username"],
    check: ({ username, password }) => ({
      username: password !== "" && username === "" && "is needed with a password",
      password: username !== "" && password === "" && "is needed with a username",
    }),
  },
);

/** A range that is added cannot be taken away again. */
function holdsNoNode(
  range: string | undefined,
  _before: unknown,
  nodes: readonly { hostname: string; address: string }[],
) {
  const node = nodes.find(({ address }) => range && isWithin(range, address));
  return node && `${range} holds ${node.address}, the address of ${node.hostname}`;
}

export const MAX_SHUTDOWN_GRACE_SECONDS = 3600;

export const kubernetesSettings = defineSettings(
  "kubernetes",
  {
    node_labels_to_synchronize: setting.list(labelRule, {
      description: "Picks the Cairn labels that are copied to Kubernetes' Node objects.",
      maxItems: 64,
      check: labelRuleFaults,
    }),
    pod_range: setting.text({
      description: "Where pods' addresses come from: an IPv4 range from /8 to /24, of which each node gets a /24.",
      default: DEFAULT_POD_RANGE,
      fixed: true,
      check: (range) => rangeFault(range, 8, NODE_PREFIX_LENGTH),
    }),
    service_range: setting.text({
      description: "Where Services' addresses come from: an IPv4 range from /12 to /28.",
      default: DEFAULT_SERVICE_RANGE,
      fixed: true,
      check: (range) => rangeFault(range, 12, 28),
    }),
    extra_pod_ranges: setting.list(setting.text({ check: (range) => rangeFault(range, 8, NODE_PREFIX_LENGTH) }), {
      description:
        "Further IPv4 ranges, for nodes that find pod_range used up. One can be added at the end at any time.",
      trial: "live",
      maxItems: 16,
      admit: (ranges, before, nodes) =>
        before.some((range, index) => ranges[index] !== range)
          ? `nodes may have prefixes of ${before.join(", ")}; add after those`
          : ranges.map((range) => holdsNoNode(range, "", nodes)).find(Boolean),
    }),
    pod_range_v6: setting.text({
      description:
        "Gives pods IPv6 too: a range from /16 to /96, such as fd00:10::/48. Each node gets a 65,536th of it.",
      fixed: true,
      trial: "live",
      check: (range) => rangeFault(range, 16, 96, 6),
      admit: holdsNoNode,
    }),
    service_range_v6: setting.text({
      description: "Lets Services have IPv6 addresses: a range from /108 to /124, such as fd00:96::/112.",
      fixed: true,
      trial: "live",
      check: (range) => rangeFault(range, 108, 124, 6),
      admit: holdsNoNode,
    }),
    node_names: setting.choice(["id", "hostname"], {
      description: "What a Node object is named by.",
      default: "id",
      fixed: true,
    }),
    taints: setting.list(setting.text({ maxLength: 400, check: taintFault }), {
      description: "The taints of a worker's Node, each as KEY=VALUE:EFFECT or KEY:EFFECT. Those that others set stay.",
      scope: "node",
      maxItems: 32,
      check: (texts) => new Set(taintsIn(texts).map(taintId)).size < texts.length && "two have the same key and effect",
      admit: (texts) =>
        texts.some((text) => text.endsWith(":NoExecute")) &&
        "NoExecute on every node would evict every pod; give it to single nodes",
    }),
    feature_gates: setting.map(setting.flag(), {
      description: "Turns features on and off, in all of Kubernetes' programs.",
      scope: "node",
      trial: "live",
      maxItems: 64,
      check: (gates) =>
        Object.fromEntries(
          Object.keys(gates).map((name) => [name, !/^[A-Z]\w*$/.test(name) && "it is not a feature gate's name"]),
        ),
    }),
    kube_proxy: setting.flag({
      description: "Whether workers run kube-proxy. Only with pod_network none can another program take its place.",
      default: true,
      trial: "live",
    }),
    pod_network: setting.choice(["wireguard", "direct", "none"], {
      description:
        "How pods on different nodes reach each other: by an encrypted mesh, by plain routes on one layer-2 network, or by a CNI of your own.",
      default: "wireguard",
      fixed: true,
    }),
    registry_mirrors: setting.list(mirror, {
      description: "Where workers look for images before they ask the image's own registry, in order.",
      maxItems: 32,
      check: mirrorListFaults,
    }),
    api_address: setting.text({
      description:
        "A spare address in the controllers' network. One healthy controller at a time answers at it, for Kubernetes' API and Cairn's.",
      check: movingAddressFault,
    }),
    shutdown_grace_seconds: setting.integer({
      description: "How long the pods that remain on a node after its drain have to stop, all together.",
      default: 120,
      min: 1,
      max: MAX_SHUTDOWN_GRACE_SECONDS,
    }),
  },
  {
    description: "Kubernetes, on the nodes that have its roles.",
    check(values) {
      const { pod_range, extra_pod_ranges, pod_range_v6, service_range, service_range_v6, api_address = "" } = values;
      const extras = extra_pod_ranges.map((range, index) => [`extra_pod_ranges[${index}]`, range]);
      const ranges = Object.entries({
        pod_range,
        service_range,
        ...Object.fromEntries(extras),
        pod_range_v6,
        service_range_v6,
      }).filter((entry): entry is [string, string] => entry[1] !== undefined);
      const overlaps = ranges.flatMap(([field, range], index) => {
        const [other, clash] = ranges.slice(0, index).find(([, earlier]) => overlap(range, earlier)) ?? [];
        return other
          ? [[field, `${range} overlaps the ${other.includes("pod") ? "pod" : "service"} range ${clash}`]]
          : [];
      });
      const needsV6 = !pod_range_v6 && "IPv6 needs pod_range_v6 too";
      return {
        api_address:
          (ranges.some(([, range]) => isWithin(range, api_address)) &&
            `${api_address} is inside the pod range or the service range`) ||
          (api_address.includes(":") && needsV6),
        service_range_v6: service_range_v6 && needsV6,
        extra_pod_ranges:
          [pod_range, ...extra_pod_ranges].reduce((sum, range) => sum + prefixCount(range), 0) > MAX_PREFIXES &&
          "with pod_range they have room for more than the limit of 65,536 nodes",
        kube_proxy:
          !values.kube_proxy &&
          values.pod_network !== "none" &&
          "no Service would work without it, unless pod_network is none",
        ...Object.fromEntries(overlaps),
      };
    },
  },
);

const lifetimeSettings = defineSettings("certificates", {
  kubernetes_lifetime_seconds: setting.integer({
    description: "How long the certificates of Kubernetes' programs last. They take five minutes to notice a new one.",
    default: DEFAULT_LIFETIME_SECONDS,
    min: 600,
    max: 3650 * 86_400,
  }),
});

export const KUBERNETES_SECTIONS = [kubernetesSettings, lifetimeSettings];

const POD_NETWORKS = {
  wireguard: PodNetwork.POD_NETWORK_WIREGUARD,
  direct: PodNetwork.POD_NETWORK_DIRECT,
  none: PodNetwork.POD_NETWORK_NONE,
};

export interface ClusterNetwork extends Ranges {
  readonly podNetwork: PodNetwork;
  /** Whether the operator installs a CNI in place of Cairn's network. */
  readonly hasOwnCni: boolean;
}

export function clusterNetworkOf(configuration: Configured): ClusterNetwork {
  const values = kubernetesSettings.read(configuration);
  return {
    podRange: values.pod_range,
    serviceRange: values.service_range,
    extraPodRanges: values.extra_pod_ranges,
    podRangeV6: values.pod_range_v6,
    serviceRangeV6: values.service_range_v6,
    podNetwork: POD_NETWORKS[values.pod_network],
    hasOwnCni: values.pod_network === "none",
  };
}

/** The name of a node's Node object. */
export function nodeNameOf(configuration: Configured, { id, hostname }: { id: string; hostname: string }): string {
  return (kubernetesSettings.read(configuration).node_names === "hostname" && hostname) || id;
}

/** The value of the flag --feature-gates, or "" for none. */
export function featureGatesOf(configuration: Configured): string {
  return Object.entries(kubernetesSettings.read(configuration).feature_gates)
    .map(([name, isOn]) => `${name}=${isOn}`)
    .join();
}

export function apiAddressOf(configuration: Configured): string | undefined {
  return kubernetesSettings.read(configuration).api_address;
}

export function shutdownGraceMs(configuration: Configured): number {
  return kubernetesSettings.read(configuration).shutdown_grace_seconds * 1000;
}

export function kubernetesLifetimeMs(configuration: Configured): number {
  return lifetimeSettings.read(configuration).kubernetes_lifetime_seconds * 1000;
}

export default KUBERNETES_SECTIONS;
