// Cluster DNS. Each worker answers its own pods, so names resolve for as long as the node is up.
// Unbound serves the names, and feeder.ts, a separate program, gives it the records. The feeder follows the API,
// makes the records with records.ts, and loads them with publisher.ts.
import { Resolver } from "node:dns/promises";
import { once } from "node:events";
import { existsSync, watch } from "node:fs";
import { chmod, mkdir, readFile, writeFile } from "node:fs/promises";
import { availableParallelism } from "node:os";
import { isDeepStrictEqual } from "node:util";
import {
  execute,
  type LogLine,
  type PluginDirectories,
  repeat,
  restartOnChange,
  runDaemon,
  type Scope,
  Value,
} from "cairn-os/plugin";
import type { PrivilegedNode } from "cairn-os/plugin/control-plane";
import { writeAtomically } from "cairn-os/plugin/files";
import { type ApiAccess, runAgent } from "../../kubernetes-client/api.ts";
import { type KubernetesNode, podRangesOf } from "../../kubernetes-node/api.ts";
import settings from "../settings.ts";
import type { FeederSettings } from "./feeder.ts";
import feederProgram from "./feeder.ts?program";
import { type DnsPaths, dnsPaths } from "./paths.ts";
import { portRules } from "./ports.ts";
import {
  controlConfiguration,
  nameServersIn,
  type ServerSettings,
  serverConfiguration,
  VERSION_NAME,
} from "./unbound-files.ts";

const OOM_SCORE = -999;
const RESOLVERS_EVERY_MS = 5000;
const MAX_THREADS = 4;

export interface DnsOptions {
  readonly directories: PluginDirectories;
  readonly node: PrivilegedNode;
  readonly place: KubernetesNode;
  readonly access: ApiAccess;
}

function parseUnboundLine(line: string): LogLine {
  const [, word = "", message = line] = /^\[\d+\] unbound\[[^\]]*\] ([a-z ]+): (.*)$/.exec(line) ?? [];
  return { level: word.endsWith("error") ? "error" : word === "warning" ? "warn" : "info", message };
}

/** Asks as a pod does, on port 53. */
function probe(address: string): Promise<unknown> {
  const resolver = new Resolver({ timeout: 1000, tries: 2 });
  resolver.setServers([address]);
  return resolver.resolveTxt(VERSION_NAME);
}

async function untilZone(signal: AbortSignal, { root, zone }: DnsPaths): Promise<void> {
  if (existsSync(zone)) return;
  await mkdir(root, { recursive: true });
  const watcher = watch(root);
  try {
    while (!existsSync(zone)) await once(watcher, "change", { signal });
  } finally {
    watcher.close();
  }
}

async function runUnbound(scope: Scope, directories: PluginDirectories, wanted: ServerSettings): Promise<never> {
  const paths = dnsPaths(directories);
  await execute(scope, "nft", ["-f", "-"], { input: portRules(wanted.address) });
  // Without the zone, Unbound would tell pods that no Service exists.
  await untilZone(scope.signal, paths);
  await writeAtomically(paths.configuration, serverConfiguration(paths, wanted), 0o644);
  return runDaemon(scope, {
    command: "unbound",
    args: ["-d", "-c", paths.configuration],
    parse: parseUnboundLine,
    oomScore: OOM_SCORE,
    probe: () => probe(wanted.address),
  });
}

async function runFeeder(scope: Scope, { directories, place, access }: DnsOptions): Promise<never> {
  const paths = dnsPaths(directories);
  const given: FeederSettings = { paths, address: place.nameServer, access };
  await mkdir(paths.root, { recursive: true });
  await chmod(paths.root, 0o755);
  await writeFile(paths.controlConfiguration, controlConfiguration(paths));
  return runAgent(scope, { program: feederProgram, path: paths.feeder, settings: given, oomScore: OOM_SCORE });
}

/** Runs cluster DNS, which needs no API server to start: until one answers, it serves the stored names. */
export function runDns(scope: Scope, options: DnsOptions): void {
  const { directories, node, place } = options;
  const forwarders = new Value<string[] | undefined>(undefined, isDeepStrictEqual);
  scope.run("resolvers", (own) => {
    own.healthy();
    return repeat(own.signal, RESOLVERS_EVERY_MS, async () => {
      forwarders.set(nameServersIn(await readFile("/etc/resolv.conf", "utf8")));
    });
  });
  scope.run("dns-records", (own) => runFeeder(own, options));
  // A sandbox may have no user but root.
  const user = node.sandbox ? "" : "nobody";
  const fixed = { address: place.nameServer, threads: Math.min(availableParallelism(), MAX_THREADS), user };
  const read = (): ServerSettings | undefined => {
    const [servers, address] = [forwarders.get(), node.status.get().externalAddress];
    // An EndpointSlice may not hold a link-local address, so the kube-dns Service leads to the node's own.
    const outer = place.hasOwnCni && address ? { address, clients: [address, ...podRangesOf(place)] } : undefined;
    return servers && { ...fixed, ...settings.read(node.view.get()?.configuration).dns, forwarders: servers, outer };
  };
  // The runnable has the name under which it was released, because scripts ask for its logs and its state by that.
  restartOnChange(scope, "coredns", { sources: [forwarders, node.status, node.view], read }, (own, wanted) =>
    runUnbound(own, directories, wanted),
  );
}
