import { formatPrefix, parseDestination } from "../../lib/network/ip-address.ts";

/**
 * Marks the routes that come from the settings, so that no other route is ever removed. Linux leaves this protocol
 * number unassigned.
 */
export const ROUTE_PROTOCOL = "157";

/** The `ip -json -details` commands whose output `parseObserved` reads. */
export const OBSERVE = ["address show", "route show table all"];

export interface ObservedAddress {
  readonly address: string;
  readonly length: number;
  readonly family: 4 | 6;
  /** Whether the address has a lifetime, which means that it comes from a lease or a router's advertisement. */
  readonly dynamic: boolean;
}

export interface ObservedLink {
  readonly index: number;
  readonly name: string;
  /** "ethernet" for a physical link, else the kernel's word: "vlan", "bond", "veth", "loopback" and so on. */
  readonly kind: string;
  readonly mac: string;
  /** The link's own address, which a bond hides behind its own. */
  readonly permanentMac: string;
  readonly enabled: boolean;
  readonly carrier: boolean;
  readonly mtu: number;
  readonly maxMtu: number;
  readonly master?: string | undefined;
  readonly vlan?: { readonly parent: string; readonly id: number } | undefined;
  /** The options of a bond or a bridge, by the words that `ip link add` takes. */
  readonly options?: Readonly<Record<string, string>> | undefined;
  /** These three are known only where the settings choose links by them. */
  readonly driver?: string;
  readonly pci?: string;
  readonly otherNames?: readonly string[];
  /** The usable addresses of global scope. */
  readonly addresses: readonly ObservedAddress[];
}

export interface KernelRoute {
  readonly link: string;
  /** Always `address/length`. */
  readonly to: string;
  readonly via: string;
  readonly metric: number;
}

/** The kernel's network state at one moment. */
export interface Observed {
  readonly links: readonly ObservedLink[];
  /** The routes of the main table. */
  readonly routes: readonly (KernelRoute & { readonly ours: boolean })[];
}

export interface IpLink {
  ifindex: number;
  ifname: string;
  flags: string[];
  mtu: number;
  max_mtu?: number;
  link_type: string;
  link?: string;
  master?: string;
  address?: string;
  permaddr?: string;
  linkinfo?: {
    info_kind?: string;
    info_data?: { id?: number } & Record<string, unknown>;
    info_slave_data?: { perm_hwaddr?: string };
  };
  addr_info?: { family: string; local: string; prefixlen: number; scope: string; dynamic?: true; tentative?: true }[];
}

export interface IpRoute {
  type: string;
  table: string;
  dst: string;
  dev?: string;
  gateway?: string;
  metric?: number;
  protocol?: string;
  /** Only IPv6 routes have it, and nothing else tells the two "default"s apart. */
  pref?: string;
}

export function kindOf({ linkinfo, link_type, ifname }: IpLink, sandbox: boolean): string {
  const kind = linkinfo?.info_kind ?? (link_type === "ether" ? "ethernet" : link_type);
  return sandbox && kind === "veth" && /^eth\d+$/.test(ifname) ? "ethernet" : kind;
}

function optionsOf(data: Record<string, unknown>): Record<string, string> {
  return Object.fromEntries(
    Object.entries(data).map(([name, value]) => [name.replace(/^ad_(?=lacp)/, ""), `${value}`]),
  );
}

function linkOf(link: IpLink, sandbox: boolean): ObservedLink {
  const kind = kindOf(link, sandbox);
  const data = link.linkinfo?.info_data;
  return {
    index: link.ifindex,
    name: link.ifname,
    kind,
    mac: link.address ?? "",
    permanentMac: link.linkinfo?.info_slave_data?.perm_hwaddr ?? link.permaddr ?? link.address ?? "",
    enabled: link.flags.includes("UP"),
    carrier: link.flags.includes("LOWER_UP"),
    mtu: link.mtu,
    maxMtu: link.max_mtu || 65535,
    master: link.master,
    vlan: kind === "vlan" ? { parent: link.link ?? "", id: data?.id ?? 0 } : undefined,
    options: kind === "bond" || kind === "bridge" ? optionsOf(data ?? {}) : undefined,
    addresses: (link.addr_info ?? [])
      .filter(({ scope, tentative }) => (scope === "global" || scope === "site") && !tentative)
      .map(({ family, local, prefixlen, dynamic }) => ({
        address: local,
        length: prefixlen,
        family: family === "inet" ? 4 : 6,
        dynamic: dynamic ?? false,
      })),
  };
}

/** In a sandbox, veths named eth0, eth1 and so on stand for physical links. */
export function parseObserved(output: string, sandbox: boolean): Observed {
  const [links = "[]", routes = "[]"] = output.trim().split("\n").slice(-OBSERVE.length);
  return {
    links: (JSON.parse(links) as IpLink[]).map((link) => linkOf(link, sandbox)).sort((a, b) => a.index - b.index),
    routes: (JSON.parse(routes) as IpRoute[]).flatMap(({ type, table, dst, dev, gateway, metric, protocol, pref }) => {
      const to = table === "main" && type === "unicast" && parseDestination(dst, pref ? "::" : "");
      if (!to || !dev) return [];
      const ours = protocol === ROUTE_PROTOCOL;
      return [{ link: dev, to: formatPrefix(to), via: gateway ?? "", metric: metric ?? 0, ours }];
    }),
  };
}

export function withLength({ address, length }: ObservedAddress): string {
  return `${address}/${length}`;
}

/** An address of an infinite lease has no lifetime, so only the DHCP client's report tells it from a static one. */
export function isLeased({ address, family, dynamic }: ObservedAddress, leasedAddress: string | undefined): boolean {
  return family === 4 && (dynamic || address === leasedAddress);
}
