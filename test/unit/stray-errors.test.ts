import { execFileSync } from "node:child_process";
import { buildSync } from "esbuild";
import t from "tap";

const [program] = buildSync({
  entryPoints: ["test/harness/stray-errors.ts"],
  bundle: true,
  packages: "external",
  format: "esm",
  platform: "node",
  write: false,
}).outputFiles;
const output = execFileSync(process.execPath, ["--input-type=module"], { input: program.text, timeout: 60_000 });
const { tree, heard, log } = JSON.parse(output.toString());
const fate = (name) => tree.filter((runnable) => runnable.name === name).flatMap((r) => [r.restarts, r.lastError]);
const said = (name) => log.flatMap((entry) => (entry.name === name ? entry.message : [])).join("\n");

t.test("a stray rejection or exception restarts the runnable that caused it", async (t) => {
  t.strictSame(fate("rejection"), [1, "a rejection"]);
  t.strictSame(fate("timer"), [1, "a timer"]);
});

t.test("a listener that throws fails its subscriber, not the setter or the other listeners", async (t) => {
  t.strictSame(fate("listener"), [1, "a listener"]);
  t.strictSame(fate("setter"), [0, undefined]);
  t.strictSame(heard, [1]);
});

t.test("an abort listener that throws does not fail the parent that stopped it", async (t) => {
  t.strictSame(fate("parent"), [0, undefined]);
  t.match(said("parent.child"), "stray error after its stop: an abort listener");
});

t.test("a stray error that no runnable caused is logged, and the process lives on", async (t) => {
  t.match(said("init"), "stray error: Error: nobody's");
});
