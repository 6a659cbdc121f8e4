// Compiles the firewall to nftables. It is a pure function.
import type { Port } from "cairn-os/plugin";
import { familyOf } from "cairn-os/plugin/network";
import { PEER_PORT } from "../consensus/api.ts";
import type { FirewallSettings } from "./settings.ts";

const TABLE = "inet cairn-firewall";
export const REMOVAL = `add table ${TABLE}\ndelete table ${TABLE}\n`;

export interface Situation extends FirewallSettings {
  readonly hasPods: boolean;
  readonly ports: readonly Port[];
  /** The links that lead away from the machine. What comes in by any other is from a pod, or from the node itself. */
  readonly links: readonly string[];
  readonly controlPlane: readonly string[];
}

const set = (items: readonly (string | number)[]): string => `{ ${[...new Set(items)].join(", ")} }`;
const portsOf = ({ protocol, port, lastPort }: Port): string =>
  `${protocol} dport ${port}${lastPort ? `-${lastPort}` : ""}`;

/** A match for each family that the prefixes have. */
function among(side: "saddr" | "daddr", prefixes: readonly string[]): string[] {
  return ([4, 6] as const).flatMap((family) => {
    const own = prefixes.filter((prefix) => familyOf(prefix) === family);
    return own.length > 0 ? `${family === 4 ? "ip" : "ip6"} ${side} ${set(own)}` : [];
  });
}

/** Only answers pass unjudged, so a connection that a new rule forbids ends at once, and a trial sees that. */
function fromOutside({ default: otherwise, rules, ports, controlPlane }: Situation): string[] {
  const named = rules.map(({ protocol, ports, from }) => ({ match: `${protocol} dport ${set(ports)}`, from }));
  const accept = (match: string, from: readonly string[]): string[] =>
    among("saddr", from).map((source) => `${match} ${source} accept`);
  const open = ports.filter(({ from = "anyone" }) => from === "anyone");
  // The kernel takes a connection that is older than its tracking to be begun by whichever side speaks first. So a
  // packet for a port that the node serves is judged, even if it counts as an answer. No program serves port 0.
  const served = set([
    0,
    ...ports.flatMap(({ protocol, port, lastPort }) => (protocol === "tcp" && !lastPort ? port : [])),
  ]);
  return [
    `ct direction reply tcp dport != ${served} accept`,
    "ct direction reply meta l4proto != tcp accept",
    "ct state related accept",
    "meta l4proto { icmp, icmpv6 } accept",
    "udp sport 67 udp dport 68 accept",
    "udp sport 547 udp dport 546 accept",
    ...ports.flatMap((port) => accept(portsOf(port), controlPlane)),
    ...named.flatMap(({ match, from }) => accept(match, from)),
    ...named.map(({ match }) => `${match} drop`),
    ...(otherwise === "deny" ? [...open.map((port) => `${portsOf(port)} accept`), "drop"] : []),
  ];
}

export function compileRuleset(situation: Situation): string {
  const { hasPods, links, closed_to_pods: closed, rules } = situation;
  // No link has a name with a colon, and a set cannot be empty.
  const outside = set([":", ...links].map((name) => `"${name}"`));
  const toPeers = `tcp dport ${PEER_PORT} reject with tcp reset`;
  const filters = situation.default === "deny" || rules.length > 0;
  const chains = {
    "from-outside": filters ? fromOutside(situation) : [],
    input: [
      "type filter hook input priority filter;",
      "iif lo accept",
      `iifname ${outside} goto from-outside`,
      toPeers,
    ],
    // This comes after a Service's translation. A pod's packet that leaves the machine would have the node's address.
    forward: [
      "type filter hook forward priority filter;",
      ...(hasPods
        ? [
            `iifname ${outside} accept`,
            "ct direction reply accept",
            `oifname ${outside} ${toPeers}`,
            ...among("daddr", closed).map((match) => `${match} reject`),
          ]
        : []),
    ],
  };
  const body = Object.entries(chains).map(([name, lines]) => `chain ${name} {\n${lines.join("\n")}\n}`);
  return `${REMOVAL}table ${TABLE} {\n${body.join("\n")}\n}\n`;
}
