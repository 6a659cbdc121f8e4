// Builds the given test files (by default all) with esbuild, runs them under tap, and ends with "N passed, N failed".
import { spawn } from "node:child_process";
import { mkdirSync, mkdtempSync, readdirSync, rmSync } from "node:fs";
import { join, relative, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { build } from "esbuild";
import { Parser } from "tap-parser";

const root = fileURLToPath(new URL("..", import.meta.url));
const SUITES = ["test/unit", "test/cluster", "test/vm"];
const FILE_DEADLINE_S = 900;

function testFiles(paths) {
  return paths.flatMap((path) => {
    if (path.endsWith(".test.ts")) return [resolve(root, path)];
    const names = readdirSync(resolve(root, path)).filter((name) => name.endsWith(".test.ts"));
    return names.sort().map((name) => resolve(root, path, name));
  });
}

/** Built two levels below the root, like the CLI's bundle, so that code finds the package from either. */
async function compile(file, directory) {
  const outfile = join(directory, relative(root, file).replaceAll("/", "-").replace(/\.ts$/, ".mjs"));
  await build({
    entryPoints: [file],
    outfile,
    bundle: true,
    packages: "external",
    platform: "node",
    format: "esm",
    sourcemap: "inline",
  });
  return outfile;
}

/** Runs one file and counts its top-level tests. A skipped test, or a file that ends badly, counts as a failure. */
async function run(file, built) {
  const started = Date.now();
  const counts = { passed: 0, failed: 0 };
  const child = spawn(process.execPath, ["--enable-source-maps", built], {
    cwd: root,
    env: { ...process.env, TAP: "1", TAP_TIMEOUT: String(FILE_DEADLINE_S) },
    stdio: ["ignore", "pipe", "inherit"],
    timeout: (FILE_DEADLINE_S + 60) * 1000,
  });
  let output = "";
  const parser = new Parser();
  parser.on("assert", ({ ok, name, skip, todo, time }) => {
    const passed = ok && !skip && !todo;
    counts[passed ? "passed" : "failed"]++;
    console.log(`  ${passed ? "ok  " : "FAIL"} ${name}${time > 2000 ? ` (${Math.round(time / 1000)} s)` : ""}`);
  });
  console.log(relative(root, file));
  child.stdout.on("data", (chunk) => {
    output += chunk;
  });
  child.stdout.pipe(parser);
  const status = await new Promise((done) => child.on("close", (code, signal) => done(signal ?? code)));
  if (counts.failed === 0 && (status !== 0 || counts.passed === 0)) counts.failed++;
  if (counts.failed > 0) console.log(`${output}\n${relative(root, file)} ended with ${status}`);
  if (Date.now() - started > 10_000) console.log(`  ${Math.round((Date.now() - started) / 1000)} s in all`);
  return counts;
}

mkdirSync(join(root, "dist"), { recursive: true });
const directory = mkdtempSync(join(root, "dist", "test-"));
const total = { passed: 0, failed: 0 };
try {
  for (const file of testFiles(process.argv.length > 2 ? process.argv.slice(2) : SUITES)) {
    const counts = await compile(file, directory).then(
      (built) => run(file, built),
      () => ({ passed: 0, failed: 1 }),
    );
    total.passed += counts.passed;
    total.failed += counts.failed;
  }
} finally {
  rmSync(directory, { recursive: true });
}
console.log(`${total.passed} passed, ${total.failed} failed`);
process.exitCode = total.failed > 0 || total.passed === 0 ? 1 : 0;
