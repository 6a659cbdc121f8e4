import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { changes, derive, execute, Notifier, type PluginDirectories, type Scope, until, Value } from "cairn-os/plugin";
import type { PrivilegedNode } from "cairn-os/plugin/control-plane";
import { KubernetesBriefing, PodNetwork } from "cairn-os/plugin/messages";
import { familyOf } from "cairn-os/plugin/network";
import type { KubernetesNode } from "./api.ts";
import { dismantle, ip, LINK_LOCAL_NAME_SERVER, type Link, prepare, show } from "./host-network.ts";
import { followMembership, loadMembership, membershipFile } from "./membership.ts";
import {
  directRouteChanges,
  hopOf,
  type Peer,
  ROUTE_PROTOCOL,
  type Route,
  serviceRoute,
  WIREGUARD_LINK,
  WIREGUARD_OVERHEAD,
  wireguardConfiguration,
} from "./mesh.ts";
import { firstAddress, podRangesOf, prefixV6Of, serviceRangesOf } from "./ranges.ts";
import type { ClusterNetwork } from "./settings.ts";

/** The kernel drops the routes through a link that goes down, so the routes are checked again this often. */
const REPAIR_EVERY_MS = 30_000;

type Settings = ClusterNetwork & { readonly nodeName: string };

function otherFamilyOn({ addr_info }: Link, address: string): string[] {
  const lasting = addr_info.filter(({ scope, tentative, temporary }) => scope === "global" && !tentative && !temporary);
  return lasting
    .flatMap(({ local }) => (local && familyOf(local) !== familyOf(address) ? local : []))
    .sort()
    .slice(0, 1);
}

async function routeDirectly(
  scope: Scope,
  peers: readonly Peer[],
  own: { link: string; address: string },
  hasV6: boolean,
) {
  const routesOf = (family: string): Promise<Route[]> => show(scope, family, "route", "show", "proto", ROUTE_PROTOCOL);
  const present = [...(await routesOf("-4")), ...(hasV6 ? await routesOf("-6") : [])];
  await ip(scope, directRouteChanges(present, peers, own));
}

/** Runs the pod network. A stop takes nothing down, so that pods keep their connections while the plugin restarts. */
export async function runPodNetwork(
  scope: Scope,
  node: PrivilegedNode,
  settings: Settings,
  directories: PluginDirectories,
  offer: (place: KubernetesNode) => void,
): Promise<never> {
  const { signal } = scope;
  const { hasOwnCni } = settings;
  const file = membershipFile(directories);
  const known = new Value(await loadMembership(file));
  const members = derive(signal, [known], () => known.get().members, isDeepStrictEqual);
  const ownPrefix = (): string | undefined => members.get().find(({ nodeId }) => nodeId === node.id)?.prefix;
  scope.run("members", (own) => followMembership(own, node, file, known));
  const prefix = await until(signal, members, ownPrefix);
  const gateway = firstAddress(prefix);
  const prefixV6 = prefixV6Of(settings, prefix);
  const prefixes = prefixV6 ? [prefix, prefixV6] : [prefix];
  const gateways = hasOwnCni ? [] : prefixes.map(firstAddress);
  await prepare(scope, settings, prefixes);

  const mtu = new Value<number | undefined>(undefined);
  const addresses = new Value<readonly string[]>([], isDeepStrictEqual);
  const encrypted = settings.podNetwork === PodNetwork.POD_NETWORK_WIREGUARD;
  const tunnel = async (own: Scope, links: Link[], peers: Peer[]): Promise<void> => {
    const configuration = join(directories.runtime, "wireguard.conf");
    await writeFile(configuration, wireguardConfiguration(known.get().wireguardPrivateKey, peers), { mode: 0o600 });
    await ip(own, [
      ...(links.some(({ ifname }) => ifname === WIREGUARD_LINK) ? [] : [`link add ${WIREGUARD_LINK} type wireguard`]),
      `link set ${WIREGUARD_LINK} mtu ${mtu.get()} up`,
      // Peers accept only sources in this node's prefix, so the node's own and masqueraded packets get such a source.
      ...gateways.flatMap((source) => [
        `address replace ${source} dev ${WIREGUARD_LINK}${familyOf(source) === 6 ? " nodad" : ""}`,
        ...podRangesOf(settings)
          .filter((range) => familyOf(range) === familyOf(source))
          .map(
            (range) => `route replace ${range} dev ${WIREGUARD_LINK} src ${source} metric 2 proto ${ROUTE_PROTOCOL}`,
          ),
      ]),
      ...prefixes.map((each) => `route replace unreachable ${each} metric 1 proto ${ROUTE_PROTOCOL}`),
    ]);
    await execute(own, "wg", ["syncconf", WIREGUARD_LINK, configuration]);
  };
  scope.run("mesh", async (own) => {
    const ticks = new Notifier();
    const timer = encrypted && !prefixV6 ? undefined : setInterval(() => ticks.notify(), REPAIR_EVERY_MS);
    own.defer(() => clearInterval(timer));
    for await (const _ of changes(own.signal, members, node.status, ticks)) {
      const links = await show<Link>(own, "address", "show");
      const { externalAddress } = node.status.get();
      const uplink = links.find((link) => link.addr_info.some(({ local }) => local === externalAddress));
      if (!uplink) continue;
      mtu.set(uplink.mtu - (encrypted ? WIREGUARD_OVERHEAD : 0));
      const outer = [externalAddress, ...(prefixV6 ? otherFamilyOn(uplink, externalAddress) : [])];
      const others = members.get().filter(({ nodeId }) => nodeId !== node.id);
      const peers = others.map((peer) => ({ ...peer, prefixV6: prefixV6Of(settings, peer.prefix) }));
      const isDirect = !encrypted && !hasOwnCni;
      await ip(own, [
        ...serviceRangesOf(settings).map((range) =>
          serviceRoute(range, uplink.ifname, [externalAddress, ...gateways, ...outer]),
        ),
        ...(isDirect && prefixV6 ? [`address replace ${hopOf(node.id)}/64 dev ${uplink.ifname} nodad`] : []),
      ]);
      if (encrypted) await tunnel(own, links, peers);
      if (isDirect) await routeDirectly(own, peers, { link: uplink.ifname, address: externalAddress }, !!prefixV6);
      addresses.set(outer);
      own.healthy();
    }
  });

  const briefing = derive(
    signal,
    [known],
    () => known.get().briefing ?? KubernetesBriefing.create(),
    isDeepStrictEqual,
  );
  const nameServer = hasOwnCni ? LINK_LOCAL_NAME_SERVER : gateway;
  offer({
    ...settings,
    prefix,
    prefixV6,
    gateway,
    nameServer,
    addresses,
    mtu,
    members,
    briefing,
    hasPods: new Value(false),
  });
  scope.healthy();

  await until(signal, members, () => ownPrefix() !== prefix);
  await dismantle(scope);
  throw new Error(`the node lost the prefix ${prefix} while it was out of reach; starting again with its new one`);
}

export async function leavePodNetwork(scope: Scope, directories: PluginDirectories): Promise<void> {
  await dismantle(scope);
  await membershipFile(directories).remove();
}
