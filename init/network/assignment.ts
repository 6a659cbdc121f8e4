// Finds the link that each interface of the settings means. No link is given to two.
import { parseMac } from "../../lib/network/ip-address.ts";
import { describeMatch, isVirtual } from "../../lib/parameters/link-checks.ts";
import { fitsGlob } from "../../lib/text/glob.ts";
import { type Bond, BondMode, type Interface, type LinkMatch } from "../../proto/generated/index.ts";
import type { ObservedLink } from "./observed.ts";

/** Without this monitor, a bond never notices that a member has lost its carrier. */
const BOND_MONITOR_MS = 100;
const BOND_MODES: Record<BondMode, string> = {
  [BondMode.BOND_MODE_UNSPECIFIED]: "active-backup",
  [BondMode.BOND_MODE_ACTIVE_BACKUP]: "active-backup",
  [BondMode.BOND_MODE_LACP]: "802.3ad",
  [BondMode.BOND_MODE_BALANCE_RR]: "balance-rr",
  [BondMode.BOND_MODE_BALANCE_XOR]: "balance-xor",
  [BondMode.BOND_MODE_BROADCAST]: "broadcast",
  [BondMode.BOND_MODE_BALANCE_TLB]: "balance-tlb",
  [BondMode.BOND_MODE_BALANCE_ALB]: "balance-alb",
};
export const BOND_DEFAULTS = {
  lacp_rate: "slow",
  xmit_hash_policy: "layer2",
  updelay: "0",
  downdelay: "0",
  min_links: "0",
};

export type Device =
  | { readonly kind: "ethernet" | "dummy" }
  | { readonly kind: "bond" | "bridge"; readonly options: Readonly<Record<string, string>> }
  | { readonly kind: "vlan"; readonly parent: string; readonly id: number };

export type Settings = Pick<Interface, "dhcp" | "dhcp6" | "addresses" | "routes" | "mtu">;
export const BARE: Settings = { dhcp: false, dhcp6: false, addresses: [], routes: [], mtu: 0 };

export interface Assignment {
  readonly name: string;
  readonly device: Device;
  readonly settings: Settings;
  readonly position: number;
  /** The bond or bridge that it is a member of. */
  master?: { readonly name: string; readonly kind: "bond" | "bridge" };
  /** Its place among a bond's members. The first gives the bond its hardware address. */
  rank?: number;
}

function bondOptions({ mode, monitorMs, lacpRate, hashPolicy, upDelayMs, downDelayMs, minLinks }: Bond) {
  const given = {
    lacp_rate: lacpRate,
    xmit_hash_policy: hashPolicy,
    updelay: upDelayMs,
    downdelay: downDelayMs,
    min_links: minLinks,
  };
  return {
    mode: BOND_MODES[mode] ?? "active-backup",
    miimon: `${monitorMs || BOND_MONITOR_MS}`,
    ...Object.fromEntries(Object.entries(given).flatMap(([name, value]) => (value ? [[name, `${value}`]] : []))),
  };
}

function fits({ driver, mac, pci, name }: LinkMatch, link: ObservedLink): boolean {
  const holds = (pattern: string, ...texts: (string | undefined)[]): boolean =>
    !pattern || texts.some((text) => text && fitsGlob(pattern, text));
  return (
    holds(driver, link.driver) &&
    holds(mac.toLowerCase().replaceAll("-", ":"), link.permanentMac) &&
    holds(pci.toLowerCase(), link.pci, link.pci?.replace(/^0000:/, "")) &&
    holds(name, link.name, ...(link.otherNames ?? []))
  );
}

class Assigner {
  readonly assigned = new Map<string, Assignment>();
  readonly #physical: readonly ObservedLink[];
  /** The links that each `match` has chosen, by the name of its interface. */
  readonly #matched = new Map<string, string[]>();

  constructor(
    private readonly interfaces: readonly Interface[],
    private readonly links: readonly ObservedLink[],
    private readonly unmet: string[],
  ) {
    this.#physical = links.filter(({ kind }) => kind === "ethernet");
  }

  /** Links that are named outright are claimed before any `match` chooses, and each virtual link after what it is on. */
  run(): void {
    const each = (work: (entry: Interface, position: number) => unknown): void => {
      for (const [position, entry] of this.interfaces.entries()) work(entry, position);
    };
    each((entry, position) => {
      const name = !isVirtual(entry) && !entry.match && this.#find(entry.mac || entry.name);
      if (name) this.#claim(name, { kind: "ethernet" }, entry, position);
    });
    each((entry, position) => entry.match && this.#choose(entry, entry.match, position));
    each((entry, position) => entry.dummy && this.#claim(entry.name, { kind: "dummy" }, entry, position));
    each(
      (entry, position) =>
        entry.bond && this.#group(entry, position, "bond", bondOptions(entry.bond), entry.bond.members),
    );
    each((entry, position) => {
      const [parent] = entry.vlan ? this.#underlying(entry.vlan.link) : [];
      if (parent)
        this.#claim(entry.name, { kind: "vlan", parent: parent.name, id: entry.vlan?.id ?? 0 }, entry, position);
    });
    each((entry, position) => {
      const { bridge } = entry;
      if (bridge) this.#group(entry, position, "bridge", { stp_state: bridge.stp ? "1" : "0" }, bridge.members);
    });
  }

  #wait(what: string): void {
    const present = this.#physical.map(({ name, permanentMac, driver, pci }) => {
      return `${name} (${[permanentMac, driver, pci].filter(Boolean).join(" ")})`;
    });
    this.unmet.push(`waiting for ${what}; this machine has ${present.join(", ") || "none"}`);
  }

  #lookUp(reference: string): string | undefined {
    const mac = parseMac(reference);
    const named = this.#physical.find((link) => (mac ? link.permanentMac === mac : link.name === reference));
    return (named ?? this.#physical.find(({ otherNames }) => otherNames?.includes(reference)))?.name;
  }

  #find(reference: string): string | undefined {
    const name = this.#lookUp(reference);
    if (!name) this.#wait(`the link ${reference}`);
    return name;
  }

  #claim(name: string, device: Device, settings = BARE, position = this.interfaces.length): boolean {
    const other = this.links.find((link) => link.name === name && link.kind !== device.kind);
    const isTaken = device.kind !== "ethernet" && other && !["bond", "vlan", "bridge", "dummy"].includes(other.kind);
    if (isTaken) this.unmet.push(`the ${device.kind} ${name} cannot be created: another link has that name`);
    else if (this.assigned.has(name))
      this.unmet.push(`the settings use ${name} twice, by name and by hardware address`);
    else this.assigned.set(name, { name, device, settings, position });
    return this.assigned.get(name)?.device === device;
  }

  #choose(entry: Interface, match: LinkMatch, position: number): void {
    const members = this.interfaces.flatMap(({ bond, bridge }) => (bond ?? bridge)?.members ?? []);
    const isLabel = (text: string): boolean => this.interfaces.some(({ name, match }) => match && name === text);
    const spoken = members.flatMap((member) => (isLabel(member) ? [] : (this.#lookUp(member) ?? [])));
    const free = this.#physical.filter(({ name }) => !this.assigned.has(name) && !spoken.includes(name));
    const chosen = free.filter((link) => fits(match, link)).slice(0, entry.addresses.length > 0 ? 1 : undefined);
    if (chosen.length === 0) this.#wait(describeMatch(match));
    for (const { name } of chosen) this.#claim(name, { kind: "ethernet" }, entry, position);
    this.#matched.set(
      entry.name,
      chosen.map(({ name }) => name),
    );
  }

  /** The links that a VLAN, a bond or a bridge refers to. One that the settings do not list is claimed for it. */
  #underlying(reference: string): Assignment[] {
    const isOwn = this.interfaces.some((entry) => entry.name === reference && isVirtual(entry));
    const names = this.#matched.get(reference) ?? [isOwn ? reference : (this.#find(reference) ?? [])].flat();
    for (const name of names) if (!isOwn && !this.assigned.has(name)) this.#claim(name, { kind: "ethernet" });
    return names.flatMap((name) => this.assigned.get(name) ?? []);
  }

  #group(
    entry: Interface,
    position: number,
    kind: "bond" | "bridge",
    options: Record<string, string>,
    references: string[],
  ): void {
    const members = references.flatMap((reference) => this.#underlying(reference));
    // It takes a member's hardware address, so it is not made before it has one.
    if ((references.length > 0 && members.length === 0) || !this.#claim(entry.name, { kind, options }, entry, position))
      return;
    for (const [rank, member] of members.entries()) {
      const { dhcp, dhcp6, addresses } = member.settings;
      if (member.master || dhcp || dhcp6 || addresses.length > 0)
        this.unmet.push(`the settings use ${member.name} twice, by name and by hardware address`);
      else Object.assign(member, { master: { name: entry.name, kind }, rank });
    }
  }
}

/** Adds to `unmet` what cannot be had with the links that are there. */
export function assign(
  interfaces: readonly Interface[],
  links: readonly ObservedLink[],
  unmet: string[],
): Assignment[] {
  const assigner = new Assigner(interfaces, links, unmet);
  assigner.run();
  return [...assigner.assigned.values()].sort((a, b) => a.position - b.position);
}
