// Builds the given test files (by default all) with esbuild, runs them under tap, and ends with "N passed, N failed".
import { spawn } from "node:child_process";
import { readdirSync } from "node:fs";
import { relative, resolve } from "node:path";
import { Parser } from "tap-parser";
import { root, withCompiler } from "./compile.mjs";

/**
 * Two files run at a time, because an emulated machine or a sandbox cluster keeps about one core busy. Only one of the
 * two lanes runs virtual machines; when it has done those, it shares the other's work.
 */
const EMULATED = "test/vm";
const SHARED = ["test/cluster", "test/unit"];
/** Several busy virtual machines need every core, so these run alone, after the lanes. */
const CROWDED = "test/vm/crowded";
/** Two files in test/long take more than an hour by design: the soak, and the thousand faults. */
const deadlineOf = (file) => (/\/(soak|endurance)\.test\.ts$/.test(file) ? 6 : 1) * 3600;

function testFiles(paths) {
  return paths.flatMap((path) => {
    if (path.endsWith(".test.ts")) return [resolve(root, path)];
    const names = readdirSync(resolve(root, path)).filter((name) => name.endsWith(".test.ts"));
    return names.sort().map((name) => resolve(root, path, name));
  });
}

/** Runs one file and counts its top-level tests. A skipped test, or a file that ends badly, counts as a failure. */
async function run(file, built) {
  const started = Date.now();
  const counts = { passed: 0, failed: 0 };
  const child = spawn(process.execPath, ["--enable-source-maps", built], {
    cwd: root,
    env: { ...process.env, TAP: "1", TAP_TIMEOUT: String(deadlineOf(file)) },
    stdio: ["ignore", "pipe", "inherit"],
    timeout: (deadlineOf(file) + 60) * 1000,
  });
  let output = "";
  const report = [];
  const parser = new Parser();
  parser.on("assert", ({ ok, name, skip, todo, time }) => {
    const passed = ok && !skip && !todo;
    counts[passed ? "passed" : "failed"]++;
    report.push(`  ${passed ? "ok  " : "FAIL"} ${name}${time > 2000 ? ` (${Math.round(time / 1000)} s)` : ""}`);
  });
  child.stdout.on("data", (chunk) => {
    output += chunk;
  });
  child.stdout.pipe(parser);
  const status = await new Promise((done) => child.on("close", (code, signal) => done(signal ?? code)));
  if (counts.failed === 0 && (status !== 0 || counts.passed === 0)) counts.failed++;
  if (counts.failed > 0) report.push(output, `${relative(root, file)} ended with ${status}`);
  console.log([`${relative(root, file)} (${Math.round((Date.now() - started) / 1000)} s)`, ...report].join("\n"));
  return counts;
}

const total = { passed: 0, failed: 0 };
await withCompiler(async (compile) => {
  const runLane = async (files) => {
    for (const file of files) {
      const counts = await compile(file).then(
        (built) => run(file, built),
        () => ({ passed: 0, failed: 1 }),
      );
      total.passed += counts.passed;
      total.failed += counts.failed;
    }
  };
  const named = process.argv.slice(2);
  if (named.length === 0) {
    // Both lanes take from this one iterator.
    const queue = testFiles(SHARED).values();
    await Promise.all([runLane(queue), runLane(testFiles([EMULATED])).then(() => runLane(queue))]);
  }
  await runLane(testFiles(named.length > 0 ? named : [CROWDED]));
});
console.log(`${total.passed} passed, ${total.failed} failed`);
process.exitCode = total.failed > 0 || total.passed === 0 ? 1 : 0;
