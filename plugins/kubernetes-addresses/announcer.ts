// Has the kernel answer ARP and neighbour discovery for addresses, as a proxy. They are not the node's own, so none of its programs or host
// ports can be reached at them. Each answer has a deadline in the kernel, which holds even if init is frozen.
import { writeFile } from "node:fs/promises";
import { execute, type Scope } from "cairn-os/plugin";
import { contains, familyOf, parseAddress, parsePrefix } from "cairn-os/plugin/network";
import { messageOf } from "cairn-os/plugin/text";

export interface AnnouncerOptions {
  /** Of its nftables tables. */
  readonly name: string;
  /** Marks its routes. No routing daemon uses the number. */
  readonly routeProtocol: number;
  /** Connections to these TCP ports go to the node's own. */
  readonly localPorts: readonly number[];
  /**
   * While the node does not hold this address, it drops what its neighbours still send it for the address. Passing a
   * SYN on would leave a connection tracked without its redirection, which is refused if the address then comes here.
   */
  readonly standsByFor?: string;
}

interface Link {
  readonly ifname: string;
  readonly addr_info: readonly { readonly local?: string; readonly prefixlen?: number }[];
}

async function show<T>(scope: Scope, ...what: string[]): Promise<T[]> {
  return JSON.parse((await execute(scope, "ip", ["-json", ...what])).stdout);
}

const replaceTable = (table: string, body?: string): string =>
  `add table ${table}\ndelete table ${table}\n${body ? `table ${table} {\n${body}\n}\n` : ""}`;

const standbyRules = (ip: string, address: string, link: string): string =>
  `chain standby { type filter hook forward priority 0; iifname "${link}" oifname "${link}" ${ip} daddr ${address} drop; }`;

/** The link in whose network the address is, or else the one with the node's own address. */
function linkFor(address: string, links: readonly Link[], ownAddress: string): string | undefined {
  const parsed = parseAddress(address);
  const isOn = ({ addr_info }: Link): boolean =>
    addr_info.some(({ local, prefixlen }) => {
      const prefix = parsePrefix(`${local}/${prefixlen}`);
      return prefix && parsed && contains(prefix, parsed);
    });
  return (links.find(isOn) ?? links.find(({ addr_info }) => addr_info.some(({ local }) => local === ownAddress)))
    ?.ifname;
}

export class Announcer {
  readonly #scope: Scope;
  readonly #options: AnnouncerOptions;

  constructor(scope: Scope, options: AnnouncerOptions) {
    this.#scope = scope;
    this.#options = options;
  }

  /**
   * Sets until when each address is answered for, in seconds since 1970. Give an address a deadline before it is
   * added, and keep it among these until it is removed.
   */
  async setDeadlines(deadlines: ReadonlyMap<string, number>): Promise<void> {
    const expiries = (family: 4 | 6, answers: string): string | undefined => {
      const own = [...deadlines].filter(([address]) => familyOf(address) === family);
      const rules = own.map(([address, seconds]) => `${answers} ${address} meta time >= ${seconds} drop`);
      return own[0] && `chain expired {\ntype filter hook output priority 0;\n${rules.join("\n")}\n}`;
    };
    const { name } = this.#options;
    await this.#nft(
      replaceTable(`arp ${name}`, expiries(4, "arp saddr ip")) +
        replaceTable(`ip6 ${name}-expiry`, expiries(6, "icmpv6 type nd-neighbor-advert icmpv6 taddr")),
    );
  }

  /** Makes these the addresses that are answered for, and gives the link of each. */
  async setAddresses(addresses: readonly string[], ownAddress: string): Promise<Map<string, string>> {
    const [scope, protocol] = [this.#scope, `${this.#options.routeProtocol}`];
    const [links, routes, proxies] = await Promise.all([
      show<Link>(scope, "address", "show"),
      show<{ dst: string }>(scope, "route", "show", "proto", protocol),
      show<{ dst: string; dev: string; protocol?: string }>(scope, "neighbour", "show", "proxy"),
    ]);
    const wanted = new Map<string, string>();
    for (const address of addresses) {
      const [link, family] = [linkFor(address, links, ownAddress), familyOf(address)];
      if (!link) throw new Error(`the node has no link on which to announce ${address}`);
      wanted.set(address, link);
      // By default the kernel delays a proxy's answer by up to 0.8 s.
      await writeFile(`/proc/sys/net/ipv${family}/neigh/${link}/proxy_delay`, "0");
      // arping binds to the address that it broadcasts, which is not the node's own.
      if (family === 4) await writeFile("/proc/sys/net/ipv4/ip_nonlocal_bind", "1");
      else for (const each of ["all", link]) await writeFile(`/proc/sys/net/ipv6/conf/${each}/proxy_ndp`, "1");
    }
    const ours = new Set(routes.map(({ dst }) => dst));
    const leaving = [...ours].filter((dst) => !wanted.has(dst));
    const source = familyOf(ownAddress) === 4 ? `src ${ownAddress} ` : "";
    const commands = [
      ...proxies
        .filter((proxy) => (ours.has(proxy.dst) || proxy.protocol === protocol) && wanted.get(proxy.dst) !== proxy.dev)
        .map(({ dst, dev }) => `neighbour delete proxy ${dst} dev ${dev}`),
      ...leaving.map((dst) => `route delete ${dst} proto ${protocol}`),
      ...[...wanted].flatMap(([address, link]) => [
        // A proxy answers ARP only for an address that it routes elsewhere.
        ...(familyOf(address) === 4 ? [`route replace ${address} dev lo ${source}proto ${protocol}`] : []),
        `neighbour replace proxy ${address} dev ${link} protocol ${protocol}`,
      ]),
    ];
    const { name, standsByFor = "" } = this.#options;
    const standbyLink = standsByFor && linkFor(standsByFor, links, ownAddress);
    const rules = (all: readonly string[], family: 4 | 6, ip: string): string => {
      const held = all.filter((each) => familyOf(each) === family);
      const standby =
        standbyLink && familyOf(standsByFor) === family ? standbyRules(ip, standsByFor, standbyLink) : undefined;
      return replaceTable(`${ip} ${name}`, this.#portRules(ip, held) ?? standby);
    };
    const setRules = (all: readonly string[]): Promise<void> => this.#nft(rules(all, 4, "ip") + rules(all, 6, "ip6"));
    // An address keeps its rules for as long as its route. With the route alone, clients are told that it is unreachable.
    await setRules([...addresses, ...leaving]);
    if (commands.length > 0) await execute(scope, "ip", ["-batch", "-"], { input: `${commands.join("\n")}\n` });
    if (leaving.length > 0) await setRules(addresses);
    return wanted;
  }

  /** Tells the network that the address is here now. arping lingers for a second, so it is not waited for. */
  broadcast(address: string, link: string): void {
    const scope = this.#scope;
    const sending =
      familyOf(address) === 4
        ? execute(scope, "arping", ["-q", "-U", "-c", "1", "-I", link, "-s", address, address])
        : execute(scope, "ndptool", [
            "--msg-type=na",
            "--unsolicited",
            `--ifname=${link}`,
            `--target=${address}`,
            "send",
          ]);
    sending.catch((error) => {
      if (!scope.signal.aborted) scope.log.warn("cannot broadcast %s: %s", address, messageOf(error));
    });
  }

  async clear(): Promise<void> {
    await this.setAddresses([], "");
    await this.setDeadlines(new Map());
  }

  /** A packet that still has the address after every translation is for a port that nothing serves. */
  #portRules(ip: string, addresses: readonly string[]): string | undefined {
    if (addresses.length === 0) return undefined;
    const { localPorts } = this.#options;
    const match = `${ip} daddr { ${addresses.join(", ")} }`;
    const redirect = `chain local-ports {
      type nat hook prerouting priority dstnat - 5; ${match} tcp dport { ${localPorts.join(", ")} } redirect;
    }`;
    return `chain unserved { type filter hook forward priority 0; ${match} reject; }\n${localPorts.length > 0 ? redirect : ""}`;
  }

  async #nft(input: string): Promise<void> {
    await execute(this.#scope, "nft", ["-f", "-"], { input });
  }
}
