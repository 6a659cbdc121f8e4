// Init's part on a worker. The rules are the kernel's, so they hold while the agent, this plugin or the API is away.
import { existsSync } from "node:fs";
import { rm } from "node:fs/promises";
import { join } from "node:path";
import { execute, type LocalNode, type PluginDirectories, type Scope, until } from "cairn-os/plugin";
import { familyOf } from "cairn-os/plugin/network";
import { runAgent } from "../kubernetes-client/api.ts";
import type { KubernetesNode } from "../kubernetes-node/api.ts";
import type { KubernetesWorker } from "../kubernetes-worker/api.ts";
import type { AgentSettings } from "./agent.ts";
import program from "./agent.ts?program";
import { DENIED_COUNTER, type Family, openRuleset, removal, TABLES, transaction } from "./ruleset.ts";

const OOM_SCORE = -999;

interface Context {
  readonly node: LocalNode;
  readonly place: KubernetesNode;
  readonly worker: KubernetesWorker;
  readonly directories: PluginDirectories;
}

const enforcedFile = ({ persistent }: PluginDirectories): string => join(persistent, "enforced");

/** How many packets were dropped since the table was last replaced. Undefined if there is no table. */
async function deniedPackets(scope: Scope, family: Family): Promise<number | undefined> {
  const args = ["--json", `list counter ${TABLES[family]} ${DENIED_COUNTER}`];
  const { code, stdout } = await execute(scope, "nft", args, { accept: [0, 1] });
  if (code !== 0) return undefined;
  const { nftables }: { nftables: { counter?: { packets: number } }[] } = JSON.parse(stdout);
  return nftables.find(({ counter }) => counter)?.counter?.packets;
}

/** Closes the pods that start from now on. Those that run already stay as they are until the agent has their rules. */
async function closeNewPods(scope: Scope, family: Family): Promise<void> {
  if ((await deniedPackets(scope, family)) !== undefined) return;
  const { stdout } = await execute(scope, "ip", ["-json", "link", "show", "type", "veth"]);
  const links = (JSON.parse(stdout) as { ifname?: string }[]).flatMap(({ ifname = "" }) =>
    /^veth\w+$/.test(ifname) ? ifname : [],
  );
  await execute(scope, "nft", ["-f", "-"], { input: transaction(undefined, openRuleset(links), family) });
}

export async function enforce(scope: Scope, { node, place, worker, directories }: Context): Promise<void> {
  const prefixes = place.prefixV6 ? [place.prefix, place.prefixV6] : [place.prefix];
  const families = prefixes.map(familyOf);
  for (const family of families) await closeNewPods(scope, family);
  worker.holdsPodsBack.set(false);
  const { access } = await until(scope.signal, worker.api, (api) => api);
  const settings: AgentSettings = {
    access,
    prefixes,
    transactionFile: join(directories.runtime, "transaction.nft"),
    enforcedFile: enforcedFile(directories),
  };
  const path = join(directories.runtime, "agent.cjs");
  scope.run("agent", (own) => runAgent(own, { program, path, settings, oomScore: OOM_SCORE }));
  node.metrics.publish(scope, {
    name: "cairn_network_policy_denied_packets_total",
    help: "Packets that were dropped because no NetworkPolicy allows them.",
    type: "counter",
    read: async () =>
      (await Promise.all(families.map((family) => deniedPackets(scope, family)))).reduce<number>(
        (sum, count = 0) => sum + count,
        0,
      ),
  });
  node.reports.addStatus(scope, () => ({ enforcing: existsSync(settings.enforcedFile) ? "yes" : "not yet" }));
  node.reports.addSupportFile(
    scope,
    "rules.nft",
    async () =>
      (await execute(scope, "nft", [families.map((family) => `list table ${TABLES[family]}`).join(";")])).stdout,
  );
}

export async function stopEnforcing(scope: Scope, directories: PluginDirectories): Promise<void> {
  await rm(enforcedFile(directories), { force: true });
  await execute(scope, "nft", ["-f", "-"], { input: Object.values(TABLES).map(removal).join("") });
}
