// npm run bench -- [NAME...] [--runs N]. Prints a Markdown table on standard output, and progress on standard error.
import { parseArgs } from "node:util";
import { addressMove } from "./address-move.ts";
import { backup } from "./backup.ts";
import { boot } from "./boot.ts";
import { delta } from "./delta.ts";
import { dns } from "./dns.ts";
import { failover } from "./failover.ts";
import { type Benchmark, formatRow, HEADER } from "./figures.ts";
import { firstPod } from "./first-pod.ts";
import { heartbeat } from "./heartbeat.ts";
import { movingAddress } from "./moving-address.ts";
import { networkPolicy } from "./network-policy.ts";
import { nodeList } from "./node-list.ts";
import { powerOn } from "./power-on.ts";
import { roleChange, roleMemory } from "./role-change.ts";
import { scale } from "./scale.ts";
import { scheduling } from "./scheduling.ts";
import { transfer } from "./transfer.ts";
import { volume } from "./volume.ts";

const BENCHMARKS: Record<string, Benchmark> = {
  boot,
  failover,
  scheduling,
  "address-move": addressMove,
  "role-change": roleChange,
  "role-memory": roleMemory,
  heartbeat,
  "node-list": nodeList,
  backup,
  transfer,
  delta,
  scale,
  "power-on": powerOn,
  dns,
  "network-policy": networkPolicy,
  "moving-address": movingAddress,
  volume: volume("qemu"),
  "volume-sandbox": volume("sandbox"),
  "first-pod": firstPod("qemu"),
  "first-pod-sandbox": firstPod("sandbox"),
};

const { values, positionals } = parseArgs({
  options: { runs: { type: "string", default: "3" } },
  allowPositionals: true,
});
const runs = Number(values.runs);
if (positionals.some((name) => !Object.hasOwn(BENCHMARKS, name)) || !Number.isInteger(runs) || runs < 1 || runs > 100) {
  console.error(`Usage: npm run bench -- [${Object.keys(BENCHMARKS).join("|")}]... [--runs 1..100]`);
  process.exit(2);
}

console.log(HEADER);
for (const name of positionals.length > 0 ? positionals : Object.keys(BENCHMARKS)) {
  const teardowns: (() => unknown)[] = [];
  try {
    const rows = await BENCHMARKS[name]({ runs, teardown: (action) => teardowns.unshift(action) });
    for (const row of rows) console.log(formatRow(row));
  } catch (error) {
    console.error(`${name} failed: ${error.stack}`);
    process.exitCode = 1;
  }
  for (const action of teardowns) await action();
}
process.exit();
