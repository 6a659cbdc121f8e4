// The API server's configuration files.
import type { Document } from "cairn-os/plugin";
import { USER_ROLES } from "cairn-os/plugin/control-plane";
import { kubeletGroup, kubeletUser, networkUser, personGroup } from "../kubernetes-names/api.ts";
import { itemsOf } from "../kubernetes-node/api.ts";

const API_SERVER_CONFIG = "apiserver.config.k8s.io/v1";
/** Keeps each expression well inside CEL's limit on its length. */
const NODES_PER_EXPRESSION = 500;

/** An identity provider must not be able to pass for a node, for one of Cairn's programs, or for system:masters. */
const NOT_RESERVED = [
  {
    expression: "!user.username.startsWith('system:') && !user.username.startsWith('cairn:')",
    message: "a user's name cannot begin with system: or cairn:",
  },
  {
    expression: `user.groups.all(g, !g.startsWith('system:') && (!g.startsWith('cairn:') || g in ${JSON.stringify(USER_ROLES.map(personGroup))}))`,
    message: "a group cannot begin with system: or cairn:, except for those of Cairn's roles",
  },
];

/** Every version of Kubernetes that Cairn runs reads v1beta1, and v1 has the same fields. */
export function authenticationConfiguration(given: Document = {}): object {
  const jwt = itemsOf(given.jwt).map((each) => ({
    ...each,
    userValidationRules: [each.userValidationRules ?? [], NOT_RESERVED].flat(),
  }));
  return {
    ...given,
    apiVersion: `${API_SERVER_CONFIG}beta1`,
    kind: "AuthenticationConfiguration",
    anonymous: { enabled: true, conditions: ["/livez", "/readyz", "/healthz"].map((path) => ({ path })) },
    jwt,
  };
}

const POD_SECURITY = {
  name: "PodSecurity",
  configuration: {
    apiVersion: "pod-security.admission.config.k8s.io/v1",
    kind: "PodSecurityConfiguration",
    defaults: { enforce: "baseline", warn: "baseline" },
    exemptions: { namespaces: ["kube-system"] },
  },
};

export function admissionConfiguration(given: Document = {}): object {
  const plugins = itemsOf(given.plugins);
  const own = plugins.some(({ name }) => name === POD_SECURITY.name) ? [] : [POD_SECURITY];
  return { ...given, apiVersion: API_SERVER_CONFIG, kind: "AdmissionConfiguration", plugins: [...own, ...plugins] };
}

export const auditPolicy = (given: Document): object => ({ apiVersion: "audit.k8s.io/v1", kind: "Policy", ...given });

export function schedulerConfiguration(given: Document, kubeconfig: string): object {
  return {
    apiVersion: "kubescheduler.config.k8s.io/v1",
    kind: "KubeSchedulerConfiguration",
    enableProfiling: false,
    ...given,
    clientConnection: { ...(given.clientConnection as Document), kubeconfig },
  };
}

/** Every key has the same name, which the first release expects. The API server tries each key of that name in turn. */
export function encryptionConfiguration(keys: readonly Uint8Array[]): object {
  const providers = keys.map((key) => ({
    secretbox: { keys: [{ name: "cairn-1", secret: Buffer.from(key).toString("base64") }] },
  }));
  return {
    apiVersion: API_SERVER_CONFIG,
    kind: "EncryptionConfiguration",
    resources: [{ resources: ["secrets"], providers }],
  };
}

/** Kubernetes cannot revoke a certificate, so former workers' requests, and only theirs, go to a denying webhook. */
export function authorizationConfiguration(barredNodeIds: readonly string[], gateKubeconfig: string): object {
  const gates = Array.from({ length: Math.ceil(barredNodeIds.length / NODES_PER_EXPRESSION) }, (_, index) => {
    const ids = barredNodeIds.slice(index * NODES_PER_EXPRESSION, (index + 1) * NODES_PER_EXPRESSION);
    const users = ids.flatMap((id) => [kubeletUser(id), networkUser(id)]);
    const groups = JSON.stringify(ids.map(kubeletGroup));
    const webhook = {
      timeout: "3s",
      failurePolicy: "Deny",
      subjectAccessReviewVersion: "v1",
      matchConditionSubjectAccessReviewVersion: "v1",
      connectionInfo: { type: "KubeConfigFile", kubeConfigFile: gateKubeconfig },
      matchConditions: [
        { expression: `request.user in ${JSON.stringify(users)} || request.groups.exists(g, g in ${groups})` },
      ],
    };
    return { type: "Webhook", name: `former-workers-${index}`, webhook };
  });
  return {
    apiVersion: API_SERVER_CONFIG,
    kind: "AuthorizationConfiguration",
    authorizers: [...gates, { type: "Node", name: "node" }, { type: "RBAC", name: "rbac" }],
  };
}
