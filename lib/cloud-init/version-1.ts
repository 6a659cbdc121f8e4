// Version 1 of cloud-init's network configuration, and OpenStack's network_data.json, which has the same subnets.
import type { Interface } from "../../proto/generated/index.ts";
import type { Init } from "../formats/protobuf.ts";
import { isInNetworksOf } from "../parameters/network-checks.ts";
import { excerpt } from "../text/text.ts";
import { addRoute, type Draft, KERNEL_BOND_KEYS, readBond, withMask } from "./draft.ts";
import type { Section } from "./reader.ts";

export const KERNEL_DECIDES = "the kernel follows routers' advertisements by itself";

function readRoute(route: Section, link: Interface): void {
  const to = withMask(route.text("network", "destination"), route.text("netmask", "prefix"));
  addRoute(link, { to, via: route.text("gateway"), metric: route.number("metric"), onLink: route.flag("onlink") });
}

function readSubnet(subnet: Section, link: Interface, draft: Draft): void {
  const type = subnet.text("type");
  if (/^(dhcp4?|ipv4_dhcp)$/.test(type)) link.dhcp = true;
  else if (/^(dhcp6|ipv6_(dhcp|slaac|dhcpv6-state(ful|less)))$/.test(type)) link.dhcp6 = true;
  else if (/^(static6?|ipv[46])$/.test(type))
    link.addresses.push(withMask(subnet.text("address", "ip_address"), subnet.text("netmask", "prefix")));
  else if (type !== "manual") subnet.fault("type", `Cairn has no subnet of the type "${excerpt(type, 40)}"`);
  // Beside a lease, OpenStack says which address that will be.
  subnet.skip("ipv4", "ipv6", "ip_address", "netmask");
  if (subnet.text("control") === "manual") subnet.note("every link that is listed is brought up", "control");
  subnet.note("the broadcast address follows from the prefix", "broadcast");
  const via = subnet.text("gateway");
  // cloud-init takes a subnet's gateway to be on the link, whatever its address.
  if (via) addRoute(link, { to: "default", via, metric: subnet.number("metric"), onLink: true });
  for (const route of subnet.list("routes")) readRoute(route, link);
  draft.servers.push(...subnet.texts("dns_nameservers"));
  draft.search.push(...subnet.texts("dns_search"));
}

function kindOf(entry: Section, type: string): Init<Interface> | undefined {
  if (type === "vlan") return { vlan: { id: entry.number("vlan_id"), link: entry.text("vlan_link") } };
  if (type === "bond")
    return { bond: readBond(entry.section("params"), KERNEL_BOND_KEYS, entry.texts("bond_interfaces")) };
  if (type !== "bridge") return undefined;
  const options = entry.section("params");
  options.note("a bridge has the kernel's own timers", "bridge_fd", "bridge_maxwait", "bridge_hello");
  return { bridge: { members: entry.texts("bridge_interfaces"), stp: options.flag("bridge_stp") } };
}

function readLink(entry: Section, type: string, draft: Draft): void {
  const [name, mtu, kind] = [entry.text("name"), entry.number("mtu"), kindOf(entry, type)];
  const mac = kind ? "" : entry.text("mac_address");
  const link = draft.add(name, { ...(mac ? { mac } : { name }), mtu, ...kind });
  if (kind) draft.askMac(link, entry, "mac_address");
  if (entry.flag("accept-ra") === false) entry.note(KERNEL_DECIDES, "accept-ra");
  if (entry.flag("wakeonlan")) entry.note("Cairn leaves that to the firmware", "wakeonlan");
  for (const subnet of entry.list("subnets")) readSubnet(subnet, link, draft);
}

/** Every node has this link. Any key beyond its bare declaration stays unread, and so is refused by its name. */
function readLoopback(entry: Section): void {
  entry.skip("name");
  for (const subnet of entry.list("subnets"))
    if (/^(loopback|manual)$/.test(subnet.text("type"))) subnet.skip("control");
    else subnet.fault("type", "the loopback link takes no addresses; put them on a dummy link");
}

export function readVersion1(top: Section, draft: Draft): void {
  const routes: Section[] = [];
  for (const entry of top.list("config")) {
    const type = entry.text("type");
    if (["physical", "vlan", "bond", "bridge"].includes(type)) readLink(entry, type, draft);
    else if (type === "route") routes.push(entry);
    else if (type === "loopback") readLoopback(entry);
    else if (type === "nameserver") {
      draft.servers.push(...entry.texts("address"));
      draft.search.push(...entry.texts("search"));
      entry.note("name servers are the whole node's", "interface");
    } else {
      entry.fault("type", `Cairn has no link of the type "${excerpt(type, 40)}"`);
      entry.skip(...entry.keys);
    }
  }
  for (const route of routes) {
    const link = linkTowards(route.text("gateway"), draft.links);
    if (link) readRoute(route, link);
    else route.fault("gateway", "no link reaches it; put the route in a subnet");
  }
}

function linkTowards(gateway: string, links: readonly Interface[]): Interface | undefined {
  const first = (isCertain: boolean) => links.find((link) => isInNetworksOf(gateway, link, isCertain));
  return first(true) ?? first(false);
}

function readServices(owner: Section, draft: Draft): void {
  for (const service of owner.list("services")) {
    const address = service.text("address");
    if (service.text("type") === "dns") draft.servers.push(address);
    else service.note("Cairn takes only name servers from here", "type");
  }
}

export function readOpenStack(top: Section, draft: Draft): void {
  const links = new Map<string, Interface>();
  for (const [index, entry] of top.list("links").entries()) {
    const [id, type, mtu, name] = [entry.text("id"), entry.text("type"), entry.number("mtu"), entry.text("name")];
    entry.skip("vif_id");
    const kind =
      type === "bond"
        ? { name: name || `bond${index}`, bond: readBond(entry, KERNEL_BOND_KEYS, entry.texts("bond_links")) }
        : type === "vlan" && { name: name || `vlan${entry.text("vlan_id")}`, ...kindOf(entry, type) };
    // Every other type says how the hypervisor has attached a card.
    const link = draft.add(id, { mtu, ...(kind || { mac: entry.text("ethernet_mac_address") }) });
    if (kind) draft.askMac(link, entry, type === "vlan" ? "vlan_mac_address" : "ethernet_mac_address");
    links.set(id, link);
  }
  for (const network of top.list("networks")) {
    const link = links.get(network.text("link"));
    network.skip("id", "network_id");
    if (link) readSubnet(network, link, draft);
    else network.fault("link", "no link has this ID");
    readServices(network, draft);
  }
  readServices(top, draft);
}
