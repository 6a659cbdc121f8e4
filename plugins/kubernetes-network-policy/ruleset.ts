// The nftables table, and the transactions that change it. Packets are judged as the node forwards them, which is after
// a Service's address has become a pod's. Those between a pod and its own node are not forwarded, and always pass.
import { isDeepStrictEqual } from "node:util";
import type { Direction } from "./objects.ts";

export type Family = 4 | 6;

/** There is one table for each family of which pods have addresses. */
export const TABLES = { 4: "ip cairn-policy", 6: "ip6 cairn-policy" } as const;
export const DENIED_COUNTER = "denied";
export const DENY = `counter name ${DENIED_COUNTER} drop`;
export const removal = (table: string): string => `add table ${table}\ndelete table ${table}\n`;

/** The CNI plugin gives each pod's link a name that begins like this. */
const POD_LINKS = '"veth*"';
/** Each direction has a hook of its own, so that a packet that one accepts is still judged by the other. */
const HOOKS = {
  egress: { link: "iifname", priority: 10 },
  ingress: { link: "oifname", priority: 11 },
} as const;
const DIRECTIONS = ["egress", "ingress"] as const;

export interface NftSet {
  readonly declaration: string;
  readonly elements: ReadonlySet<string>;
}

export interface Ruleset {
  readonly sets: ReadonlyMap<string, NftSet>;
  readonly chains: ReadonlyMap<string, readonly string[]>;
  /** What becomes of each link's packets. A pod's link that is not here is closed. */
  readonly verdicts: Readonly<Record<Direction, ReadonlyMap<string, string>>>;
}

/** Opens these links, and closes those of pods that come later. */
export function openRuleset(links: readonly string[]): Ruleset {
  const open = new Map(links.map((link) => [link, "accept"]));
  return { sets: new Map(), chains: new Map(), verdicts: { ingress: open, egress: open } };
}

const skeleton = (table: string): string => `${removal(table)}table ${table} {
  counter ${DENIED_COUNTER} {}
  ${DIRECTIONS.map((direction) => {
    const { link, priority } = HOOKS[direction];
    return `map ${direction}-links { type ifname : verdict; }
  chain ${direction} {
    type filter hook forward priority ${priority};
    ct state established,related accept
    ${link} vmap @${direction}-links
    ${link} ${POD_LINKS} ${DENY}
  }`;
  }).join("\n")}
}`;

const onlyIn = (these: Iterable<string>, others: { has(key: string): boolean } | undefined): string[] =>
  [...these].filter((key) => !others?.has(key));

/**
 * One transaction that leads from `before` to `after`, or "" if they are the same. Without `before`, it replaces the
 * table whole.
 */
export function transaction(before: Ruleset | undefined, after: Ruleset, family: Family = 4): string {
  const table = TABLES[family];
  const elements = (verb: string, set: string, items: readonly string[]): string[] =>
    items.length > 0 ? [`${verb} element ${table} ${set} { ${items.join(", ")} }`] : [];
  const old = before ?? openRuleset([]);
  const [goneChains, newChains] = [onlyIn(old.chains.keys(), after.chains), onlyIn(after.chains.keys(), old.chains)];
  const lines = [
    ...(before ? [] : [skeleton(table)]),
    ...[...after.sets].flatMap(([name, set]) => {
      const had = old.sets.get(name)?.elements;
      return [
        ...(had ? [] : [`add set ${table} ${name} { ${set.declaration} }`]),
        ...elements("delete", name, onlyIn(had ?? [], set.elements)),
        ...elements("add", name, onlyIn(set.elements, had)),
      ];
    }),
    ...newChains.map((name) => `add chain ${table} ${name}`),
    ...[...after.chains].flatMap(([name, rules]) => {
      if (isDeepStrictEqual(rules, old.chains.get(name))) return [];
      const flush = old.chains.has(name) ? [`flush chain ${table} ${name}`] : [];
      return [...flush, ...rules.map((rule) => `add rule ${table} ${name} ${rule}`)];
    }),
    ...DIRECTIONS.flatMap((direction) => {
      if (isDeepStrictEqual(after.verdicts[direction], old.verdicts[direction])) return [];
      const entries = [...after.verdicts[direction]].map(([link, verdict]) => `"${link}" : ${verdict}`);
      return [`flush map ${table} ${direction}-links`, ...elements("add", `${direction}-links`, entries)];
    }),
    ...["flush", "delete"].flatMap((verb) => goneChains.map((name) => `${verb} chain ${table} ${name}`)),
    ...onlyIn(old.sets.keys(), after.sets).map((name) => `delete set ${table} ${name}`),
  ];
  return lines.map((line) => `${line}\n`).join("");
}
