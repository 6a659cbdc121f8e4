import { contains, parseAddress, parsePrefix } from "../../lib/network/ip-address.ts";
import type { LinkStatus } from "../../proto/generated/index.ts";
import type { Overdue } from "./dhcp-search.ts";
import { type Observed, type ObservedAddress, type ObservedLink, withLength } from "./observed.ts";
import { advertisedAddresses, type LinkPlan, leasedAddresses, type Plan } from "./plan.ts";

export interface NetworkStatus {
  /** The addresses of the links that the settings use, without prefix lengths. The external one is first. */
  readonly addresses: readonly string[];
  /** The address that others should reach the node at. Empty while there is none. */
  readonly externalAddress: string;
  /** Physical links, and the virtual ones of the settings. Container and tunnel links are left out. */
  readonly links: readonly LinkStatus[];
}

export const NO_NETWORK: NetworkStatus = { addresses: [], externalAddress: "", links: [] };

function inUse(plan: Plan, { links }: Observed): { planned: LinkPlan; link: ObservedLink }[] {
  return plan.links.flatMap((planned) => {
    const link = planned.wanted && links.find(({ name }) => name === planned.name);
    return link ? [{ planned, link }] : [];
  });
}

/** A link's static addresses in the settings' order, then its lease. One that a load balancer added is not its own. */
function ownAddresses(planned: LinkPlan, link: ObservedLink): ObservedAddress[] {
  const fixed = planned.addresses.flatMap((text) => link.addresses.filter((address) => withLength(address) === text));
  return [
    ...fixed,
    ...(planned.dhcpMetric ? leasedAddresses(planned, link) : []),
    ...(planned.dhcp6Metric ? advertisedAddresses(link) : []),
  ];
}

function lacksLease(planned: LinkPlan, link: ObservedLink): boolean {
  return planned.dhcpMetric !== undefined && leasedAddresses(planned, link).length === 0;
}

/** The metrics of the leases that should come soon. A link that was only tried, and has no carrier, may be a spare. */
export function expectedLeases(plan: Plan, observed: Observed, listed: boolean, overdue: Overdue): number[] {
  return inUse(plan, observed)
    .filter(({ planned, link }) => lacksLease(planned, link) && (listed || link.carrier) && !overdue.has(link.name))
    .flatMap(({ planned }) => planned.dhcpMetric ?? []);
}

/**
 * Prefers IPv4 to IPv6, then the best default route, then the settings' order. The order of events plays no part: while
 * an `expected` lease would win, there is no external address yet, rather than one that is about to change.
 */
function chooseExternal(plan: Plan, observed: Observed, expected: readonly number[] = []): string {
  const candidates = inUse(plan, observed).flatMap(({ planned, link }) =>
    ownAddresses(planned, link).map(({ address, family }) => {
      const everywhere = family === 4 ? "0.0.0.0/0" : "::/0";
      const defaults = observed.routes.filter((route) => route.link === link.name && route.to === everywhere);
      return { address, family, metric: Math.min(2 ** 32, ...defaults.map(({ metric }) => metric)) };
    }),
  );
  const leases = expected.map((metric) => ({ address: "", family: 4, metric }));
  const prefix = parsePrefix(plan.nodeAddress ?? "");
  const isAllowed = ({ address }: { address: string }, parsed = parseAddress(address)): boolean =>
    !!prefix && !!parsed && contains(prefix, parsed);
  return (
    (prefix ? candidates.filter((each) => isAllowed(each)) : [...candidates, ...leases]).sort(
      (a, b) => a.family - b.family || a.metric - b.metric,
    )[0]?.address ?? ""
  );
}

export function statusOf(plan: Plan, observed: Observed, expected: readonly number[] = []): NetworkStatus {
  const used = inUse(plan, observed);
  const externalAddress = chooseExternal(plan, observed, expected);
  const all = used.flatMap(({ link }) => link.addresses.map(({ address }) => address));
  const links = observed.links.flatMap((link): LinkStatus[] => {
    const planned = used.find((each) => each.link === link)?.planned;
    if (!planned && link.kind !== "ethernet") return [];
    const { name, kind, mac, mtu } = link;
    const addresses = link.addresses.map(withLength);
    const up = link.enabled && link.carrier;
    return [{ name, kind, mac, up, mtu, addresses, dhcp: Boolean(planned?.dhcpMetric), bond: link.master ?? "" }];
  });
  return { addresses: [...new Set(externalAddress ? [externalAddress, ...all] : all)], externalAddress, links };
}

/**
 * What the node still waits for. Links that were not `listed` in the settings are only tried, so a spare or
 * unplugged one is no problem once another has an address.
 */
export function shortfalls(plan: Plan, observed: Observed, listed: boolean, overdue: Overdue): string[] {
  if (!listed && chooseExternal(plan, observed)) return [];
  const waiting = inUse(plan, observed).flatMap(({ planned, link }) => {
    // A bridge has none while its members listen, or if it has no members.
    if (!link.carrier && link.kind !== "bridge")
      return [`${link.name} has no carrier; check its cable and switch port`];
    if (planned.dhcp6Metric && advertisedAddresses(link).length === 0 && ownAddresses(planned, link).length === 0)
      return [`${link.name} has no address from an IPv6 router or a DHCPv6 server yet`];
    const outcome = lacksLease(planned, link) && overdue.get(link.name);
    if (outcome === "no-lease") return [`a DHCP server has answered on ${link.name} but given no lease; see its log`];
    return outcome ? [`no DHCP server has answered on ${link.name}; provide one, or give static addresses`] : [];
  });
  const isOutside = plan.nodeAddress && !chooseExternal(plan, observed);
  return [
    ...plan.unmet,
    ...waiting,
    ...(isOutside ? [`no address is in network.node_address, ${plan.nodeAddress}`] : []),
  ];
}
