import { mkdir, writeFile } from "node:fs/promises";
import { isDeepStrictEqual } from "node:util";
import { isDnsName } from "../../lib/network/endpoint.ts";
import type { LogLine } from "../runtime/log-tree.ts";
import { runProcess } from "../runtime/processes.ts";
import type { Child, Scope } from "../runtime/scope.ts";
import { Value } from "../runtime/value.ts";
import { LeaseSearch, type Overdue } from "./dhcp-search.ts";
import { type Leases, lease6After, leaseAfter, leaseKey } from "./lease.ts";
import { RUN_DIRECTORY } from "./name-files.ts";
import type { Observed } from "./observed.ts";
import type { Plan } from "./plan.ts";

/** /var/lib/dhcpcd links to this directory, because a node needs its address before it can open its data partition. */
export const LEASE_DIRECTORY = `${RUN_DIRECTORY}/dhcpcd`;

/** A change of any of these needs a new client. */
export interface DhcpClient {
  readonly link: string;
  readonly family: 4 | 6;
  readonly index: number;
  readonly mac: string;
  readonly metric: number;
  readonly wantsMtu: boolean;
  readonly hostname: string;
}

export function clientsFor(plan: Plan, { links }: Observed, hostname: string): DhcpClient[] {
  return plan.links.flatMap(({ name, dhcpMetric, dhcp6Metric, fixedMtu }) => {
    const link = links.find((each) => each.name === name);
    if (!link?.enabled) return [];
    const common = { link: name, index: link.index, mac: link.mac, wantsMtu: !fixedMtu, hostname };
    return [
      ...(dhcpMetric ? [{ ...common, family: 4, metric: dhcpMetric } as const] : []),
      ...(dhcp6Metric ? [{ ...common, family: 6, metric: dhcp6Metric } as const] : []),
    ];
  });
}

const ipv4Options = (wantsMtu: boolean): string[] => [
  "ipv4only",
  "noipv4ll",
  // No seconds of ARP probes after the answer.
  "noarp",
  "require dhcp_server_identifier",
  "option domain_name_servers, domain_name, domain_search, ntp_servers, classless_static_routes, rapid_commit",
  `${wantsMtu ? "option" : "nooption"} interface_mtu`,
];

/** The addresses follow from the hardware address, so that they are the same at each boot although nothing is stored. */
const IPV6_OPTIONS = [
  "ipv6only",
  "ipv6rs",
  "slaac hwaddr",
  "duid ll",
  "ia_na",
  "option dhcp6_name_servers, dhcp6_domain_search",
];

function dhcpcdConfiguration({ family, metric, wantsMtu, hostname }: DhcpClient): string {
  return [
    ...(family === 4 ? ipv4Options(wantsMtu) : IPV6_OPTIONS),
    // No random delay before the first request.
    "nodelay",
    "nodev",
    "timeout 0",
    // The address outlives the client until its lease ends, so a restart or a shutdown cuts no connection.
    "persistent",
    `metric ${metric}`,
    ...(isDnsName(hostname) ? [`hostname ${hostname}`] : []),
    // The hook gets each event as environment variables. There is no shell, so it is a program that prints them.
    "script /usr/bin/printenv",
    "",
  ].join("\n");
}

async function runClient(
  scope: Scope,
  client: DhcpClient,
  leases: Value<Leases>,
  overdue: Value<Overdue>,
): Promise<never> {
  const key = leaseKey(client.link, client.family);
  const path = `${RUN_DIRECTORY}/dhcpcd-${key}.conf`;
  await mkdir(LEASE_DIRECTORY, { recursive: true });
  await writeFile(path, dhcpcdConfiguration(client));

  const search = new LeaseSearch((outcome) => overdue.update((all) => withEntry(all, key, outcome)));
  scope.defer(() => search.end());
  let event = new Map<string, string>();
  const publish = (): void => {
    if (scope.signal.aborted) return;
    leases.update((all) => withEntry(all, key, (client.family === 4 ? leaseAfter : lease6After)(event, all.get(key))));
  };
  const parse = (line: string, stream: "stdout" | "stderr"): LogLine | undefined => {
    if (stream === "stderr") {
      search.add(line);
      return { level: "info", message: line };
    }
    const [, name = "", value = ""] = /^(\w+)=(.*)$/.exec(line) ?? [];
    if (name === "reason") {
      scope.healthy();
      event = new Map();
      // An event has no end mark, but the hook prints it in one write, so its lines arrive in one turn.
      queueMicrotask(publish);
    }
    event.set(name, value);
    return undefined;
  };
  return runProcess(scope, {
    command: "dhcpcd",
    args: ["--nobackground", `-${client.family}`, "--config", path, client.link],
    parse,
  });
}

function withEntry<T>(all: ReadonlyMap<string, T>, link: string, value: T | undefined): ReadonlyMap<string, T> {
  const changed = new Map(all);
  if (value) changed.set(link, value);
  else changed.delete(link);
  return changed;
}

/** One supervised dhcpcd for each link that asks for a lease. */
export class DhcpClients {
  readonly overdue = new Value<Overdue>(new Map(), isDeepStrictEqual);
  readonly #scope: Scope;
  readonly #leases: Value<Leases>;
  readonly #running = new Map<string, { readonly lease: string; readonly child: Child }>();

  constructor(scope: Scope, leases: Value<Leases>) {
    this.#scope = scope;
    this.#leases = leases;
  }

  /** Resolves once the clients that are not wanted are gone, and so can no longer put an address back. */
  async keep(clients: readonly DhcpClient[]): Promise<void> {
    const wanted = new Map(clients.map((client) => [JSON.stringify(client), client]));
    for (const [key, { lease, child }] of this.#running) {
      if (wanted.has(key)) continue;
      void child.stop();
      await child.gone;
      this.#running.delete(key);
      // A client that is only replaced leaves its lease to its successor.
      if (!clients.some((next) => leaseKey(next.link, next.family) === lease))
        this.#leases.update((all) => withEntry(all, lease, undefined));
    }
    for (const [key, client] of wanted) {
      if (this.#running.has(key)) continue;
      const plain = client.link.toLowerCase().replace(/[^a-z\d]/g, "-");
      const name = `${client.family === 4 ? "dhcp" : "dhcp6"}-${plain}${plain === client.link ? "" : `-${client.index}`}`;
      const child = this.#scope.run(name, (scope) => runClient(scope, client, this.#leases, this.overdue));
      this.#running.set(key, { lease: leaseKey(client.link, client.family), child });
    }
  }
}
