// Compiles the policies that select a node's pods. It is a pure function. Nothing that users type reaches the rules as
// text: sets and chains are named by hashes, and addresses and ports are numbers.
import { createHash } from "node:crypto";
import { contains, familyOf, formatAddress, type IpPrefix, parseAddress, parsePrefix } from "cairn-os/plugin/network";
import {
  type Direction,
  type Namespace,
  type Peer,
  type Pod,
  type Policy,
  type PolicyPort,
  type Rule,
  selects,
} from "./objects.ts";
import type { PodLink } from "./pod-links.ts";
import { rangesOf } from "./ranges.ts";
import { DENY, type Family, type NftSet, openRuleset, type Ruleset } from "./ruleset.ts";

export interface Cluster {
  readonly policies: readonly Policy[];
  readonly pods: readonly Pod[];
  readonly namespaces: readonly Namespace[];
}

export interface Worker {
  /** Its part of the pod range. The rules are for this prefix's family. */
  readonly prefix: string;
  readonly links: readonly PodLink[];
}

const PEER_FIELD = { ingress: "saddr", egress: "daddr" } as const;
const PROTOCOL_NUMBERS = { TCP: 6, UDP: 17, SCTP: 132 } as const;

const nameFor = (kind: string, identity: unknown): string =>
  `${kind}-${createHash("sha256").update(JSON.stringify(identity)).digest("hex").slice(0, 24)}`;

function byNamespace<T extends { readonly namespace: string }>(objects: readonly T[]): Map<string, T[]> {
  const groups = new Map<string, T[]>();
  for (const object of objects) groups.get(object.namespace)?.push(object) ?? groups.set(object.namespace, [object]);
  return groups;
}

/** The pods that have an address. For the node's own prefix the links decide, since the API may be behind. */
function addressedPods(pods: readonly Pod[], { prefix, links }: Worker): Pod[] {
  const own = parsePrefix(prefix) as IpPrefix;
  // Most addresses differ from the prefix in their first characters, which is far quicker to see.
  const start = own.family === 4 ? prefix.slice(0, prefix.lastIndexOf(".") + 1) : prefix.replace(/:.*/, ":");
  const isOwn = (text: string): boolean => text.startsWith(start) && contains(own, parseAddress(text) ?? own);
  const addresses = new Map(links.map(({ podUid, address }) => [podUid, address]));
  return pods.flatMap((pod) => {
    const address = addresses.get(pod.uid);
    if (address) return { ...pod, address };
    return pod.address && !isOwn(pod.address) ? pod : [];
  });
}

class Compiler {
  readonly sets = new Map<string, NftSet>();
  readonly chains = new Map<string, readonly string[]>();
  readonly #family: Family;
  /** nft's word for the family's header. */
  readonly #ip: string;
  readonly #namespaces: readonly Namespace[];
  readonly #pods: ReadonlyMap<string, readonly Pod[]>;
  readonly #policies: ReadonlyMap<string, readonly Policy[]>;

  constructor({ policies, pods, namespaces }: Cluster, worker: Worker) {
    this.#family = familyOf(worker.prefix);
    this.#ip = this.#family === 4 ? "ip" : "ip6";
    this.#namespaces = namespaces;
    this.#pods = byNamespace(addressedPods(pods, worker));
    this.#policies = byNamespace(policies);
  }

  /** The rules for the packets of one pod in one direction. */
  rulesFor(pod: Pod, { address }: PodLink, direction: Direction): string[] {
    // A pod that could send from another's address would pass that one's peers.
    const genuine = direction === "egress" ? [`${this.#ip} saddr != ${address} ${DENY}`] : [];
    const policies = (this.#policies.get(pod.namespace) ?? []).filter(
      (policy) => policy[direction] && selects(policy.selector, pod.labels),
    );
    if (policies.length === 0) return [...genuine, "accept"];
    // A pod may always reach itself, as it does through a Service.
    const itself = `${this.#ip} ${PEER_FIELD[direction]} ${address} accept`;
    return [...genuine, itself, ...policies.map((policy) => `jump ${this.#chainOf(policy, direction)}`), DENY];
  }

  #chainOf(policy: Policy, direction: Direction): string {
    const name = nameFor(direction, [policy.namespace, policy.name]);
    if (!this.chains.has(name)) {
      const rules = (policy[direction] ?? []).flatMap((rule) => this.#rule(rule, policy.namespace, direction));
      this.chains.set(name, rules);
    }
    return name;
  }

  #rule({ peers, ports }: Rule, namespace: string, direction: Direction): string[] {
    const who =
      peers.length > 0
        ? peers.map((peer) => `${this.#ip} ${PEER_FIELD[direction]} @${this.#peerSet(peer, namespace)}`)
        : [""];
    const where = ports.length > 0 ? ports.map((port) => this.#portMatch(port)) : [""];
    return who.flatMap((peer) => where.map((port) => [peer, port, "accept"].filter(Boolean).join(" ")));
  }

  #peerSet({ ipBlock, podSelector = {}, namespaceSelector }: Peer, namespace: string): string {
    if (ipBlock) {
      const text = (value: bigint): string => formatAddress(value, this.#family);
      return this.#set("block", ipBlock, `type ipv${this.#family}_addr; flags interval;`, () =>
        rangesOf(ipBlock, this.#family).map(([first, last]) =>
          first === last ? text(first) : `${text(first)}-${text(last)}`,
        ),
      );
    }
    return this.#set("pods", [namespaceSelector ?? namespace, podSelector], `type ipv${this.#family}_addr;`, () => {
      const names = namespaceSelector
        ? this.#namespaces.filter(({ labels }) => selects(namespaceSelector, labels)).map(({ name }) => name)
        : [namespace];
      const addresses: string[] = [];
      for (const name of names) {
        for (const pod of this.#pods.get(name) ?? [])
          if (selects(podSelector, pod.labels)) addresses.push(`${pod.address}`);
      }
      return addresses;
    });
  }

  #portMatch({ protocol, port, endPort }: PolicyPort): string {
    const match = `meta l4proto ${PROTOCOL_NUMBERS[protocol]}`;
    if (port === undefined) return match;
    if (typeof port === "number") return `${match} th dport ${port}${endPort && endPort > port ? `-${endPort}` : ""}`;
    const set = this.#set("ports", [protocol, port], `type ipv${this.#family}_addr . inet_service;`, () =>
      [...this.#pods.values()]
        .flat()
        .flatMap(({ address, namedPorts }) =>
          namedPorts.flatMap((each) =>
            each.name === port && each.protocol === protocol ? `${address} . ${each.port}` : [],
          ),
        ),
    );
    return `${match} ${this.#ip} daddr . th dport @${set}`;
  }

  /** Rules that ask for the same thing share one set. */
  #set(kind: string, identity: unknown, declaration: string, elements: () => string[]): string {
    const name = nameFor(kind, identity);
    if (!this.sets.has(name)) this.sets.set(name, { declaration, elements: new Set(elements()) });
    return name;
  }
}

/** Puts the IPv6 addresses in the place of the others. A pod from before IPv6 was added has none, and gets no rules. */
function withIpv6Addresses(cluster: Cluster, { prefix, links }: Worker): [Cluster, Worker] {
  return [
    { ...cluster, pods: cluster.pods.map((pod) => ({ ...pod, address: pod.addressV6 })) },
    { prefix, links: links.flatMap((link) => (link.addressV6 ? { ...link, address: link.addressV6 } : [])) },
  ];
}

/** A link whose pod is not among the cluster's gets no rules, and so stays closed. */
export function compile(whole: Cluster, node: Worker): Ruleset {
  if (whole.policies.length === 0) return openRuleset(node.links.map(({ name }) => name));
  const [cluster, worker] = familyOf(node.prefix) === 4 ? [whole, node] : withIpv6Addresses(whole, node);
  const compiler = new Compiler(cluster, worker);
  const pods = new Map(cluster.pods.map((pod) => [pod.uid, pod]));
  const verdicts = { ingress: new Map<string, string>(), egress: new Map<string, string>() };
  for (const link of worker.links) {
    const pod = pods.get(link.podUid);
    if (!pod) continue;
    for (const direction of ["ingress", "egress"] as const) {
      const chain = `${direction}-${link.name}`;
      compiler.chains.set(chain, compiler.rulesFor(pod, link, direction));
      verdicts[direction].set(link.name, `goto ${chain}`);
    }
  }
  return { sets: compiler.sets, chains: compiler.chains, verdicts };
}
