// The commands and files by which the pod network changes the node's own.
import { readdir, readFile, writeFile } from "node:fs/promises";
import { execute, type Scope } from "cairn-os/plugin";
import { familyOf } from "cairn-os/plugin/network";
import { HOP_PREFIX, NAT_REMOVAL, natRules, ROUTE_PROTOCOL, WIREGUARD_LINK } from "./mesh.ts";
import { firstAddress, podRangesOf } from "./ranges.ts";
import type { ClusterNetwork } from "./settings.ts";

const ADDRESS_LABEL = "lo:pods";
const IPV6_LINKS = "/proc/sys/net/ipv6/conf";
/** With a CNI of the operator's, any address of the pod range may be a pod's. NodeLocal DNSCache uses this one too. */
export const LINK_LOCAL_NAME_SERVER = "169.254.20.10";

export interface Link {
  readonly ifname: string;
  readonly mtu: number;
  readonly addr_info: readonly {
    readonly local?: string;
    readonly scope?: string;
    readonly tentative?: true;
    readonly temporary?: true;
  }[];
}

export async function show<T>(scope: Scope, ...what: string[]): Promise<T[]> {
  return JSON.parse((await execute(scope, "ip", ["-json", ...what])).stdout);
}

/** One command that fails does not keep the later ones from being tried. */
export async function ip(scope: Scope, commands: readonly string[]): Promise<void> {
  if (commands.length > 0) await execute(scope, "ip", ["-force", "-batch", "-"], { input: `${commands.join("\n")}\n` });
}

/** A link that forwards ignores its router's advertisements, and loses its default route, unless it is told not to. */
async function forwardIpv6(scope: Scope): Promise<void> {
  const own = (await show<Link>(scope, "-6", "address", "show", "scope", "global")).map(({ ifname }) => ifname);
  const routes = await show<{ dev?: string }>(scope, "-6", "route", "show", "default");
  const isUplink = (name: string): boolean =>
    /^(eth|en|bond)/.test(name) ||
    routes.some(({ dev }) => dev === name) ||
    (own.includes(name) && !name.startsWith("veth"));
  for (const name of (await readdir(IPV6_LINKS)).filter(isUplink)) {
    const file = `${IPV6_LINKS}/${name}/accept_ra`;
    if (Number(await readFile(file, "utf8")) === 1) await writeFile(file, "2");
  }
  await writeFile(`${IPV6_LINKS}/all/forwarding`, "1");
}

/** Sets up what does not depend on the other nodes. The node rejects packets for a pod that does not exist. */
export async function prepare(scope: Scope, network: ClusterNetwork, prefixes: readonly string[]): Promise<void> {
  await writeFile("/proc/sys/net/ipv4/ip_forward", "1");
  if (network.podRangeV6) await forwardIpv6(scope);
  if (network.hasOwnCni)
    return ip(scope, [`address replace ${LINK_LOCAL_NAME_SERVER}/32 dev lo scope link label ${ADDRESS_LABEL}`]);
  const ranges = podRangesOf(network);
  await Promise.all([
    execute(scope, "nft", ["-f", "-"], { input: natRules(ranges, prefixes) }),
    ip(scope, [
      ...prefixes.map(
        (prefix) =>
          `address replace ${firstAddress(prefix)} dev lo ${familyOf(prefix) === 4 ? `label ${ADDRESS_LABEL}` : "nodad"}`,
      ),
      ...[...new Set([...ranges, ...prefixes])].map(
        (range) => `route replace unreachable ${range} metric 1000 proto ${ROUTE_PROTOCOL}`,
      ),
    ]),
  ]);
}

export async function dismantle(scope: Scope): Promise<void> {
  const links = await show<Link>(scope, "address", "show");
  const addresses = links.flatMap(({ ifname, addr_info }) =>
    addr_info.flatMap(({ local = "", scope: reach }) => {
      if (local.startsWith(HOP_PREFIX)) return `address delete ${local}/64 dev ${ifname}`;
      return ifname === "lo" && reach === "global" && familyOf(local) === 6 ? `address delete ${local}/128 dev lo` : [];
    }),
  );
  await execute(scope, "nft", ["-f", "-"], { input: NAT_REMOVAL });
  await ip(scope, [
    ...(links.some(({ ifname }) => ifname === WIREGUARD_LINK) ? [`link delete ${WIREGUARD_LINK}`] : []),
    `route flush table all proto ${ROUTE_PROTOCOL}`,
    `address flush dev lo label ${ADDRESS_LABEL}`,
    ...addresses,
  ]);
  if (addresses.length > 0) await execute(scope, "ip", ["-6", "route", "flush", "proto", ROUTE_PROTOCOL]);
}
