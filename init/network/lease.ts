import { isDnsName } from "../../lib/network/endpoint.ts";
import { parseAddress } from "../../lib/network/ip-address.ts";

/** What a DHCP server said. The client sets the address and the routes itself. */
export interface Lease {
  readonly address: string | undefined;
  readonly dnsServers: readonly string[];
  readonly search: readonly string[];
  readonly timeServers: readonly string[];
  readonly mtu: number | undefined;
}

/** No link's name has a "+". */
export const leaseKey = (link: string, family: 4 | 6): string => (family === 4 ? link : `${link}+6`);

/** The leases, by `leaseKey`. */
export type Leases = ReadonlyMap<string, Lease>;

/**
 * The lease that one of dhcpcd's events leaves, given the variables that it passes to its hook. Anyone on the link
 * can answer as a server, so only well-formed addresses and names are kept.
 */
export function leaseAfter(event: ReadonlyMap<string, string>, before: Lease | undefined): Lease | undefined {
  if (event.get("if_down") === "true") return undefined;
  if (!event.has("new_ip_address")) return before;
  const words = (name: string): string[] => event.get(`new_${name}`)?.split(" ") ?? [];
  const addresses = (name: string): string[] => words(name).filter((word) => parseAddress(word));
  const mtu = Number(event.get("new_interface_mtu"));
  return {
    address: addresses("ip_address")[0],
    dnsServers: addresses("domain_name_servers"),
    search: words(event.has("new_domain_search") ? "domain_search" : "domain_name").filter(isDnsName),
    timeServers: addresses("ntp_servers"),
    mtu: Number.isInteger(mtu) && mtu >= 576 ? mtu : undefined,
  };
}

/** The same for IPv6, where routers and DHCPv6 servers each have events of their own, and either may name servers. */
export function lease6After(event: ReadonlyMap<string, string>, before: Lease | undefined): Lease | undefined {
  const words = (name: RegExp): string[] =>
    [...event].flatMap(([key, value]) => (name.test(key) ? value.split(" ") : []));
  const dnsServers = words(/^(new_dhcp6_name|nd\d+_rdnss\d+)_servers$/).filter(
    (word) => parseAddress(word) && !word.startsWith("fe80"),
  );
  if (dnsServers.length === 0) return event.get("reason") === "NOCARRIER" ? undefined : before;
  const search = words(/^(new_dhcp6_domain|nd\d+_dnssl\d+)_search$/).filter(isDnsName);
  return { address: undefined, dnsServers, search, timeServers: [], mtu: undefined };
}
