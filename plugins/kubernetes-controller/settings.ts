import { type Document, defineSettings, setting } from "cairn-os/plugin";
import { isHost } from "cairn-os/plugin/network";
import { excerpt } from "cairn-os/plugin/text";
import { argumentsSetting, because, documentSetting, type Faults, itemsOf } from "../kubernetes-node/api.ts";
import { apiServerRule, clientRule } from "./flag-rules.ts";

const AUDIT_LEVELS = ["None", "Metadata", "Request", "RequestResponse"];

/** `faults` judges each item of a list that must not be empty. */
function eachOf(document: Document, field: string, faults: (item: Document) => Faults): Faults {
  const items = itemsOf(document[field]);
  if (items.length === 0) return { [field]: "give a list of at least one" };
  const all = items.flatMap((item, index) =>
    Object.entries(faults(item)).map(([below, cause]) => [`${field}[${index}].${below}`, cause]),
  );
  return Object.fromEntries(all);
}

const authentication = documentSetting({
  kind: "AuthenticationConfiguration",
  apiVersions: ["apiserver.config.k8s.io/v1", "apiserver.config.k8s.io/v1beta1"],
  description: "Single sign-on, beside Cairn's own certificates.",
  refused: because("only the health endpoints answer without credentials, and probes need those", "anonymous"),
  check: (document) =>
    eachOf(document, "jwt", ({ issuer }) => {
      const { url, audiences } = (issuer ?? {}) as Document;
      return {
        "issuer.url":
          !(typeof url === "string" && url.startsWith("https://") && URL.canParse(url)) && "give an https:// URL",
        "issuer.audiences": itemsOf(audiences).length === 0 && "give a list with the client's ID",
      };
    }),
});

const auditPolicy = documentSetting({
  kind: "Policy",
  apiVersions: ["audit.k8s.io/v1"],
  description: "Which requests are written to the audit log.",
  check: (document) =>
    eachOf(document, "rules", ({ level }) => ({
      level: !AUDIT_LEVELS.includes(level as string) && `give one of ${AUDIT_LEVELS.join(", ")}`,
    })),
});

const admission = documentSetting({
  kind: "AdmissionConfiguration",
  apiVersions: ["apiserver.config.k8s.io/v1"],
  description: "Turns on the admission plugins that it names, and configures them. PodSecurity's replaces Cairn's.",
  check: (document) =>
    eachOf(document, "plugins", ({ name, path }) => ({
      name:
        typeof name === "string" && /^\w+$/.test(name)
          ? apiServerRule("enable-admission-plugins", name)
          : "give the plugin's name",
      path: path !== undefined && 'a node has no such file; give "configuration" instead',
    })),
});

const schedulerConfiguration = documentSetting({
  kind: "KubeSchedulerConfiguration",
  apiVersions: ["kubescheduler.config.k8s.io/v1"],
  description: "The scheduler's profiles and extenders.",
  refused: because("Cairn's health checks and hand-overs rest on it", "leaderElection"),
  check: ({ clientConnection, profiles }) => ({
    "clientConnection.kubeconfig":
      (clientConnection as Document)?.kubeconfig !== undefined && "it is refused: Cairn makes it",
    profiles:
      itemsOf(profiles).length > 0 &&
      itemsOf(profiles).every(({ schedulerName = "default-scheduler" }) => schedulerName !== "default-scheduler") &&
      "none is named default-scheduler, so no ordinary pod would be scheduled",
  }),
});

const certificateName = setting.text({
  maxLength: 253,
  check: (name) => !isHost(name.replace(/^\*\./, "")) && `"${excerpt(name)}" is neither a host name nor an IP address`,
});

const settings = defineSettings("kubernetes", {
  api_server: setting.group({
    arguments: argumentsSetting("kube-apiserver", apiServerRule),
    authentication,
    audit_policy: auditPolicy,
    admission,
    names: setting.list(certificateName, {
      description: "Further host names and addresses for the API servers' certificates.",
      maxItems: 32,
    }),
  }),
  controller_manager: setting.group({ arguments: argumentsSetting("kube-controller-manager", clientRule) }),
  scheduler: setting.group({
    arguments: argumentsSetting("kube-scheduler", clientRule),
    configuration: schedulerConfiguration,
  }),
});

export type ControllerSettings = ReturnType<typeof settings.read>;

export default settings;
