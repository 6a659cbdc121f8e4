import { randomInt } from "node:crypto";
import { mkdir, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { Command, InvalidArgumentError, Option } from "commander";
import { messageOf } from "../../lib/text/errors.ts";
import type { RunningCluster } from "../harness/cluster.ts";
import { consoleText } from "../harness/machines.ts";
import { CLIENT_PAUSE_MS } from "./clients.ts";
import { FAULTS } from "./faults.ts";
import { PHASES, runPowerCuts } from "./power-cuts/run.ts";
import { runChaos, summaryOf } from "./run.ts";

const between = (least: number, most: number) => (text: string) => {
  if (/^\d+$/.test(text) && Number(text) >= least && Number(text) <= most) return Number(text);
  throw new InvalidArgumentError(`Give a whole number from ${least} to ${most}.`);
};

const options = new Command("npm run chaos --")
  .option("--seed <N>", "fixes the sequence of faults", between(0, 2 ** 32), randomInt(1e6))
  .option("--faults <N>", "how many faults strike the sandboxes", between(1, 2000), 200)
  .addOption(new Option("--only <FAULT...>", "strike with these alone").choices(Object.keys(FAULTS)))
  .option("--application", "run Kubernetes too, and an application with a volume and an address")
  .option("--client-pause <MS>", "the time between a client's calls", between(10, 5000), CLIENT_PAUSE_MS)
  .option("--keep <DIR>", "where to keep the history, the consoles and a support archive")
  .addOption(
    new Option("--power-cuts <N>", "cut the power of QEMU machines instead")
      .argParser(between(1, 300))
      .conflicts(["faults", "only", "application", "clientPause", "keep"]),
  )
  .addOption(
    new Option("--phase <PHASE...>", "cut it in these alone")
      .choices(PHASES)
      .conflicts(["faults", "only", "application"]),
  )
  .exitOverride(({ exitCode }) => process.exit(exitCode && 2))
  .parse()
  .opts();

const say = (line: string) => console.error(`${new Date().toISOString().slice(11, 19)} ${line}`);
const teardowns: (() => unknown)[] = [];
const owner = { teardown: (action: () => unknown) => void teardowns.unshift(action) };

async function keep(directory: string, cluster: RunningCluster, history: object[]): Promise<void> {
  await mkdir(directory, { recursive: true });
  const lines = history.map((operation) => `${JSON.stringify(operation)}\n`);
  await writeFile(join(directory, "history.jsonl"), lines);
  for (const { name } of cluster.nodes)
    await writeFile(join(directory, `${name}.console`), await consoleText(cluster.local, name));
  say((await cluster.cairnctl("support", join(directory, "support.tar.gz"))).stderr.trim());
}

async function strikeSandboxes(): Promise<boolean> {
  const { seed, faults, only: kinds, application, clientPause } = options;
  const outcome = await runChaos(owner, { seed, faults, kinds, application, clientPause, say });
  const { cluster, history, violations } = outcome;
  for (const violation of violations.slice(0, 20)) console.log(violation);
  console.log(summaryOf(outcome));
  if (options.keep) await keep(options.keep, cluster, history);
  return violations.length === 0;
}

async function cutPower(): Promise<boolean> {
  const { seed, powerCuts = 33, phase: phases } = options;
  const { cuts, lostBlocks, acknowledged } = await runPowerCuts(owner, { seed, cuts: powerCuts, phases, say });
  console.log(
    `${cuts} power cuts dropped ${lostBlocks} unflushed blocks, and none of ${acknowledged} acknowledged writes`,
  );
  return true;
}

say(`seed ${options.seed}`);
const passed = await (options.powerCuts || options.phase ? cutPower() : strikeSandboxes()).catch((error) =>
  console.error(messageOf(error)),
);
for (const action of teardowns) await action();
process.exit(passed ? 0 : 1);
