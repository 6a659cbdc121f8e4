// How packets reach the other nodes' pods, as text for ip, wg and nft.

import type { PodNetworkMember } from "cairn-os/plugin/messages";
import { familyOf, formatEndpoint } from "cairn-os/plugin/network";

export const WIREGUARD_LINK = "cairn-pods";
export const WIREGUARD_PORT = 7836;
/** What WireGuard adds to a packet over IPv6, which is more than over IPv4. */
export const WIREGUARD_OVERHEAD = 80;
/** Marks the routes that are the pod network's. No routing daemon uses this number. */
export const ROUTE_PROTOCOL = "78";
export const NAT_TABLES = { 4: "ip cairn-pods", 6: "ip6 cairn-pods" } as const;
export const HOP_PREFIX = "fe80::ca:";

/** A member, with its IPv6 prefix if pods have IPv6. */
export type Peer = PodNetworkMember & { readonly prefixV6?: string | undefined };

/** A link-local address that follows from a node's ID. Routes lead through it where an IPv4 address cannot serve. */
export function hopOf(nodeId: string): string {
  const groups = [-12, -8, -4].map((at) => Number.parseInt(nodeId.slice(at).slice(0, 4), 16).toString(16));
  return HOP_PREFIX + groups.join(":");
}

const base64 = (bytes: Uint8Array): string => Buffer.from(bytes).toString("base64");

export function wireguardConfiguration(privateKey: Uint8Array, peers: readonly Peer[]): string {
  const lines = peers.flatMap(({ wireguardPublicKey, prefix, prefixV6, address }) => [
    "[Peer]",
    `PublicKey = ${base64(wireguardPublicKey)}`,
    `AllowedIPs = ${prefixV6 ? `${prefix}, ${prefixV6}` : prefix}`,
    ...(address ? [`Endpoint = ${formatEndpoint({ host: address, port: WIREGUARD_PORT })}`] : []),
  ]);
  return ["[Interface]", `PrivateKey = ${base64(privateKey)}`, `ListenPort = ${WIREGUARD_PORT}`, ...lines, ""].join(
    "\n",
  );
}

/** A route as `ip -json` shows it. */
export interface Route {
  readonly dst: string;
  readonly gateway?: string;
  /** In place of `gateway`, for a next hop of the other family. */
  readonly via?: { readonly host: string };
}

/**
 * The commands for `ip -batch` that leave one route to each peer's prefixes, through the peer itself. `own` is this
 * node's uplink and address.
 */
export function directRouteChanges(
  present: readonly Route[],
  peers: readonly Peer[],
  own = { link: "", address: "" },
): string[] {
  const wanted = new Map<string, string>();
  for (const { nodeId, prefix, prefixV6, address } of peers.filter((peer) => peer.address)) {
    wanted.set(prefix, familyOf(address + own.address) === 4 ? address : hopOf(nodeId));
    if (prefixV6) wanted.set(prefixV6, hopOf(nodeId));
  }
  const found = new Map(
    present.filter(({ gateway, via }) => gateway ?? via).map(({ dst, gateway, via }) => [dst, gateway ?? via?.host]),
  );
  const through = (hop: string): string => (familyOf(hop) === 4 ? hop : `inet6 ${hop} dev ${own.link}`);
  return [
    ...[...found.keys()]
      .filter((prefix) => !wanted.has(prefix))
      .map((prefix) => `route delete ${prefix} proto ${ROUTE_PROTOCOL}`),
    ...[...wanted]
      .filter(([prefix, hop]) => found.get(prefix) !== hop)
      .map(([prefix, hop]) => `route replace ${prefix} via ${through(hop)} proto ${ROUTE_PROTOCOL}`),
  ];
}

/**
 * The kernel routes the node's own packets before kube-proxy's rules see them, so a Service's address needs some route.
 * For IPv4, the table named "default" is read only when the main one has no answer, as on a node without a default route.
 */
export function serviceRoute(serviceRange: string, link: string, addresses: readonly string[]): string {
  const source = addresses.find((address) => familyOf(address) === familyOf(serviceRange));
  const table = familyOf(serviceRange) === 4 ? " table default" : "";
  return `route replace ${serviceRange} dev ${link}${source ? ` src ${source}` : ""}${table} proto ${ROUTE_PROTOCOL}`;
}

export const NAT_REMOVAL = Object.values(NAT_TABLES)
  .map((table) => `add table ${table}\ndelete table ${table}\n`)
  .join("");

/** Traffic between pods keeps its addresses. All other traffic from pods is masqueraded as the node's. */
export function natRules(podRanges: readonly string[], prefixes: readonly string[]): string {
  const tableFor = (prefix: string): string => {
    const [table, ip] = [NAT_TABLES[familyOf(prefix)], familyOf(prefix) === 4 ? "ip" : "ip6"];
    const ranges = podRanges.filter((range) => familyOf(range) === familyOf(prefix));
    return `add table ${table}
add chain ${table} outward { type nat hook postrouting priority srcnat + 10; }
add rule ${table} outward ${ip} saddr ${prefix} ${ip} daddr != { ${ranges.join(", ")} } masquerade
`;
  };
  return NAT_REMOVAL + prefixes.map(tableFor).join("");
}
