// What tells physical links apart, beyond the kernel's names and their hardware addresses.
import { readlink, realpath } from "node:fs/promises";
import { basename } from "node:path";
import type { Network } from "../../proto/generated/index.ts";
import { execute } from "../runtime/processes.ts";
import type { Scope } from "../runtime/scope.ts";
import type { Observed } from "./observed.ts";

export interface LinkFacts {
  readonly driver: string;
  readonly pci: string;
  /** The names that systemd would give the link, which configurations that were written for other systems use. */
  readonly otherNames: string[];
}

export async function readLinkFacts(scope: Scope, name: string): Promise<LinkFacts> {
  const path = `/sys/class/net/${name}`;
  const device = await realpath(`${path}/device`).catch(() => "");
  if (!device) return { driver: "", pci: "", otherNames: [] };
  const { stdout } = await execute(scope, "udevadm", ["test-builtin", "net_id", path], { accept: [0, 1] });
  return {
    driver: basename(await readlink(`${device}/driver`).catch(() => "")),
    pci: device.match(/[\da-f]{4,}:[\da-f]{2}:[\da-f]{2}\.\d/g)?.at(-1) ?? "",
    otherNames: [...stdout.matchAll(/^ *ID_NET_NAME_[A-Z]+=(\S+)/gm)].flatMap(([, other]) => other ?? []),
  };
}

function needsFacts({ interfaces }: Network): boolean {
  const names = interfaces.flatMap(({ name, vlan, bond, bridge }) => [
    name,
    vlan?.link,
    bond?.members,
    bridge?.members,
  ]);
  return interfaces.some(({ match }) => match) || names.flat().some((name) => name?.startsWith("en"));
}

/** Reads the facts of each link once, and only if the settings choose by them, because it costs a program's start. */
export class KnownLinks {
  readonly #byIndex = new Map<number, LinkFacts>();

  async addTo(scope: Scope, observed: Observed, network: Network | null): Promise<Observed> {
    if (!network || !needsFacts(network)) return observed;
    for (const { index, name, kind } of observed.links)
      if (kind === "ethernet" && !this.#byIndex.has(index)) this.#byIndex.set(index, await readLinkFacts(scope, name));
    return { ...observed, links: observed.links.map((link) => ({ ...link, ...this.#byIndex.get(link.index) })) };
  }
}
