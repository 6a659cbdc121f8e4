// The flags of the controller's programs that an operator may not give, each with the reason.
import type { FlagRule } from "../kubernetes-node/api.ts";

type Refusals = readonly (readonly [RegExp, string])[];

const KEYS = "Cairn makes and renews these keys and certificates";
const WHO_MAY = "who may do what rests on it";
const HEALTH = "Cairn's health checks and hand-overs rest on it";
const use = (setting: string): string => `use kubernetes.${setting}`;

const OF_ALL: Refusals = [
  [/^(tls-(cert-file|private-key-file|sni-cert-key)|client-ca-file|cert-dir|requestheader-.*)$/, KEYS],
  [/^(authorization-.*|authentication-(kubeconfig|skip-lookup|tolerate-lookup-failure))$/, WHO_MAY],
  [/^(secure-port|permit-(port|address)-sharing|help|version|write-config-to)$/, HEALTH],
];
const OF_API_SERVER: Refusals = [
  [
    /^(kubelet-(client-.*|certificate-authority|preferred-address-types)|proxy-client-.*|service-account-(key-file|signing-.*))$/,
    KEYS,
  ],
  [
    /^(etcd-.*|storage-(backend|media-type)|encryption-provider-config.*)$/,
    "it decides where the cluster's data is, and how Secrets are encrypted",
  ],
  [/^anonymous-auth$/, "only the health endpoints answer without credentials, and probes need those"],
  [/^(token-auth-file|enable-bootstrap-token-auth|service-account-lookup)$/, WHO_MAY],
  [/^(oidc-.*|authentication-config)$/, use("api_server.authentication")],
  [/^(audit-policy-file|audit-log-path)$/, use("api_server.audit_policy")],
  [/^admission-control(-config-file)?$/, use("api_server.admission")],
  [/^service-cluster-ip-range$/, use("service_range and service_range_v6")],
  [/^((advertise|bind)-address|endpoint-reconciler-type)$/, "nodes and pods find the API by it"],
];
const OF_CLIENTS: Refusals = [
  [/^(kubeconfig|master|use-service-account-credentials)$/, WHO_MAY],
  [/^(service-account-private-key-file|root-ca-file|cluster-signing-.*-?(cert|key)-file)$/, KEYS],
  [/^leader-elect(-.*)?$/, HEALTH],
  [
    /^(allocate-node-cidrs|cluster-cidr|node-cidr-mask-size.*)$/,
    "Cairn gives each node its part of kubernetes.pod_range",
  ],
  [/^config$/, use("scheduler.configuration")],
];

function refusal(refusals: Refusals, name: string): string | undefined {
  const [, reason] = [...OF_ALL, ...refusals].find(([pattern]) => pattern.test(name)) ?? [];
  return reason && `it is refused: ${reason}`;
}

const lists = (value: string, ...names: string[]): string | undefined =>
  value
    .split(",")
    .map((each) => each.trim().replaceAll('"', ""))
    .find((each) => names.includes(each));

const weakTls: FlagRule = (name, value) =>
  name === "tls-min-version" && !/^VersionTLS1[23]$/.test(value) && "it must be VersionTLS12 or VersionTLS13";

export const apiServerRule: FlagRule = (name, value) =>
  refusal(OF_API_SERVER, name) ||
  weakTls(name, value) ||
  (name === "disable-admission-plugins" &&
    lists(value, "NodeRestriction") &&
    "NodeRestriction keeps a worker to its own Node and pods, and must stay") ||
  (name === "enable-admission-plugins" && lists(value, "AlwaysDeny") && "AlwaysDeny would refuse every change");

export const clientRule: FlagRule = (name, value) =>
  refusal(OF_CLIENTS, name) ||
  weakTls(name, value) ||
  (name === "bind-address" &&
    !["0.0.0.0", "::", "127.0.0.1"].includes(value) &&
    "Cairn probes it on 127.0.0.1, so give 0.0.0.0 or ::");
