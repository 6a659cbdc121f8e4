import { isDnsName } from "../../lib/network/endpoint.ts";
import { parseAddress } from "../../lib/network/ip-address.ts";
import { MAX_DNS_SERVERS, MAX_SEARCH_DOMAINS } from "../../lib/parameters/network-checks.ts";
import type { Dns } from "../../proto/generated/index.ts";
import type { Lease } from "./lease.ts";

/** /etc/resolv.conf and /etc/hosts are links into this directory. */
export const RUN_DIRECTORY = "/run/cairn";

/** The settings override the leases, separately for servers and for search domains. `leases` is sorted best first. */
export function resolvConf(dns: Dns | null | undefined, leases: readonly Lease[]): string {
  const pick = (given: readonly string[] | undefined, leased: string[], limit: number): string[] =>
    [...new Set(given?.length ? given : leased)].slice(0, limit);
  const servers = pick(
    dns?.servers,
    leases.flatMap((lease) => lease.dnsServers),
    MAX_DNS_SERVERS,
  );
  const search = pick(dns?.search, dns?.noSearch ? [] : leases.flatMap((lease) => lease.search), MAX_SEARCH_DOMAINS);
  const lines = [
    ...servers.map((server) => `nameserver ${server}`),
    ...(search[0] ? [`search ${search.join(" ")}`] : []),
  ];
  return lines.map((line) => `${line}\n`).join("");
}

/** Entries come from other nodes, so one that is not a name and an address is left out rather than trusted. */
export function hostsFile(entries: Iterable<readonly [name: string, address: string]>): string {
  const lines = [...entries]
    .filter(([name, address]) => isDnsName(name) && name.toLowerCase() !== "localhost" && parseAddress(address))
    .map(([name, address]) => `${address} ${name}\n`);
  return `127.0.0.1 localhost\n::1 localhost\n${lines.sort().join("")}`;
}
