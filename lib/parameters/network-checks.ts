import type { Dns, Interface, Network, Route, Time } from "../../proto/generated/index.ts";
import { isDnsName, isHost } from "../network/endpoint.ts";
import {
  ADDRESS_BITS,
  contains,
  formatPrefix,
  hasHostBits,
  isLinkLocal,
  isUnicast,
  parseAddress,
  parseDestination,
  parsePrefix,
} from "../network/ip-address.ts";
import { excerpt } from "../text/text.ts";
import type { Fault } from "./faults.ts";
import { identityFaults, linkKey, quoted, stackFaults } from "./link-checks.ts";
import { fault, listFaults, repeats } from "./list-checks.ts";

export const MAX_DNS_SERVERS = 3;
export const MAX_SEARCH_DOMAINS = 6;
export const MAX_TIME_SERVERS = 16;

/** The metric of a route of the interface at `position` in the list. */
export function routeMetric(metric: number, position: number): number {
  return metric || 100 + position;
}

function addressCause(text: string): string | undefined {
  const prefix = parsePrefix(text);
  const bare = parseAddress(text);
  if (bare) return `${text} needs a prefix length, such as ${text}/${bare.family === 4 ? 24 : 64}`;
  if (!prefix?.length) return `${quoted(text)} is not an address with a prefix length, such as 192.0.2.10/24`;
  if (!isUnicast(prefix) || isLinkLocal(prefix))
    return `${text} is a loopback, multicast, link-local or reserved address`;
  const broadcast = !hasHostBits({ ...prefix, value: prefix.value + 1n });
  if (prefix.family === 4 && prefix.length < 31 && (broadcast || !hasHostBits(prefix))) {
    return `${text} is its network's ${broadcast ? "broadcast" : "own"} address; give the node's address in it`;
  }
  return undefined;
}

/** Whether a gateway needs no route of its own. Unless `isCertain`, one that a lease may reach counts too. */
export function isInNetworksOf(
  via: string,
  link: Pick<Interface, "dhcp" | "dhcp6" | "addresses" | "routes">,
  isCertain = false,
): boolean {
  const gateway = parseAddress(via);
  if (!gateway || (gateway.family === 6 && isLinkLocal(gateway))) return true;
  if (!isCertain && (gateway.family === 4 ? link.dhcp : link.dhcp6)) return true;
  const direct = link.routes.flatMap(({ to, via }) => (via ? [] : [parseDestination(to, via)]));
  const networks = [...link.addresses.map(parsePrefix), ...direct];
  // An address that cannot be read is a fault already, and may be the one that was meant to reach the gateway.
  return networks.some((network) => !network || contains(network, gateway));
}

const isAlone = (text: string, family: 4 | 6, prefix = parsePrefix(text)): boolean =>
  prefix?.family === family && prefix.length === ADDRESS_BITS[family];

function routeFaults({ to, via, onLink }: Route, link: Interface, path: string): Fault[] {
  const destination = parseDestination(to, via);
  const gateway = parseAddress(via);
  const toCause = (): string | undefined => {
    if (!destination) return `${to ? `${quoted(to)} is not` : "missing; give"} "default", an address or a prefix`;
    return hasHostBits(destination)
      ? `${to} has bits set past its prefix length; give the network's address`
      : undefined;
  };
  const viaCause = (): string | undefined => {
    if (!via) return to === "default" ? "missing; a default route needs a gateway" : undefined;
    if (!gateway || !isUnicast(gateway)) return `${quoted(via)} is not a gateway's address`;
    if (destination && destination.family !== gateway.family) return `${via} and ${to} are of different IP versions`;
    if (link.addresses.some((own) => parsePrefix(own)?.text === gateway.text))
      return `${via} is the node's own address`;
    if (onLink || isInNetworksOf(via, link) || link.addresses.some((own) => isAlone(own, gateway.family)))
      return undefined;
    return `${via} is in none of this interface's networks; if it is on the link all the same, add "on_link: true" or a route {to: ${via}}`;
  };
  return [...fault(`${path}.to`, toCause()), ...fault(`${path}.via`, viaCause())];
}

function mtuCause({ mtu, dhcp6, addresses, routes }: Interface): string | undefined {
  const ipv6 =
    dhcp6 || [...addresses, ...routes.flatMap(({ to, via }) => [to, via])].some((text) => text.includes(":"));
  if (mtu === 0 || (mtu >= (ipv6 ? 1280 : 576) && mtu <= 65535)) return undefined;
  return `${mtu} is outside the range ${ipv6 ? "1280 (the least for IPv6)" : 576} to 65535`;
}

function interfaceFaults(link: Interface, all: readonly Interface[], path: string): Fault[] {
  const bounded = link.addresses.length <= 32;
  return [
    ...identityFaults(link, path),
    ...listFaults(`${path}.addresses`, link.addresses, 32, (text, at) => fault(at, addressCause(text))),
    ...listFaults(`${path}.routes`, link.routes, 128, (route, at) => (bounded ? routeFaults(route, link, at) : [])),
    ...fault(`${path}.mtu`, mtuCause(link)),
    ...stackFaults(link, all, path),
  ];
}

/** Finds the links, VLANs, addresses, members and routes that are given more than once. */
function clashes(interfaces: readonly Interface[]): Fault[] {
  type Claim = readonly [string | undefined, string];
  const claims = interfaces.flatMap(({ name, mac, addresses, routes, vlan, bond, bridge }, index): Claim[] => {
    const path = `network.interfaces[${index}]`;
    const each = <T>(items: readonly T[], field: string, key: (item: T) => string | undefined): Claim[] =>
      items.slice(0, 128).map((item, at) => [key(item), `${path}.${field}[${at}]`]);
    return [
      [(mac || name) && `the link ${excerpt(linkKey(mac || name))}`, path],
      [vlan ? `VLAN ${vlan.id} on ${excerpt(linkKey(vlan.link))}` : undefined, `${path}.vlan`],
      ...each(addresses, "addresses", (text) => parsePrefix(text)?.text),
      ...each(bond?.members ?? [], "bond.members", (member) => `the member ${excerpt(linkKey(member))}`),
      ...each(bridge?.members ?? [], "bridge.members", (member) => `the member ${excerpt(linkKey(member))}`),
      ...each(routes, "routes", ({ to, via, metric }) => {
        const destination = parseDestination(to, via);
        return destination && `a route to ${formatPrefix(destination)} at metric ${routeMetric(metric, index)}`;
      }),
    ];
  });
  return repeats(claims);
}

function dnsFaults({ servers, search, noSearch }: Dns): Fault[] {
  return [
    ...fault("network.dns.no_search", noSearch && search.length > 0 && '"search" names domains; keep one of the two'),
    ...listFaults("network.dns.servers", servers, MAX_DNS_SERVERS, (server, at) =>
      fault(at, !parseAddress(server) && `${quoted(server)} is not an IP address`),
    ),
    ...listFaults("network.dns.search", search, MAX_SEARCH_DOMAINS, (domain, at) =>
      fault(at, !isDnsName(domain) && `${quoted(domain)} is not a domain name`),
    ),
  ];
}

function nodeAddressCause({ nodeAddress, interfaces }: Network): string | undefined {
  if (!nodeAddress) return undefined;
  const prefix = parsePrefix(nodeAddress);
  if (!prefix) return `${quoted(nodeAddress)} is not a prefix, such as 10.0.0.0/24`;
  const mayHave = ({ dhcp, dhcp6, addresses }: Interface): boolean =>
    (prefix.family === 4 ? dhcp : dhcp6) ||
    addresses
      .slice(0, 32)
      .map(parsePrefix)
      .some((own) => !own || contains(prefix, own));
  const isPossible = interfaces.length > 0 ? interfaces.slice(0, 64).some(mayHave) : prefix.family === 4;
  return isPossible ? undefined : `no interface has an address in ${nodeAddress}, or asks for one`;
}

/** Settings with no fault hold only plain words, so they are safe on a command line or in a configuration file. */
export function networkFaults(network: Network): Fault[] {
  const { interfaces, dns } = network;
  const faults = listFaults("network.interfaces", interfaces, 64, (link, at) => interfaceFaults(link, interfaces, at));
  if (interfaces.length <= 64) faults.push(...clashes(interfaces));
  if (
    faults.length === 0 &&
    interfaces[0] &&
    !interfaces.some(({ dhcp, dhcp6, addresses }) => dhcp || dhcp6 || addresses[0])
  ) {
    faults.push(...fault("network.interfaces", 'the node would have no address; give one "dhcp: true" or "addresses"'));
  }
  return [...faults, ...fault("network.node_address", nodeAddressCause(network)), ...(dns ? dnsFaults(dns) : [])];
}

export function timeFaults({ servers }: Time): Fault[] {
  return listFaults("time.servers", servers, MAX_TIME_SERVERS, (server, at) =>
    fault(at, !isHost(server) && `${quoted(server)} is neither a host name nor an IP address`),
  );
}
