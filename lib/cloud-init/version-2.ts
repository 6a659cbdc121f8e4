// Version 2 of cloud-init's network configuration, which is netplan's.
import type { Interface } from "../../proto/generated/index.ts";
import type { Init } from "../formats/protobuf.ts";
import { addRoute, type BondKeys, type Draft, readBond } from "./draft.ts";
import type { Section } from "./reader.ts";
import { KERNEL_DECIDES } from "./version-1.ts";

const BOND_KEYS: BondKeys = {
  mode: ["mode"],
  lacpRate: ["lacp-rate"],
  hashPolicy: ["transmit-hash-policy"],
  monitorMs: ["mii-monitor-interval"],
  upDelayMs: ["up-delay"],
  downDelayMs: ["down-delay"],
  minLinks: ["min-links"],
};
const OWN_MANAGER = "init manages the links itself";

function physical(id: string, entry: Section): Init<Interface> {
  const isMatched = entry.has("match");
  const match = entry.section("match");
  const [mac, driver, name] = [match.text("macaddress"), match.text("driver"), match.text("name")];
  entry.note("a link keeps the kernel's name", "set-name");
  if (!isMatched) return { name: id };
  if (mac && !driver && !name) return { mac };
  return { name: id.slice(0, 15), match: { mac, driver, name, physical: !mac && !driver && !name } };
}

function bridge(entry: Section): Init<Interface> {
  const isTuned = entry.has("parameters");
  const options = entry.section("parameters");
  options.note("a bridge has the kernel's own timers", "forward-delay", "hello-time", "max-age", "ageing-time");
  // With any parameters, netplan turns the protocol on.
  return { bridge: { members: entry.texts("interfaces"), stp: options.flag("stp") ?? isTuned } };
}

const KINDS: Record<string, (id: string, entry: Section) => Init<Interface>> = {
  ethernets: physical,
  bonds: (name, entry) => ({ name, bond: readBond(entry.section("parameters"), BOND_KEYS, entry.texts("interfaces")) }),
  vlans: (name, entry) => ({ name, vlan: { id: entry.number("id"), link: entry.text("link") } }),
  bridges: (name, entry) => ({ name, ...bridge(entry) }),
  "dummy-devices": (name) => ({ name, dummy: true }),
};

function readAddressing(entry: Section, link: Interface, draft: Draft): void {
  const followsRouters = entry.flag("accept-ra");
  if (followsRouters === false) entry.note(KERNEL_DECIDES, "accept-ra");
  link.dhcp = entry.flag("dhcp4") ?? false;
  link.dhcp6 = (entry.flag("dhcp6") || followsRouters) ?? false;
  link.addresses = entry.texts("addresses");
  link.mtu = entry.number("mtu");
  for (const via of [entry.text("gateway4"), entry.text("gateway6")].filter(Boolean))
    addRoute(link, { to: "default", via, onLink: true });
  for (const route of entry.list("routes")) {
    if (route.has("type") && route.text("type") !== "unicast") route.fault("type", "Cairn makes only unicast routes");
    // The scope follows from whether there is a gateway.
    route.skip("scope");
    addRoute(link, {
      to: route.text("to"),
      via: route.text("via"),
      metric: route.number("metric"),
      onLink: route.flag("on-link"),
    });
  }
  const resolver = entry.section("nameservers");
  draft.servers.push(...resolver.texts("addresses"));
  draft.search.push(...resolver.texts("search"));
  for (const overrides of [entry.section("dhcp4-overrides"), entry.section("dhcp6-overrides")]) {
    overrides.note("the metrics of leases follow the order of the links", "route-metric");
    const uses = ["use-dns", "use-domains", "use-hostname", "use-mtu", "use-ntp", "send-hostname", "hostname"];
    overrides.note("a lease gives just what the parameters leave out", ...uses);
    if (overrides.flag("use-routes") === false) overrides.fault("use-routes", "Cairn always takes a lease's routes");
  }
  if (entry.text("dhcp-identifier") === "duid")
    entry.note("a node is known by its hardware address", "dhcp-identifier");
  entry.note(OWN_MANAGER, "renderer", "optional", "critical", "link-local", "wakeonlan", "ipv6-privacy");
}

export function readVersion2(top: Section, draft: Draft): void {
  top.note(OWN_MANAGER, "renderer");
  for (const [key, kindOf] of Object.entries(KINDS)) {
    for (const [id, entry] of top.named(key)) {
      const link = draft.add(id, kindOf(id, entry));
      draft.askMac(link, entry, "macaddress");
      readAddressing(entry, link, draft);
    }
  }
}
