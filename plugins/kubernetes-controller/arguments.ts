import { flags } from "../kubernetes-client/api.ts";
import { AGGREGATOR, API_SERVER_NAME, API_SERVER_PORT, CLUSTER_DOMAIN } from "../kubernetes-names/api.ts";
import { itemsOf } from "../kubernetes-node/api.ts";
import { LOOPBACK, type Paths } from "./files.ts";
import { LEASE_SECONDS } from "./lease.ts";
import type { ControllerSettings } from "./settings.ts";

export const PORTS = { "controller-manager": 10257, scheduler: 10259 } as const;

const COMMON = { profiling: false, "tls-min-version": "VersionTLS12" };

export const AUDIT_LOG = "/var/log/kubernetes/audit/audit.log";
const AUDIT_FILES = { "audit-log-maxsize": 32, "audit-log-maxbackup": 4, "audit-log-maxage": 30 };
const ISSUER = `https://${API_SERVER_NAME}.default.svc.${CLUSTER_DOMAIN}`;

/** What an operator has given one program. */
export interface Tuning {
  readonly arguments?: Readonly<Record<string, string>>;
  /** The value of --feature-gates. */
  readonly gates?: string;
}

export interface ApiServerSettings
  extends Tuning,
    Partial<Pick<ControllerSettings["api_server"], "admission" | "audit_policy">> {
  readonly address: string;
  /** One range, or one of each family with a comma between them. */
  readonly serviceRange: string;
  readonly etcd: { readonly url: string; readonly prefix: string };
}

const joined = (...lists: unknown[]): string => [...new Set(lists.filter(Boolean))].join();

function tuned({ arguments: given = {}, gates }: Tuning): Record<string, string> {
  const all = joined(gates, given["feature-gates"]);
  return { ...given, ...(all && { "feature-gates": all }) };
}

/** An operator's issuer signs new tokens, and Cairn's own stays valid for those that pods already have. */
export function apiServerArguments(path: Paths, settings: ApiServerSettings): string[] {
  const { arguments: given = {}, admission, audit_policy } = settings;
  const plugins = itemsOf(admission?.plugins).map(({ name }) => name);
  const issuers = [...new Set([given["service-account-issuer"] || ISSUER, ISSUER])];
  const { "service-account-issuer": _, ...further } = tuned(settings);
  return [
    ...issuers.map((issuer) => `--service-account-issuer=${issuer}`),
    ...flags({
      ...ownApiServerFlags(path, settings),
      ...(audit_policy && { "audit-policy-file": path("audit.json"), "audit-log-path": AUDIT_LOG, ...AUDIT_FILES }),
      ...further,
      "api-audiences": joined(given["api-audiences"], ...issuers),
      "enable-admission-plugins": joined("NodeRestriction", given["enable-admission-plugins"], ...plugins),
    }),
  ];
}

function ownApiServerFlags(path: Paths, { address, serviceRange, etcd }: ApiServerSettings) {
  return {
    ...COMMON,
    "advertise-address": address,
    "secure-port": API_SERVER_PORT,
    "service-cluster-ip-range": serviceRange,
    "etcd-servers": etcd.url,
    "etcd-prefix": etcd.prefix,
    "encryption-provider-config": path("encryption.json"),
    "tls-cert-file": path("api-server.pem"),
    "tls-private-key-file": path("api-server.pem"),
    "client-ca-file": path("ca.crt"),
    "authentication-config": path("authentication.json"),
    "authorization-config": path("authorization.json"),
    "admission-control-config-file": path("admission.json"),
    // Pod Security decides in which namespaces privileged pods may run.
    "allow-privileged": true,
    "service-account-key-file": path("service-accounts.pub"),
    "service-account-signing-key-file": path("service-accounts.key"),
    "kubelet-certificate-authority": path("ca.crt"),
    "kubelet-client-certificate": path("kubelet-client.pem"),
    "kubelet-client-key": path("kubelet-client.pem"),
    "kubelet-preferred-address-types": "InternalIP",
    "requestheader-client-ca-file": path("aggregation-ca.crt"),
    "requestheader-allowed-names": AGGREGATOR,
    "requestheader-username-headers": "X-Remote-User",
    "requestheader-group-headers": "X-Remote-Group",
    "requestheader-extra-headers-prefix": "X-Remote-Extra-",
    "proxy-client-cert-file": path("aggregator.pem"),
    "proxy-client-key-file": path("aggregator.pem"),
    // A controller that is no worker has routes to pods, but no kube-proxy.
    "enable-aggregator-routing": true,
    // It goes on answering while kube-proxy takes it out of the API's Service.
    "shutdown-delay-duration": "3s",
    // Without this, open watches delay a stop by a minute.
    "shutdown-watch-termination-grace-period": "2s",
    "shutdown-send-retry-after": true,
  };
}

function clientFlags(path: Paths, name: keyof typeof PORTS) {
  return {
    ...COMMON,
    "bind-address": LOOPBACK,
    "secure-port": PORTS[name],
    "tls-cert-file": path(`${name}.pem`),
    "tls-private-key-file": path(`${name}.pem`),
    kubeconfig: path(`${name}.kubeconfig`),
    "authentication-kubeconfig": path(`${name}.kubeconfig`),
    "authorization-kubeconfig": path(`${name}.kubeconfig`),
    "leader-elect-lease-duration": `${LEASE_SECONDS.duration}s`,
    "leader-elect-renew-deadline": `${LEASE_SECONDS.renewDeadline}s`,
    "leader-elect-retry-period": `${LEASE_SECONDS.retryPeriod[name]}s`,
    "authentication-skip-lookup": true,
    "client-ca-file": path("ca.crt"),
  };
}

export function controllerManagerArguments(path: Paths, tuning: Tuning = {}): string[] {
  return flags({
    ...clientFlags(path, "controller-manager"),
    "use-service-account-credentials": true,
    "service-account-private-key-file": path("service-accounts.key"),
    "root-ca-file": path("ca.crt"),
    "cluster-signing-cert-file": path("issuer.crt"),
    "cluster-signing-key-file": path("ca.key"),
    "flex-volume-plugin-dir": "/var/lib/kubernetes/volume-plugins",
    ...tuned(tuning),
  });
}

export function schedulerArguments(path: Paths, tuning: Tuning & { readonly configuration?: unknown } = {}): string[] {
  const configured: Record<string, string> = tuning.configuration ? { config: path("scheduler.json") } : {};
  return flags({ ...clientFlags(path, "scheduler"), ...configured, ...tuned(tuning) });
}
