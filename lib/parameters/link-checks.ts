// Checks which link an interface means, and what a virtual one is built on.
import { type Bond, BondMode, type Interface, type LinkMatch } from "../../proto/generated/index.ts";
import { parseMac } from "../network/ip-address.ts";
import { excerpt } from "../text/text.ts";
import type { Fault } from "./faults.ts";
import { fault, listFaults } from "./list-checks.ts";

const MAC_EXAMPLE = "52:54:00:12:34:56";
const MAX_MEMBERS = 16;
const MAX_DELAY_MS = 60_000;
const HASH_POLICIES = ["layer2", "layer2+3", "layer3+4", "encap2+3", "encap3+4"];
const PATTERNS = {
  driver: [/^[\w*?-]{1,64}$/, "ixgbe"],
  mac: [/^[\da-f:*?-]{1,17}$/i, "3c:ec:ef:*"],
  pci: [/^[\da-f:.*?]{1,16}$/i, "0000:01:00.*"],
  name: [/^[\w.*?-]{1,32}$/, "enp1s*"],
} as const;

export const quoted = (text: string): string => `"${excerpt(text, 60)}"`;

/** A link's name or hardware address, in the form that two mentions of one link share. */
export function linkKey(nameOrMac: string): string {
  return parseMac(nameOrMac) ?? nameOrMac;
}

export const isVirtual = ({ vlan, bond, bridge, dummy }: Interface): boolean =>
  Boolean(vlan || bond || bridge || dummy);

export function describeMatch(match: LinkMatch): string {
  const terms = (Object.keys(PATTERNS) as (keyof typeof PATTERNS)[]).filter((key) => match[key]);
  return terms.length > 0
    ? `a link with ${terms.map((key) => `${key} ${match[key]}`).join(" and ")}`
    : "any physical link";
}

/** This is stricter than the kernel, so that a name is one plain word on any command line and in any path. */
function nameCause(name: string): string | undefined {
  if (["lo", "all", "default"].includes(name)) return `${quoted(name)} is reserved by the kernel`;
  if (/^[a-z\d][\w.-]{0,14}$/i.test(name) && !parseMac(name)) return undefined;
  if (parseMac(name)) return `${quoted(name)} is a hardware address; give it as "mac"`;
  return `${quoted(name)} is not a link name: use 1 to 15 letters, digits, ".", "-" and "_", such as eth0`;
}

function referenceCause(text: string): string | undefined {
  if (parseMac(text)) return undefined;
  if (text === "") return "missing; give the link's name or hardware address";
  return text.includes(":") ? `${quoted(text)} is not a hardware address such as ${MAC_EXAMPLE}` : nameCause(text);
}

function matchFaults(match: LinkMatch, path: string): Fault[] {
  const keys = Object.keys(PATTERNS) as (keyof typeof PATTERNS)[];
  const isEmpty = !match.physical && !keys.some((key) => match[key]);
  return [
    ...fault(path, isEmpty && `it is empty; give ${keys.join(", ")} or "physical: true"`),
    ...keys.flatMap((key) => {
      const [pattern, example] = PATTERNS[key];
      return fault(
        `${path}.${key}`,
        match[key] && !pattern.test(match[key]) && `${quoted(match[key])} is not a pattern such as ${example}`,
      );
    }),
  ];
}

export function identityFaults(link: Interface, path: string): Fault[] {
  const { name, mac, match } = link;
  if (isVirtual(link)) {
    return [
      ...fault(
        `${path}.name`,
        name ? nameCause(name) : "missing; a VLAN or bond is created under its name, as is a bridge or dummy link",
      ),
      ...fault(`${path}.mac`, mac && "only a physical link is matched by hardware address; remove it"),
      ...fault(`${path}.match`, !!match && "only a physical link is matched; remove it"),
    ];
  }
  if (match) {
    return [
      ...fault(`${path}.name`, name && nameCause(name)),
      ...fault(`${path}.mac`, mac && 'both "match" and "mac" are given; put the address in "match"'),
      ...matchFaults(match, `${path}.match`),
    ];
  }
  if (name && mac) return fault(`${path}.mac`, 'both "name" and "mac" are given; keep one of them');
  if (mac)
    return fault(`${path}.mac`, !parseMac(mac) && `${quoted(mac)} is not a hardware address such as ${MAC_EXAMPLE}`);
  return fault(`${path}.name`, name ? nameCause(name) : 'missing; give the link\'s "name" or "mac", or a "match"');
}

function bondOptionFaults(
  { mode, lacpRate, hashPolicy, minLinks, monitorMs, upDelayMs, downDelayMs }: Bond,
  path: string,
): Fault[] {
  const notLacp = mode !== BondMode.BOND_MODE_LACP && 'it is only for "mode: lacp"';
  const notAmong = (value: string, words: readonly string[]) =>
    !words.includes(value) && `${quoted(value)} is not one of ${words.join(", ")}`;
  const times = { monitor_ms: monitorMs, up_delay_ms: upDelayMs, down_delay_ms: downDelayMs };
  const step = monitorMs || 100;
  return [
    ...fault(`${path}.lacp_rate`, lacpRate && (notAmong(lacpRate, ["slow", "fast"]) || notLacp)),
    ...fault(`${path}.hash_policy`, hashPolicy && notAmong(hashPolicy, HASH_POLICIES)),
    ...fault(
      `${path}.min_links`,
      minLinks > 0 && (notLacp || (minLinks > MAX_MEMBERS && `a bond has at most ${MAX_MEMBERS} members`)),
    ),
    ...Object.entries(times).flatMap(([field, ms]) =>
      fault(
        `${path}.${field}`,
        ms > MAX_DELAY_MS
          ? `${ms} is over the limit of ${MAX_DELAY_MS}`
          : ms % step > 0 && `${ms} is not a multiple of monitor_ms, ${step}`,
      ),
    ),
  ];
}

const hasAddresses = ({ dhcp, dhcp6, addresses, routes }: Interface): boolean =>
  dhcp || dhcp6 || addresses.length + routes.length > 0;

/** Finds what is wrong with the links that a VLAN, a bond or a bridge is built on. */
export function stackFaults({ vlan, bond, bridge, mtu }: Interface, all: readonly Interface[], path: string): Fault[] {
  const listed = (text: string): Interface | undefined =>
    all.find(({ name, mac }) => text && linkKey(mac || name) === linkKey(text));
  if (bond) {
    if (bond.members.length === 0) return fault(`${path}.bond.members`, "missing; a bond needs at least one link");
    const members = listFaults(`${path}.bond.members`, bond.members, MAX_MEMBERS, (member, at) => {
      const own = listed(member);
      const isConfigured = own && (!own.match || hasAddresses(own) || own.mtu > 0);
      return fault(
        at,
        referenceCause(member) ?? (isConfigured && `${member} is also an interface; a bond's member takes no settings`),
      );
    });
    return [...members, ...bondOptionFaults(bond, `${path}.bond`)];
  }
  if (bridge) {
    return listFaults(`${path}.bridge.members`, bridge.members, MAX_MEMBERS, (member, at) => {
      const own = listed(member);
      const cause = own?.bridge
        ? `${member} is itself a bridge`
        : own && hasAddresses(own) && `${member} has addresses or routes; give them to the bridge`;
      return fault(at, referenceCause(member) ?? cause);
    });
  }
  if (!vlan) return [];
  const parent = listed(vlan.link);
  const owner = all.find((other) =>
    other.bond?.members.slice(0, MAX_MEMBERS).some((m) => linkKey(m) === linkKey(vlan.link)),
  );
  const parentCause =
    (parent?.vlan && `${vlan.link} is itself a VLAN`) ||
    (parent?.bridge && `${vlan.link} is a bridge; put the VLAN on its member, and bridge that`) ||
    (owner && `${vlan.link} is a member of a bond; put the VLAN on ${quoted(owner.name)}`);
  const roomy = mtu <= (parent?.mtu || 1500);
  return [
    ...fault(`${path}.vlan.id`, (vlan.id < 1 || vlan.id > 4094) && `${vlan.id} is outside the range 1 to 4094`),
    ...fault(`${path}.vlan.link`, referenceCause(vlan.link) ?? parentCause),
    ...fault(
      `${path}.mtu`,
      !roomy && `${mtu} is more than ${quoted(vlan.link)} carries; give that link such an mtu too`,
    ),
  ];
}
