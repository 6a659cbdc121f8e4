import type { KernelLink, KernelRoute, Socket } from "../../proto/generated/index.ts";
import { readLinkFacts } from "../network/link-facts.ts";
import { type IpLink, type IpRoute, kindOf, ROUTE_PROTOCOL } from "../network/observed.ts";
import { readAttribute } from "../observability/inventory.ts";
import { execute } from "../runtime/processes.ts";
import type { Scope } from "../runtime/scope.ts";

type Counters = Record<"bytes" | "errors" | "dropped", number>;
type Hop = Pick<IpRoute, "gateway" | "dev"> & { via?: { host: string } };

async function show<T>(scope: Scope, ...what: string[]): Promise<T[]> {
  return JSON.parse((await execute(scope, "ip", ["-json", "-details", ...what])).stdout);
}

export async function listLinks(scope: Scope, sandbox: boolean): Promise<KernelLink[]> {
  const links = await show<IpLink & { stats64: Record<"rx" | "tx", Counters> }>(
    scope,
    "-statistics",
    "address",
    "show",
  );
  return Promise.all(
    links.map(async (link) => {
      const {
        ifname: name,
        flags,
        mtu,
        address: mac = "",
        master = "",
        addr_info = [],
        stats64: { rx, tx },
      } = link;
      const kind = kindOf(link, sandbox);
      const isPhysical = kind === "ethernet";
      return {
        ...{ name, kind, mac, mtu, master },
        ...(isPhysical ? await readLinkFacts(scope, name) : { driver: "", pci: "", otherNames: [] }),
        state: flags.includes("LOWER_UP") ? "up" : flags.includes("UP") ? "no carrier" : "down",
        addresses: addr_info.map(({ local, prefixlen }) => `${local}/${prefixlen}`),
        speedMbps: isPhysical ? Math.max(0, Number(await readAttribute(`/sys/class/net/${name}/speed`))) : 0,
        receivedBytes: rx.bytes,
        sentBytes: tx.bytes,
        errors: rx.errors + rx.dropped + tx.errors + tx.dropped,
      };
    }),
  );
}

export async function listRoutes(scope: Scope): Promise<KernelRoute[]> {
  const routes = await show<IpRoute & Hop & { prefsrc?: string; nexthops?: Hop[] }>(
    scope,
    "route",
    "show",
    "table",
    "all",
  );
  return routes
    .filter(({ table }) => table !== "local")
    .flatMap((route) => {
      const { dst, pref, type, table, metric = 0, protocol = "", prefsrc: source = "", nexthops = [route] } = route;
      const [everywhere, bits] = pref ? ["::/0", 128] : ["0.0.0.0/0", 32];
      const to = dst === "default" ? everywhere : dst.includes("/") ? dst : `${dst}/${bits}`;
      const maker = protocol === ROUTE_PROTOCOL ? "parameters" : protocol;
      return nexthops.map(({ gateway, via, dev: link = "" }) => ({
        to,
        via: gateway ?? via?.host ?? "",
        link,
        metric,
        type,
        table,
        protocol: maker,
        source,
      }));
    });
}

export async function listSockets(scope: Scope): Promise<Socket[]> {
  const { stdout } = await execute(scope, "ss", [
    "--no-header",
    "--oneline",
    "--tcp",
    "--udp",
    "--all",
    "--numeric",
    "--processes",
  ]);
  return stdout.split("\n").flatMap((line) => {
    const [protocol, state = "", , , local = "", remote = ""] = line.trim().split(/ +/);
    const [, process = "", pid = 0] = /users:\(\("(.{0,16}?)",pid=(\d+)/.exec(line) ?? [];
    return protocol ? { protocol, state, local, remote, pid: Number(pid), process } : [];
  });
}
