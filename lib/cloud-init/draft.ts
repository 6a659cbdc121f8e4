// Collects the links of any of cloud-init's formats, which refer to each other by IDs, and makes a Network of them.
import { type Bond, BondMode, Interface, Network, Route } from "../../proto/generated/index.ts";
import type { Init } from "../formats/protobuf.ts";
import { parseAddress, parseMac } from "../network/ip-address.ts";
import { isVirtual } from "../parameters/link-checks.ts";
import { MAX_DNS_SERVERS, MAX_SEARCH_DOMAINS } from "../parameters/network-checks.ts";
import { excerpt } from "../text/text.ts";
import type { Findings, Section } from "./reader.ts";

/** In the order of the kernel's numbers. */
const BOND_MODES = [
  ["balance-rr", BondMode.BOND_MODE_BALANCE_RR],
  ["active-backup", BondMode.BOND_MODE_ACTIVE_BACKUP],
  ["balance-xor", BondMode.BOND_MODE_BALANCE_XOR],
  ["broadcast", BondMode.BOND_MODE_BROADCAST],
  ["802.3ad", BondMode.BOND_MODE_LACP],
  ["balance-tlb", BondMode.BOND_MODE_BALANCE_TLB],
  ["balance-alb", BondMode.BOND_MODE_BALANCE_ALB],
] as const;

/** The keys under which a format may give each of a bond's options. */
export type BondKeys = Record<
  "mode" | "lacpRate" | "hashPolicy" | "monitorMs" | "upDelayMs" | "downDelayMs" | "minLinks",
  string[]
>;

/** Version 1 and OpenStack both use the kernel's names, after "bond" and with either separator. */
export const KERNEL_BOND_KEYS = Object.fromEntries(
  Object.entries({
    mode: "mode",
    lacpRate: "lacp_rate",
    hashPolicy: "xmit_hash_policy",
    monitorMs: "miimon",
    upDelayMs: "updelay",
    downDelayMs: "downdelay",
    minLinks: "min_links",
  }).map(([field, name]) => [field, [`bond_${name}`, `bond-${name}`, `bond-${name.replaceAll("_", "-")}`]]),
) as BondKeys;

export function readBond(options: Section, keys: BondKeys, members: string[]): Init<Bond> {
  // The kernel's default mode is not Cairn's.
  const word = options.text(...keys.mode) || "balance-rr";
  const [, mode] = BOND_MODES.find(([name], number) => word === name || word === `${number}`) ?? [];
  if (!mode) options.fault(keys.mode[0] ?? "", `"${excerpt(word, 40)}" is not a bond's mode`);
  const [isLacp, rate] = [mode === BondMode.BOND_MODE_LACP, options.text(...keys.lacpRate)];
  const minLinks = options.number(...keys.minLinks);
  return {
    members,
    mode,
    // The kernel has no use for these two in another mode.
    ...(isLacp && { lacpRate: ["slow", "fast"][Number(rate || Number.NaN)] ?? rate, minLinks }),
    hashPolicy: options.text(...keys.hashPolicy),
    monitorMs: options.number(...keys.monitorMs),
    upDelayMs: options.number(...keys.upDelayMs),
    downDelayMs: options.number(...keys.downDelayMs),
  };
}

/** An address with its prefix length, from one whose length may be given apart, as a number or a mask. */
export function withMask(address: string, mask: string): string {
  if (address.includes("/") || !mask) return address;
  const bits = parseAddress(mask)?.value.toString(2);
  return `${address}/${bits === undefined || /01/.test(bits) ? mask : bits.replaceAll("0", "").length}`;
}

export function addRoute(link: Interface, { to = "", via = "", ...rest }: Init<Route>): void {
  const gateway = parseAddress(via)?.value === 0n ? "" : via;
  const destination = gateway && /^(0\.0\.0\.0|::)\/0$/.test(to) ? "default" : to;
  const route = Route.create({ ...rest, to: destination, via: gateway });
  if (!link.routes.some((other) => other.to === route.to && other.via === route.via && other.metric === route.metric))
    link.routes.push(route);
}

export class Draft {
  readonly servers: string[] = [];
  readonly search: string[] = [];
  readonly #links = new Map<string, Interface>();
  /** The hardware addresses that virtual links are asked to have. */
  readonly #asked = new Map<Interface, { section: Section; key: string; mac: string }>();

  constructor(private readonly findings: Findings) {}

  get links(): Interface[] {
    return [...this.#links.values()];
  }

  add(id: string, fields: Init<Interface>): Interface {
    const link = Interface.create(fields);
    if (this.#links.has(id))
      this.findings.faults.push({ field: "", cause: `the link "${excerpt(id, 40)}" is given twice` });
    this.#links.set(id, link);
    return link;
  }

  askMac(link: Interface, section: Section, key: string): void {
    const mac = section.text(key);
    if (mac) this.#asked.set(link, { section, key, mac: parseMac(mac) ?? mac });
  }

  finish(): Network {
    const members = new Set(this.links.flatMap(({ bond }) => bond?.members ?? []));
    for (const link of this.links) {
      this.#honourMac(link);
      for (const id of link.bond?.members ?? []) {
        const member = this.#links.get(id);
        // A bond gives its members its own MTU.
        if (member) [link.mtu, member.mtu] = [link.mtu || member.mtu, 0];
      }
    }
    const reference = (id: string): string => this.#links.get(id)?.mac || this.#links.get(id)?.name || id;
    const isBare = ({ match, dhcp, dhcp6, addresses }: Interface): boolean =>
      !match && !dhcp && !dhcp6 && addresses.length === 0;
    const interfaces = [...this.#links].flatMap(([id, link]) =>
      members.has(id) && !isVirtual(link) && isBare(link) ? [] : link,
    );
    for (const { vlan, bond, bridge } of interfaces) {
      if (vlan) vlan.link = reference(vlan.link);
      for (const group of [bond, bridge]) if (group) group.members = group.members.map(reference);
    }
    const servers = this.#first(this.servers, MAX_DNS_SERVERS, "name servers");
    const search = this.#first(this.search, MAX_SEARCH_DOMAINS, "search domains");
    return Network.create({ interfaces, dns: servers.length + search.length > 0 ? { servers, search } : null });
  }

  /** A virtual link has the address of the first link that it is built on. */
  #macOf(link: Interface | undefined, depth = 0): string | undefined {
    const below = link?.vlan?.link ?? (link?.bond ?? link?.bridge)?.members[0];
    return below !== undefined && depth < 3
      ? this.#macOf(this.#links.get(below), depth + 1)
      : parseMac(link?.mac ?? "");
  }

  #honourMac(link: Interface): void {
    const asked = this.#asked.get(link);
    if (!asked) return;
    const isAsked = (id: string): number => Number(this.#macOf(this.#links.get(id)) === asked.mac);
    link.bond?.members.sort((a, b) => isAsked(b) - isAsked(a));
    if (this.#macOf(link) !== asked.mac)
      asked.section.note("a link keeps the hardware address of its device", asked.key);
  }

  #first(all: readonly string[], limit: number, what: string): string[] {
    const distinct = [...new Set(all)];
    const beyond = excerpt(distinct.slice(limit).join(", "), 200);
    if (beyond) this.findings.notes.push(`${beyond}: a node uses only the first ${limit} ${what}`);
    return distinct.slice(0, limit);
  }
}
