import { X509Certificate } from "node:crypto";
import { ClusterConfiguration, type RegistryMirror } from "../../proto/generated/index.ts";
import { excerpt, printable } from "../text.ts";

export const MAX_MIRRORS = 32;
const LIMITS = { registry: 255, url: 1024, caCertificate: 16 * 1024, username: 255, password: 8 * 1024 };
const REGISTRY = /^(\*|[a-z0-9]([a-z0-9.-]*[a-z0-9])?(:\d{1,5})?)$/;

const mirrorsOf = (configuration: ClusterConfiguration): RegistryMirror[] =>
  configuration.kubernetesConfig?.registryMirrors ?? [];

/** The certificates in a text, each as clean PEM. Throws if one is unreadable. */
export function certificatesIn(text: string): string[] {
  const blocks = text.match(/-----BEGIN CERTIFICATE-----[^-]*-----END CERTIFICATE-----/g) ?? [];
  return blocks.map((block) => new X509Certificate(block).toString());
}

function caFault(text: string): string | undefined {
  if (text.includes("PRIVATE KEY")) return "holds a private key; give the certificate alone";
  try {
    return text === "" || certificatesIn(text).length > 0 ? undefined : "holds no certificate in PEM";
  } catch {
    return "holds a certificate that cannot be read";
  }
}

/** The URL is never quoted: it may hold a password. */
function urlFault(text: string): string | undefined {
  const url = URL.canParse(text) ? new URL(text) : undefined;
  if (!url || !["http:", "https:"].includes(url.protocol)) return "must be a URL such as https://mirror.example:5000";
  if (url.username || url.password) return "must not hold credentials; use username and password";
  return url.search || url.hash ? "must have no query or fragment" : undefined;
}

function ownFaults(mirror: RegistryMirror): Record<string, string | false | undefined> {
  const long = Object.entries(LIMITS).find(([field, limit]) => mirror[field as keyof typeof LIMITS].length > limit);
  if (long) return { [long[0].replace("caC", "ca_c")]: `is longer than the limit of ${long[1]} characters` };
  const { registry, url, caCertificate, username, password } = mirror;
  return {
    registry:
      !REGISTRY.test(registry) && `"${excerpt(registry)}" is neither a registry's host, such as docker.io, nor *`,
    url: urlFault(url),
    ca_certificate: caFault(caCertificate),
    username: username.includes(":") ? 'must not hold ":"' : password && !username && "is needed with a password",
    password: username && !password && "is needed with a username",
  };
}

/** Each as "field: cause". */
export function mirrorFaults(mirrors: readonly RegistryMirror[]): string[] {
  if (mirrors.length > MAX_MIRRORS) {
    return [`registry_mirrors: there are ${mirrors.length} mirrors; the limit is ${MAX_MIRRORS}`];
  }
  const faults = mirrors.flatMap((mirror, index) =>
    Object.entries(ownFaults(mirror)).flatMap(([field, cause]) =>
      cause ? [printable(`registry_mirrors[${index}].${field}: ${cause}`)] : [],
    ),
  );
  if (faults.length > 0) return faults;
  return mirrors.flatMap((mirror, index) => {
    const url = new URL(mirror.url);
    const sameHost = mirrors.slice(0, index).filter((other) => new URL(other.url).host === url.host);
    if (sameHost.some((other) => other.registry === mirror.registry && new URL(other.url).href === url.href)) {
      return [`registry_mirrors[${index}].url: is listed twice for ${mirror.registry}`];
    }
    const differs = sameHost.some(
      ({ username, password }) => username !== mirror.username || password !== mirror.password,
    );
    return differs ? [`registry_mirrors[${index}].username: all mirrors on ${url.host} need the same credentials`] : [];
  });
}

/** A copy that anyone may see. */
export function withoutPasswords(configuration: ClusterConfiguration): ClusterConfiguration {
  const copy = ClusterConfiguration.create(configuration);
  for (const mirror of mirrorsOf(copy)) mirror.password = "";
  return ClusterConfiguration.create(copy);
}

/** A copy of `given`, in which a mirror without a password has the stored one for the same URL and username. */
export function withPasswordsOf(stored: ClusterConfiguration, given: ClusterConfiguration): ClusterConfiguration {
  const copy = ClusterConfiguration.create(given);
  for (const mirror of mirrorsOf(copy)) {
    const known = mirrorsOf(stored).find(({ url, username }) => url === mirror.url && username === mirror.username);
    mirror.password ||= known?.password ?? "";
  }
  return copy;
}
