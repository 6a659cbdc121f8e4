import { formatPrefix, parseAddress, parseDestination, parsePrefix } from "../../lib/network/ip-address.ts";
import { isInNetworksOf, routeMetric } from "../../lib/parameters/network-checks.ts";
import type { Network } from "../../proto/generated/index.ts";
import { type Assignment, assign, BARE } from "./assignment.ts";
import type { Leases } from "./lease.ts";
import {
  isLeased,
  type KernelRoute,
  type Observed,
  type ObservedAddress,
  type ObservedLink,
  withLength,
} from "./observed.ts";

const DHCP_METRIC = 1000;
const ETHERNET_MTU = 1500;

/** How one link should be. */
export interface LinkPlan extends Readonly<Pick<Assignment, "name" | "device" | "master" | "rank">> {
  /** False for a link that earlier settings used: it is stripped, then deleted or set down. */
  readonly wanted: boolean;
  /** The metric of the lease's routes, if the link runs a DHCP client. */
  readonly dhcpMetric: number | undefined;
  /** The same for IPv6. */
  readonly dhcp6Metric: number | undefined;
  /** It stays true, because an address shows only after the kernel's check for duplicates, when its client may be gone. */
  readonly hasUsedDhcp6: boolean;
  readonly addresses: readonly string[];
  /** Addresses from earlier settings that are still on the link. Those that others added are left alone. */
  readonly staleAddresses: readonly string[];
  readonly routes: readonly KernelRoute[];
  /** The MTU to set. Undefined leaves the link's MTU as it is. */
  readonly mtu: number | undefined;
  /** Whether the settings give the MTU, in which case a lease's MTU is ignored. */
  readonly fixedMtu: boolean;
  /** The MTU that the link had before, and returns to when nothing sets one any more. */
  readonly ownMtu: number;
  /**
   * The lease's MTU is kept after the lease ends, because a change of MTU resets some NICs, which loses the lease that
   * asked for the change.
   */
  readonly leaseMtu: number | undefined;
  /** The address of the lease, or of an earlier one for as long as that address is on the link. */
  readonly leasedAddress: string | undefined;
}

export interface Plan {
  /**
   * The links in the order of the settings, then the links that only underlie those, then the ones no longer wanted.
   */
  readonly links: readonly LinkPlan[];
  /** The parts of the settings that cannot be met with the links that are there. */
  readonly unmet: readonly string[];
  /** The prefix that the external address must be in, if the settings give one. */
  readonly nodeAddress?: string | undefined;
}

export const EMPTY_PLAN: Plan = { links: [], unmet: [] };

/** DHCP on every physical link that is not part of someone else's bridge or bond. */
function assignDefault(links: readonly ObservedLink[], previous: Plan): Assignment[] {
  const ours = (name: string): boolean => previous.links.some((link) => link.name === name);
  return links
    .filter(({ kind, master }) => kind === "ethernet" && (!master || ours(master)))
    .map(({ name }, position) => ({ name, device: { kind: "ethernet" }, settings: { ...BARE, dhcp: true }, position }));
}

/** Routes that are directly on the link come first, since they may be what reaches a gateway. */
function routesOf({ name, settings, position }: Assignment): KernelRoute[] {
  // The checks have let a gateway outside the link's networks pass only if it is on the link all the same.
  const gateways = settings.routes.filter(({ via, onLink }) => via && !isInNetworksOf(via, settings, onLink));
  const toGateways = [...new Set(gateways.map(({ via }) => via))].map((to) => ({ to, via: "", metric: 0 }));
  const routes = [...toGateways, ...settings.routes].flatMap(({ to, via, metric }) => {
    const destination = parseDestination(to, via);
    if (!destination) return [];
    const gateway = parseAddress(via)?.text ?? "";
    return [{ link: name, to: formatPrefix(destination), via: gateway, metric: routeMetric(metric, position) }];
  });
  return [...routes.filter(({ via }) => !via), ...routes.filter(({ via }) => via)];
}

/**
 * When the settings make a leased address static, it is removed once, together with the lease's routes. From then on it
 * counts as static.
 */
function formerLease(
  before: LinkPlan | undefined,
  link: ObservedLink | undefined,
  fixed: readonly string[],
): string | undefined {
  const found = link?.addresses.find(({ address }) => address === before?.leasedAddress);
  return found && (before?.dhcpMetric || !fixed.includes(withLength(found))) ? found.address : undefined;
}

/** Decides how each link should be. `previous` tells the plan what it must undo. */
export function planNetwork(network: Network | null, { links }: Observed, leases: Leases, previous: Plan): Plan {
  const unmet: string[] = [];
  const interfaces = network?.interfaces ?? [];
  const assignments = interfaces.length > 0 ? assign(interfaces, links, unmet) : assignDefault(links, previous);
  if (interfaces.length === 0 && assignments.length === 0) unmet.push("waiting for an Ethernet link to appear");
  const seen = (name: string): ObservedLink | undefined => links.find((link) => link.name === name);

  const planLink = (assignment: Assignment, wanted: boolean): LinkPlan => {
    const { settings, position, ...identity } = assignment;
    const { name, device, master } = identity;
    const link = seen(name);
    const before = previous.links.find((earlier) => earlier.name === name && earlier.device.kind === device.kind);
    const addresses = settings.addresses.flatMap((text) => parsePrefix(text) ?? []).map(formatPrefix);
    const advertised = before?.hasUsedDhcp6 && !settings.dhcp6 ? advertisedAddresses(link).map(withLength) : [];
    const earlier = [...(before?.addresses ?? []), ...(before?.staleAddresses ?? []), ...advertised];
    const carried = Math.min(ETHERNET_MTU, (device.kind === "vlan" && seen(device.parent)?.mtu) || ETHERNET_MTU);
    const ownMtu = device.kind === "ethernet" ? (before?.ownMtu ?? link?.mtu ?? ETHERNET_MTU) : carried;
    const offered = settings.dhcp && !settings.mtu ? (leases.get(name)?.mtu ?? before?.leaseMtu) : undefined;
    const leaseMtu = offered && Math.min(offered, link?.maxMtu ?? offered);
    // A bond sets its members' MTU itself, and a bridge carries only what its members do.
    const ofBridge = assignments.find((other) => other.name === master?.name)?.settings.mtu;
    return {
      ...identity,
      wanted,
      dhcpMetric: settings.dhcp ? DHCP_METRIC + position : undefined,
      dhcp6Metric: settings.dhcp6 ? DHCP_METRIC + position : undefined,
      hasUsedDhcp6: settings.dhcp6 || Boolean(before?.hasUsedDhcp6),
      addresses,
      staleAddresses: (link?.addresses ?? [])
        .map(withLength)
        .filter((a) => earlier.includes(a) && !addresses.includes(a)),
      routes: routesOf(assignment),
      mtu: master?.kind === "bond" ? undefined : settings.mtu || ofBridge || leaseMtu || (before?.mtu && ownMtu),
      fixedMtu: settings.mtu > 0,
      ownMtu,
      leaseMtu,
      leasedAddress: leases.get(name)?.address ?? formerLease(before, link, addresses),
    };
  };

  const released = previous.links.flatMap(({ name, device: { kind }, device }): Assignment[] => {
    const link = seen(name);
    if (link?.kind !== kind || assignments.some((assignment) => assignment.name === name)) return [];
    const undone = kind === "ethernet" && !link.enabled && !link.master && link.addresses.length === 0;
    return undone ? [] : [{ name, device, settings: BARE, position: 0 }];
  });
  return {
    links: [...assignments.map((each) => planLink(each, true)), ...released.map((each) => planLink(each, false))],
    unmet: [...new Set(unmet)],
    nodeAddress: network?.nodeAddress || undefined,
  };
}

export function leasedAddresses({ leasedAddress }: LinkPlan, link: ObservedLink | undefined): ObservedAddress[] {
  return (link?.addresses ?? []).filter((address) => isLeased(address, leasedAddress));
}

/** A link's IPv6 addresses from routers, and then those from DHCPv6, which come later. */
export function advertisedAddresses(link: ObservedLink | undefined): ObservedAddress[] {
  return (link?.addresses ?? [])
    .filter(({ family, dynamic }) => family === 6 && dynamic)
    .sort((a, b) => a.length - b.length);
}
