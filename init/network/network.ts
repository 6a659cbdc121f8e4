// Keeps the node's network as its settings say. `observed.ts` reads the kernel's state, `plan.ts` decides how each link
// should be, `commands.ts` turns the difference into `ip` commands, and `links.ts` repeats these steps after each
// event. `dhcp.ts` and `time.ts` run dhcpcd and chronyd, and `trial.ts` tries new settings.

import { mkdir } from "node:fs/promises";
import { isDeepStrictEqual } from "node:util";
import { writeAtomically } from "../../lib/files/files.ts";
import type { Network, Time } from "../../proto/generated/index.ts";
import type { Scope } from "../runtime/scope.ts";
import { derive, Value, type Watchable, watch } from "../runtime/value.ts";
import { closeStaleConnections } from "./connections.ts";
import { NetworkGuards } from "./guards.ts";
import { type Lease, type Leases, leaseKey } from "./lease.ts";
import { type Applied, runLinks } from "./links.ts";
import { hostsFile, RUN_DIRECTORY, resolvConf } from "./name-files.ts";
import { EMPTY_PLAN } from "./plan.ts";
import { type NetworkStatus, NO_NETWORK } from "./status.ts";
import { runTime, type TimeSources, timeSources } from "./time.ts";

export type { NetworkStatus };

/** `network` and `time` must have passed `networkFaults` and `timeFaults`, as parsed parameters have. */
export interface NetworkSettings {
  readonly network: Network | null;
  readonly time: Time | null;
  /** The hostname that is sent to DHCP servers. */
  readonly hostname: string;
}

export interface NetworkOptions {
  /** In a sandbox, the links are veths and the clock is the host's. */
  readonly sandbox: boolean;
}

/** What the cluster's settings add to the node's own. */
export interface NetworkOverrides {
  readonly hosts: readonly (readonly [name: string, address: string])[];
  /** Empty leaves the choice as it is. */
  readonly timeServers: readonly string[];
}

export interface NetworkHandle {
  readonly status: Watchable<NetworkStatus>;
  readonly applied: Watchable<Applied | undefined>;
  readonly guards: NetworkGuards;
  /** Uses these settings in place of the ones that the node booted with. */
  replace(network: Network): void;
  override(overrides: NetworkOverrides): void;
  /** Replaces the names in /etc/hosts, other than localhost. Resolves once they are in the file. */
  setHosts(entries: ReadonlyMap<string, string>): Promise<void>;
}

async function publish(name: string, content: string): Promise<void> {
  await mkdir(RUN_DIRECTORY, { recursive: true });
  await writeAtomically(`${RUN_DIRECTORY}/${name}`, content, 0o644);
}

/** Starts `network` under the scope: links and addresses, name resolution and time, all following the settings. */
export function runNetwork(
  scope: Scope,
  settings: Watchable<NetworkSettings>,
  { sandbox }: NetworkOptions,
): NetworkHandle {
  const status = new Value<NetworkStatus>(NO_NETWORK, isDeepStrictEqual);
  const leases = new Value<Leases>(new Map(), isDeepStrictEqual);
  const plan = new Value(EMPTY_PLAN, isDeepStrictEqual);
  const applied = new Value<Applied | undefined>(undefined);
  const replacement = new Value<Network | undefined>(undefined);
  const overrides = new Value<NetworkOverrides>({ hosts: [], timeServers: [] }, isDeepStrictEqual);
  const inForce = (): Network | null => replacement.get() ?? settings.get().network;
  const follow = <T>(compute: () => T): Watchable<T> =>
    derive(scope.signal, [settings, replacement, overrides, leases, plan, status], compute, isDeepStrictEqual);
  const bestLeases = (): Lease[] =>
    ([4, 6] as const).flatMap((family) =>
      plan.get().links.flatMap(({ name }) => leases.get().get(leaseKey(name, family)) ?? []),
    );
  const network = follow(inForce);
  const hostname = follow(() => settings.get().hostname);
  const resolver = follow(() => resolvConf(inForce()?.dns, bestLeases()));
  // Chrony starts only once there is an address, or its quick first round would be wasted. It then keeps running.
  let online = false;
  const sources = follow((): TimeSources | undefined => {
    online ||= status.get().externalAddress !== "";
    const servers = [...overrides.get().timeServers];
    return online
      ? timeSources(servers.length > 0 ? { servers } : settings.get().time, bestLeases(), sandbox)
      : undefined;
  });

  let hosts: ReadonlyMap<string, string> = new Map();
  let writing = Promise.resolve();
  const writeHosts = (): Promise<void> => {
    writing = writing.catch(() => {}).then(() => publish("hosts", hostsFile([...hosts, ...overrides.get().hosts])));
    return writing;
  };

  scope.run("network", async (parent) => {
    await writeHosts();
    parent.run("links", (links) => runLinks(links, { network, hostname, sandbox, plan, leases, status, applied }));
    parent.run("connections", (own) => closeStaleConnections(own, status));
    parent.run("resolver", async (own) => {
      for await (const content of watch(own.signal, resolver)) {
        await publish("resolv.conf", content);
        own.healthy();
      }
    });
    parent.run("hosts", async (own) => {
      for await (const _ of watch(own.signal, overrides)) {
        await writeHosts();
        own.healthy();
      }
    });
    parent.run("time", (time) => runTime(time, sources, sandbox));
    parent.done();
  });
  return {
    status,
    applied,
    guards: new NetworkGuards(),
    replace: (next) => replacement.set(next),
    override: (next) => overrides.set(next),
    setHosts(entries) {
      hosts = entries;
      return writeHosts();
    },
  };
}
