// Runs BIRD, which advertises the node's addresses to its routers and takes no route from them.
import { createHash } from "node:crypto";
import { join } from "node:path";
import {
  changes,
  derive,
  execute,
  type LocalNode,
  type LogLine,
  restartOnChange,
  runDaemon,
  type Scope,
  until,
  untilAborted,
  Value,
  type Watchable,
  writeAtomically,
} from "cairn-os/plugin";
import { ADDRESS_BITS, familyOf } from "cairn-os/plugin/network";
import type { LoadBalancerSettings } from "./settings.ts";

type Bgp = LoadBalancerSettings["bgp"];

export interface BgpInputs {
  readonly node: LocalNode;
  readonly settings: Watchable<LoadBalancerSettings>;
  readonly advertised: Watchable<readonly string[]>;
  readonly directory: string;
}

const sessionName = (address: string): string => `peer_${address.replace(/[.:]/g, "_")}`;

/** The password needs no escaping, because the setting takes neither a quote nor a line's end. */
export function birdConfiguration(
  { asn, peers, hold_seconds }: Bgp,
  ownAddress: string,
  addresses: readonly string[],
): string {
  const sessions = peers.map(
    ({ address, asn: peerAsn, password }) => `protocol bgp ${sessionName(address)} {
  local as ${asn};
  neighbor ${address} as ${peerAsn};
  ${password ? `authentication md5; password "${password}";` : ""}
  hold time ${hold_seconds};
  connect delay time 1;
  connect retry time 2;
  error wait time 1, 4;
  graceful restart off;
  ipv${familyOf(address)} { import none; export where proto = "services${familyOf(address)}"; next hop self; };
}`,
  );
  const routes = ([4, 6] as const).flatMap((family) => [
    `protocol static services${family} {`,
    `  ipv${family};`,
    ...addresses
      .filter((each) => familyOf(each) === family)
      .map((each) => `  route ${each}/${ADDRESS_BITS[family]} blackhole;`),
    "}",
  ]);
  // A router's ID has 32 bits, whatever the family of its address.
  const id =
    familyOf(ownAddress) === 4 ? ownAddress : createHash("sha256").update(ownAddress).digest().subarray(0, 4).join(".");
  const lines = ["log stderr { info, remote, warning, error, auth, fatal, bug };", `router id ${id};`];
  return [...lines, "protocol device {}", ...routes, ...sessions, ""].join("\n");
}

function parseBirdLine(line: string): LogLine {
  return { level: /error|fail/i.test(line) ? "warn" : "info", message: line.replace(/^bird: /, "") };
}

async function runBird(scope: Scope, { node, settings, advertised, directory }: BgpInputs): Promise<never> {
  const [file, socket] = [join(directory, "bird.conf"), join(directory, "bird.socket")];
  const birdcl = async (own: Scope, ...command: string[]): Promise<string> =>
    (await execute(own, "birdcl", ["-s", socket, ...command])).stdout;
  const render = (): string =>
    birdConfiguration(settings.get().bgp, node.status.get().externalAddress, advertised.get());
  await until(scope.signal, node.status, ({ externalAddress }) => externalAddress !== "");
  const wanted = derive(scope.signal, [settings, advertised, node.status], render);
  const isListening = new Value(false);
  await writeAtomically(file, wanted.get(), 0o600);
  scope.run("routes", async (own) => {
    await until(own.signal, isListening, Boolean);
    for await (const _ of changes(own.signal, wanted)) {
      await writeAtomically(file, wanted.get(), 0o600);
      await birdcl(own, "configure");
      own.healthy();
    }
  });
  return runDaemon(scope, {
    command: "bird",
    args: ["-f", "-c", file, "-s", socket],
    parse: parseBirdLine,
    async probe() {
      const lines = (await birdcl(scope, "show", "protocols")).split("\n");
      isListening.set(true);
      for (const { address } of settings.get().bgp.peers) {
        const [, , , , , ...state] =
          lines.find((line) => line.startsWith(`${sessionName(address)} `))?.split(/ +/) ?? [];
        if (state[0] === "Established") continue;
        const remedy = "check the router, and the AS numbers and password in load_balancer.bgp";
        throw new Error(`it has no session with ${address} (${state.join(" ").trim()}); ${remedy}`);
      }
    },
  });
}

export function runBgp(scope: Scope, inputs: BgpInputs): void {
  const { settings } = inputs;
  const read = () => ({
    hasPool: settings.get().pools.some(({ announce }) => announce === "bgp"),
    hasPeers: settings.get().bgp.peers.length > 0,
  });
  restartOnChange(scope, "bgp", { sources: [settings], read }, async (own, { hasPool, hasPeers }) => {
    if (hasPeers) return runBird(own, inputs);
    if (!hasPool) return own.done();
    own.problem("a pool is announced by BGP, but this node has no peer", "set load_balancer.bgp.asn and .peers");
    await untilAborted(own.signal);
  });
}
