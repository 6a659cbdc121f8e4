import { BOND_DEFAULTS, type Device } from "./assignment.ts";
import {
  isLeased,
  type KernelRoute,
  type Observed,
  type ObservedLink,
  ROUTE_PROTOCOL,
  withLength,
} from "./observed.ts";
import { type LinkPlan, leasedAddresses, type Plan } from "./plan.ts";

/** Links are set up in this order, so that each one's underlying link is ready before it. */
const LAYER = { ethernet: 0, dummy: 0, bond: 1, vlan: 2, bridge: 3 } as const;

function matches(device: Device, link: ObservedLink): boolean {
  if (device.kind === "vlan") return link.vlan?.parent === device.parent && link.vlan.id === device.id;
  if (!("options" in device)) return true;
  const options = { ...(device.kind === "bond" && BOND_DEFAULTS), ...device.options };
  // The kernel does not report an option that the bond's mode has no use for.
  return Object.entries(options).every(([name, value]) => (link.options?.[name] ?? value) === value);
}

/** Virtual links that must go, since their kind, tag or options cannot be changed in place. */
function deletions(plan: Plan, seen: ReadonlyMap<string, ObservedLink>): string[] {
  return plan.links
    .flatMap(({ name, device, wanted }) => {
      const link = seen.get(name);
      return link && device.kind !== "ethernet" && !(wanted && matches(device, link)) ? [link] : [];
    })
    .sort((a, b) => Number(Boolean(b.vlan)) - Number(Boolean(a.vlan)))
    .map(({ name }) => `link delete dev ${name}`);
}

function removals(planned: LinkPlan, link: ObservedLink | undefined): string[] {
  const { name, dhcpMetric, staleAddresses, leasedAddress } = planned;
  return (link?.addresses ?? [])
    .filter(
      (address) => staleAddresses.includes(withLength(address)) || (isLeased(address, leasedAddress) && !dhcpMetric),
    )
    .map((address) => `address delete ${withLength(address)} dev ${name}`);
}

function creation(name: string, device: Device): string[] {
  if (device.kind === "vlan") return [`link add link ${device.parent} name ${name} type vlan id ${device.id}`];
  const options = "options" in device ? Object.entries(device.options).flat() : [];
  return device.kind === "ethernet" ? [] : [[`link add name ${name} type ${device.kind}`, ...options].join(" ")];
}

function joining({ name, device }: LinkPlan, plan: Plan, seen: ReadonlyMap<string, ObservedLink>): string[] {
  const members = plan.links
    .filter(({ master }) => master?.name === name)
    .sort((a, b) => (a.rank ?? 0) - (b.rank ?? 0));
  return members.flatMap((member) => {
    const [current, set] = [seen.get(member.name), `link set dev ${member.name}`];
    if (current?.master === name) return current.enabled ? [] : `${set} up`;
    // The kernel adds a link to a bond only while the link is down, and then brings it up.
    return [...(device.kind === "bond" ? [`${set} down`] : []), `${set} master ${name}`];
  });
}

function linkCommands(planned: LinkPlan, plan: Plan, seen: ReadonlyMap<string, ObservedLink>): string[] {
  const { name, device, master, wanted, mtu } = planned;
  const link = seen.get(name);
  // A member is handled with its bond, which must exist first.
  if (master?.kind === "bond") return [];
  const commands = link ? [] : creation(name, device);
  // A bridge that a pod network has put the link in is not the settings' concern.
  const isOurs = (other: string): boolean =>
    seen.get(other)?.kind === "bond" || plan.links.some((each) => each.name === other);
  if (link?.master && link.master !== master?.name && isOurs(link.master))
    commands.push(`link set dev ${name} nomaster`);
  commands.push(...joining(planned, plan, seen));
  if (mtu && mtu !== link?.mtu) commands.push(`link set dev ${name} mtu ${mtu}`);
  if (wanted !== (link?.enabled ?? false)) commands.push(`link set dev ${name} ${wanted ? "up" : "down"}`);
  return commands;
}

function additions({ name, addresses, dhcpMetric, leasedAddress }: LinkPlan, link: ObservedLink | undefined): string[] {
  const kept = (link?.addresses ?? [])
    .filter((address) => dhcpMetric || !isLeased(address, leasedAddress))
    .map(withLength);
  // The operator chose the address, and duplicate detection would hold an IPv6 one back for seconds.
  return addresses
    .filter((address) => !kept.includes(address))
    .map((address) => `address replace ${address} dev ${name} ${address.includes(":") ? "nodad" : "broadcast +"}`);
}

function routeWords({ to, via, link, metric }: KernelRoute): string {
  return `${to}${via && ` via ${via}`} dev ${link} metric ${metric} proto ${ROUTE_PROTOCOL}`;
}

/** Leaves out a route whose gateway only the lease will reach, so that it is no error while there is no lease. */
function readyRoutes(planned: LinkPlan, link: ObservedLink | undefined): KernelRoute[] {
  const { routes, dhcpMetric, addresses } = planned;
  const waiting =
    dhcpMetric && leasedAddresses(planned, link).length === 0 && addresses.every((address) => address.includes(":"));
  return routes.filter(({ via }) => !waiting || !via.includes("."));
}

/**
 * Returns the next `ip -batch` commands that bring the kernel to the plan, or none if it matches. Deleting a link or an
 * address removes other things too, so removals are a batch of their own, and the rest is planned afterwards.
 */
export function commandsFor(plan: Plan, { links, routes }: Observed): string[] {
  const seen = new Map(links.map((link) => [link.name, link]));
  const deleted = deletions(plan, seen);
  if (deleted.length > 0) return deleted;

  const planned = plan.links.flatMap((link) => link.routes).map(routeWords);
  const present = routes.filter(({ ours }) => ours).map(routeWords);
  const removed = [
    ...present.filter((words) => !planned.includes(words)).map((words) => `route delete ${words}`),
    // Later addresses are removed first, because deleting a network's first IPv4 address deletes its others.
    ...plan.links.flatMap((link) => removals(link, seen.get(link.name)).reverse()),
  ];
  if (removed.length > 0) return removed;

  const layered = [...plan.links].sort((a, b) => LAYER[a.device.kind] - LAYER[b.device.kind]);
  return [
    ...layered.flatMap((link) => linkCommands(link, plan, seen)),
    ...layered.flatMap((link) => additions(link, seen.get(link.name))),
    ...layered
      .flatMap((link) => readyRoutes(link, seen.get(link.name)).map(routeWords))
      .filter((words) => !present.includes(words))
      .map((words) => `route replace ${words}`),
  ];
}
