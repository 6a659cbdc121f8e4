import { excerpt } from "cairn-os/plugin/text";

const REGISTRY = /^(\*|[a-z0-9]([a-z0-9.-]*[a-z0-9])?(:\d{1,5})?)$/;

type Mirror = Readonly<Record<"registry" | "url" | "username" | "password", string>>;

/** The URL is never quoted: it may hold a password. */
export function urlFault(text: string): string | undefined {
  const url = URL.canParse(text) ? new URL(text) : undefined;
  if (!url || !["http:", "https:"].includes(url.protocol)) return "must be a URL such as https://mirror.example:5000";
  if (url.username || url.password) return "must not hold credentials; use username and password";
  return url.search || url.hash ? "must have no query or fragment" : undefined;
}

export function registryFault(registry: string): string | undefined {
  return REGISTRY.test(registry)
    ? undefined
    : `"${excerpt(registry)}" is neither a registry's host, such as docker.io, nor *`;
}

/** How mirrors that are each valid clash with each other, by the path of the later one's field. */
export function mirrorListFaults(mirrors: readonly Mirror[]): Record<string, string> {
  const faults = mirrors.flatMap((mirror, index) => {
    const url = new URL(mirror.url);
    const sameHost = mirrors.slice(0, index).filter((other) => new URL(other.url).host === url.host);
    if (sameHost.some((other) => other.registry === mirror.registry && new URL(other.url).href === url.href)) {
      return [[`[${index}].url`, `is listed twice for ${mirror.registry}`]];
    }
    const differs = sameHost.some(
      ({ username, password }) => username !== mirror.username || password !== mirror.password,
    );
    return differs ? [[`[${index}].username`, `all mirrors on ${url.host} need the same credentials`]] : [];
  });
  return Object.fromEntries(faults);
}
