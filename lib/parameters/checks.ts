import { X509Certificate } from "node:crypto";
import type {
  BootstrapParameters,
  NodeParameters,
  ProxyParameters,
  RegisterParameters,
} from "../../proto/generated/index.ts";
import { labelFaults, labelKeyFault, labelValueFault, MAX_LABELS } from "../cluster/labels.ts";
import { configurationFaults } from "../compatibility/configuration.ts";
import { hasReleasedField, releasedPath } from "../compatibility/settings.ts";
import { isDnsName, parseEndpoint } from "../network/endpoint.ts";
import { MAX_PROXY_EXCEPTIONS, proxyExceptionFault, proxyUrlFault } from "../network/proxy.ts";
import { isSignedBy } from "../pki/certificates.ts";
import { isSoundPublicKey } from "../pki/identity.ts";
import { caFault, TRUSTED_CAS } from "../pki/trusted-cas.ts";
import type { SettingsSchema } from "../settings/schema.ts";
import { holdsSecrets } from "../settings/storage.ts";
import { messageOf } from "../text/errors.ts";
import { suggestion } from "../text/spelling.ts";
import { excerpt } from "../text/text.ts";
import type { Fault } from "./faults.ts";
import { fault, listFaults } from "./list-checks.ts";
import { networkFaults, timeFaults } from "./network-checks.ts";

const MAX_TICKET_BYTES = 1024;
const MAX_CERTIFICATE_CHARACTERS = 16 * 1024;

export function hostnameCause(hostname: string): string | undefined {
  if (hostname === "") return undefined;
  if (hostname.length > 63) return `it has ${hostname.length} characters; the limit is 63`;
  if (!isDnsName(hostname) || hostname.endsWith(".")) {
    return `"${hostname}" is not a host name: use letters, digits and inner "-" and ".", and not only digits`;
  }
  if (hostname === "localhost") return '"localhost" names every machine; choose another';
  return /[A-Z]/.test(hostname) ? `it must be in lower case: write "${hostname.toLowerCase()}"` : undefined;
}

function labelsFaults(labels: Readonly<Record<string, string>>): Fault[] {
  const entries = Object.entries(labels);
  if (entries.length > MAX_LABELS) return labelFaults(labels).flatMap((cause) => fault("labels", cause));
  return entries.flatMap(([key, value]) =>
    [labelKeyFault(key), labelValueFault(value)].flatMap((cause) => fault(`labels.${excerpt(key)}`, cause)),
  );
}

function ownerKeyCause(key: Uint8Array): string | undefined {
  const { length } = key;
  if (length === 32) {
    // A cluster founded on such a key could be claimed by nobody, or by anybody.
    return isSoundPublicKey(key) ? undefined : "it is not an Ed25519 public key; is it mistyped, or a placeholder?";
  }
  const found = length === 0 ? "missing" : `it has ${length} bytes${length < 32 ? " and may be cut short" : ""}`;
  return `${found}; give an Ed25519 public key of 32 bytes in base64, as "cairnctl params bootstrap" does`;
}

function jsonCause(text: string): string | undefined {
  try {
    JSON.parse(text);
    return undefined;
  } catch {
    return 'its value is not JSON; let "cairnctl params bootstrap --set" write it';
  }
}

/** An outside plugin's settings are left to the nodes that have the plugin. */
function storedPathCause(path: string, schema: SettingsSchema): string | undefined {
  const leaf = schema.leaves.get(path);
  if (hasReleasedField(path)) return `give it as bootstrap.configuration.${releasedPath(path)}`;
  if (leaf) return holdsSecrets(leaf.setting) ? "it holds a secret; set it once the cluster is founded" : undefined;
  return path.startsWith("plugins.") ? undefined : `unknown setting; ${suggestion(path, [...schema.leaves.keys()])}`;
}

function bootstrapFaults(
  { ownerPublicKey, claimSecret, configuration }: BootstrapParameters,
  schema: SettingsSchema,
): Fault[] {
  const { length } = claimSecret;
  return [
    ...fault("bootstrap.owner_public_key", ownerKeyCause(ownerPublicKey)),
    ...fault(
      "bootstrap.claim_secret",
      length > 0 && (length < 16 || length > 64) && `it has ${length} bytes, not 16 to 64`,
    ),
    ...Object.entries(configuration?.settings ?? {}).flatMap(([path, json]) =>
      fault(`bootstrap.configuration.settings.${excerpt(path)}`, storedPathCause(path, schema) ?? jsonCause(json)),
    ),
    ...(configuration ? configurationFaults(configuration, schema) : []).flatMap((text) => {
      const [, field, cause = text] = /^([\w.[\]]+): (.*)$/s.exec(text) ?? [];
      return fault(`bootstrap.configuration${field ? `.${field}` : ""}`, cause);
    }),
  ];
}

function certificateCause(pem: string): string | undefined {
  if (pem === "") return "missing; give the cluster's CA certificate in PEM";
  if (pem.length > MAX_CERTIFICATE_CHARACTERS)
    return `it is over the limit of ${MAX_CERTIFICATE_CHARACTERS} characters`;
  if (pem.includes("PRIVATE KEY-----")) return "it holds a private key; give only the CA's certificate";
  const blocks = pem.split("-----BEGIN ").length - 1;
  if (blocks > 1) return `it holds ${blocks} PEM blocks; give only the CA's certificate`;
  if (blocks === 1 && !pem.includes("-----END CERTIFICATE-----")) return "it has no END line, so it may be cut short";
  try {
    const ca = new X509Certificate(pem);
    if (!ca.ca) return "it is a certificate, but not a CA's";
    return isSignedBy(ca, ca) ? undefined : "it does not match its own signature; is it mistyped, or another CA's?";
  } catch {
    return 'it is not a certificate in PEM; in YAML, keep its line breaks with "ca_certificate: |"';
  }
}

function endpointCause(text: string): string | undefined {
  try {
    parseEndpoint(text);
    return undefined;
  } catch (error) {
    return messageOf(error);
  }
}

function registerFaults({ endpoints, ticket, caCertificate }: RegisterParameters): Fault[] {
  return [
    ...fault("register.endpoints", endpoints.length === 0 && "missing; give a control-plane node's address"),
    ...listFaults("register.endpoints", endpoints, 32, (text, at) => fault(at, endpointCause(text))),
    ...fault("register.ticket", ticket.length === 0 && "missing; give the cluster's registration ticket in base64"),
    ...fault(
      "register.ticket",
      ticket.length > MAX_TICKET_BYTES && `it is over the limit of ${MAX_TICKET_BYTES} bytes`,
    ),
    ...fault("register.ca_certificate", certificateCause(caCertificate)),
  ];
}

function proxyFaults({ http, https, noProxy }: ProxyParameters): Fault[] {
  return [
    ...fault("proxy", !http && !https && 'it names no proxy; give "http", "https" or both'),
    ...Object.entries({ http, https }).flatMap(([field, url]) => fault(`proxy.${field}`, url && proxyUrlFault(url))),
    ...listFaults("proxy.no_proxy", noProxy, MAX_PROXY_EXCEPTIONS, (text, at) => fault(at, proxyExceptionFault(text))),
  ];
}

/** Everything that is wrong with well-formed parameters. A new cluster's settings are checked by `schema`. */
export function parametersFaults(
  { hostname, labels, bootstrap, register, network, time, proxy, trustedCas, install }: NodeParameters,
  schema: SettingsSchema,
): Fault[] {
  const noMode = 'neither "bootstrap" (found a cluster) nor "register" (join one) is given; add one of them';
  return [
    ...fault("hostname", hostnameCause(hostname)),
    ...labelsFaults(labels),
    ...fault("bootstrap", !bootstrap && !register && noMode),
    ...(bootstrap ? bootstrapFaults(bootstrap, schema) : []),
    ...(register ? registerFaults(register) : []),
    ...(network ? networkFaults(network) : []),
    ...(time ? timeFaults(time) : []),
    // The selectors are compiled where they are used, because that code is too slow to load for every boot.
    ...fault(
      "install.disk",
      install?.disk === "" && "missing; give a disk's path, or an expression such as disk.size > 100 * GiB",
    ),
    ...(proxy ? proxyFaults(proxy) : []),
    ...listFaults("trusted_cas", trustedCas, TRUSTED_CAS.maxItems, (pem, at) =>
      fault(at, pem.length > TRUSTED_CAS.maxLength ? "it is over the limit of 16 KiB" : caFault(pem || " ")),
    ),
  ];
}
