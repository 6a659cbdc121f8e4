// npm run chaos -- [--seed N] [--faults N] [--history FILE]
import { randomInt } from "node:crypto";
import { writeFile } from "node:fs/promises";
import { parseArgs } from "node:util";
import { runChaos } from "./run.ts";

const { values } = parseArgs({
  options: {
    seed: { type: "string", default: String(randomInt(1e6)) },
    faults: { type: "string", default: "200" },
    history: { type: "string" },
  },
});
const [seed, faults] = [Number(values.seed), Number(values.faults)];
if (!Number.isSafeInteger(seed) || !Number.isInteger(faults) || faults < 1 || faults > 2000) {
  console.error("Usage: npm run chaos -- [--seed N] [--faults 1..2000] [--history FILE]");
  process.exit(2);
}

const say = (line: string) => console.error(`${new Date().toISOString().slice(11, 19)} ${line}`);
const teardowns: (() => unknown)[] = [];
say(`seed ${seed}`);
try {
  const { history, violations } = await runChaos(
    { teardown: (action) => teardowns.unshift(action) },
    { seed, faults, say },
  );
  if (values.history)
    await writeFile(
      values.history,
      history.map((operation) => `${JSON.stringify(operation)}\n`),
    );
  const count = (kind, outcome) => history.filter((each) => each.kind === kind && each.outcome === outcome).length;
  for (const violation of violations.slice(0, 20)) console.log(violation);
  console.log(
    `${faults} faults, ${count("write", "done")} writes acknowledged, ${count("write", "unknown")} unanswered, ` +
      `${count("read", "done")} values read, ${violations.length} violations`,
  );
  process.exitCode = violations.length > 0 ? 1 : 0;
} catch (error) {
  console.error(error.message);
  process.exitCode = 1;
}
for (const action of teardowns) await action();
process.exit();
