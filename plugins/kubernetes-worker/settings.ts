import { defineSettings, setting } from "cairn-os/plugin";
import { parseAddress, parseEndpoint } from "cairn-os/plugin/network";
import { excerpt } from "cairn-os/plugin/text";
import { CLUSTER_DOMAIN } from "../kubernetes-names/api.ts";
import { because, documentSetting } from "../kubernetes-node/api.ts";

/** A node's /24 has 253 addresses for pods. */
const MAX_PODS = 250;
const LABEL = /^[a-z0-9_]([a-z0-9_-]{0,61}[a-z0-9])?$/;

const kubelet = documentSetting({
  kind: "KubeletConfiguration",
  apiVersions: ["kubelet.config.k8s.io/v1beta1"],
  description: "Laid over Cairn's own configuration of the kubelet.",
  refused: {
    ...because("who may read and run what on the node rests on it", "authentication", "authorization", "readOnlyPort"),
    ...because(
      "Cairn gives the kubelet a certificate from the cluster's CA, and renews it",
      ...["tlsCertFile", "tlsPrivateKeyFile", "rotateCertificates", "serverTLSBootstrap"],
    ),
    ...because(
      "Cairn's own programs rest on it",
      ...["containerRuntimeEndpoint", "cgroupDriver", "cgroupRoot", "clusterDomain", "podLogsDir", "volumePluginDir"],
      ...["address", "port", "healthzPort", "healthzBindAddress", "enableServer", "registerNode"],
    ),
    ...because("such pods pass no admission; use kubernetes.manifests", "staticPodPath", "staticPodURL"),
    ...because("use kubernetes.taints", "registerWithTaints"),
    ...because(
      "use kubernetes.shutdown_grace_seconds",
      ...["shutdownGracePeriod", "shutdownGracePeriodCriticalPods", "shutdownGracePeriodByPodPriority"],
    ),
  },
  check: ({ maxPods = 1 }) => ({
    maxPods:
      !(typeof maxPods === "number" && maxPods >= 1 && maxPods <= MAX_PODS) && `give a number from 1 to ${MAX_PODS}`,
  }),
});

function nameFault(name: string): string | false {
  if (name.length > 253 || !name.split(".").every((label) => LABEL.test(label)))
    return "it is not a DNS name in lower case";
  return `.${name}`.endsWith(`.${CLUSTER_DOMAIN}`) && `the names in ${CLUSTER_DOMAIN} are the cluster's own`;
}

const byName = (map: Readonly<Record<string, readonly string[]>>): Record<string, string | false> =>
  Object.fromEntries(
    Object.entries(map).map(([name, { length }]) => [
      name,
      nameFault(name) || (length === 0 && "give at least one address"),
    ]),
  );

const nameServer = setting.text({
  maxLength: 64,
  check: (text) =>
    !parseAddress(parseEndpoint(text).host) && `"${excerpt(text)}" is not an IP address, with or without a port`,
});

const settings = defineSettings("kubernetes", {
  kubelet: setting.group({ configuration: kubelet }),
  dns: setting.group({
    stub_domains: setting.map(setting.list(nameServer, { maxItems: 8 }), {
      description: "The name servers that are asked for the names in a domain, each as ADDRESS or ADDRESS:PORT.",
      trial: "live",
      maxItems: 64,
      check: byName,
    }),
    hosts: setting.map(setting.list(setting.address(), { maxItems: 8 }), {
      description: "The addresses that pods get for a name.",
      trial: "live",
      check: byName,
    }),
  }),
});

export type WorkerSettings = ReturnType<typeof settings.read>;

export default settings;
