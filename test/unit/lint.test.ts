import { spawnSync } from "node:child_process";
import { randomUUID } from "node:crypto";
import { copyFileSync, mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join, relative, resolve } from "node:path";
import t from "tap";

const IMPORT = "lint/style/noRestrictedImports";
const STATE = "plugin";

const directory = mkdtempSync(join(tmpdir(), "cairn-lint-"));
t.teardown(() => rmSync(directory, { recursive: true }));
for (const name of ["biome.json", "module-state.grit", "peer-certificate.grit", ".gitignore"])
  copyFileSync(name, join(directory, name));

const promises = [];

/** Writes a file for the linter to judge. `place` is its path, or the directory that it goes in. */
function sample(place, source) {
  const path = place.endsWith(".ts") ? place : `${place}/sample-${randomUUID()}.ts`;
  mkdirSync(join(directory, dirname(path)), { recursive: true });
  writeFileSync(join(directory, path), `${source}\n`);
  return { path, source };
}

function imports(name, place, { allowed, refused }) {
  const from = place.endsWith(".ts") ? dirname(place) : place;
  const of = (targets) =>
    targets.map((target) => sample(place, `export * from "${relative(from, target).replace(/^\w/, "./$&")}";`));
  promises.push({ name, rule: IMPORT, allowed: of(allowed), refused: of(refused) });
}

function sources(name, place, rule, { allowed, refused }) {
  const of = (texts) => texts.map((text) => sample(place, text));
  promises.push({ name, rule, allowed: of(allowed), refused: of(refused) });
}

for (const place of ["plugins/a", "plugins/a/part"]) {
  imports(`${place} sees the core only through cairn-os/plugin, and another plugin only through api.ts`, place, {
    allowed: ["plugins/b/api.ts", "plugins/a/own.ts"],
    refused: [
      "lib/rpc/x.ts",
      "proto/generated/index.ts",
      "sdk/plugin.ts",
      "init/runtime/value.ts",
      "init/api.ts",
      "plugins/b/index.ts",
      "plugins/b/part/api.ts",
      "cli/api.ts",
    ],
  });
}
imports("init knows no plugin", "init/api", {
  allowed: ["init/runtime/x.ts", "lib/x.ts", "proto/x.ts"],
  refused: ["plugins/a/api.ts", "cli/x.ts", "image/x.ts", "test/x.ts"],
});
imports("init/main.ts lists the plugins", "init/main.ts", { allowed: ["plugins/a/index.ts"], refused: [] });
imports("init/runtime imports nothing of the project's", "init/runtime", {
  allowed: ["init/runtime/x.ts"],
  refused: ["init/x.ts", "lib/x.ts", "proto/x.ts"],
});
imports("cli imports neither init nor a plugin", "cli/session", {
  allowed: ["lib/x.ts", "image/x.ts", "proto/x.ts"],
  refused: ["init/node/node.ts", "init/runtime/x.ts", "plugins/a/api.ts"],
});
imports("local imports neither cli, init nor a plugin", "local/daemon", {
  allowed: ["lib/x.ts", "image/x.ts", "plugins/list.ts"],
  refused: ["cli/x.ts", "init/x.ts", "plugins/a/api.ts"],
});
imports("image imports neither init nor cli", "image", { allowed: ["lib/x.ts"], refused: ["init/x.ts", "cli/x.ts"] });
imports("lib imports only proto", "lib/rpc", {
  allowed: ["lib/x.ts", "proto/x.ts"],
  refused: ["init/x.ts", "plugins/a/api.ts", "cli/x.ts", "image/x.ts"],
});
imports("proto imports nothing of the project's", "proto", { allowed: ["proto/x.ts"], refused: ["lib/x.ts"] });

sources("the direction holds for every form of import", "plugins/a", IMPORT, {
  allowed: ['export const load = () => import("./own.ts");'],
  refused: [
    'import "../../init/main.ts";',
    'import "./../../init/main.ts";',
    'import type { X } from "../b/x.ts"; export type Y = X;',
    'export const load = () => import("../b/x.ts");',
  ],
});

for (const place of ["init", "plugins/a", "lib", "cli"]) {
  sources(`${place} has no module-level let or var`, place, STATE, {
    allowed: [
      "export const a = 1;",
      "export function f() { let a = 1; return a++; }",
      "export const f = () => { let a = 1; return a++; };",
      "export class C { m() { let a = 1; return a++; } }",
    ],
    refused: [
      "let a = 1; export const f = () => a++;",
      "export let a: number | undefined;",
      "export var a = 1;",
      "let { a } = { a: 1 }, b = 2; export const f = () => a++ + b++;",
    ],
  });
}

sources("tests are linted too", "test/unit", "lint/correctness/noUnusedVariables", {
  allowed: ["export const a = 1;"],
  refused: ["const a = 1; export {};"],
});

const { stdout, stderr } = spawnSync(
  resolve("node_modules/.bin/biome"),
  ["lint", "--reporter=github", "--max-diagnostics=none", "."],
  { cwd: directory, encoding: "utf8", timeout: 120_000 },
);
const errors = [...stdout.matchAll(/^::error title=([^,]+),file=([^,]+),/gm)];
if (errors.length === 0) throw new Error(`biome refused nothing: ${stderr}`);

for (const { name, rule, allowed, refused } of promises) {
  t.test(name, async (t) => {
    const broken = ({ path }) => errors.filter(([, , file]) => file.endsWith(path)).map(([, title]) => title);
    for (const file of allowed) t.strictSame(broken(file), [], `allows ${file.source}`);
    for (const file of refused) t.ok(broken(file).includes(rule), `refuses ${file.source}`);
  });
}

t.test("a circle among files or folders is refused, even one of types", async (t) => {
  const judge = (files) => {
    const project = mkdtempSync(join(directory, "circle-"));
    for (const [path, text] of Object.entries({ "tsconfig.json": '{ "include": ["src"] }', ...files })) {
      mkdirSync(join(project, dirname(path)), { recursive: true });
      writeFileSync(join(project, path), text);
    }
    return spawnSync(process.execPath, [resolve("lint-imports.mjs")], { cwd: project, encoding: "utf8" });
  };
  const oneWay = { "src/a/one.ts": 'import "../b/one.ts";', "src/a/two.ts": "", "src/b/one.ts": "" };
  t.has(judge(oneWay), { status: 0, stderr: "" });
  const folders = { ...oneWay, "src/b/two.ts": 'import type { T } from "../a/two.ts";' };
  t.match(judge(folders), { status: 1, stderr: /src\/a -> src\/b -> src\/a/ });
  const files = { "src/x.ts": 'await import("./y.ts");', "src/y.ts": 'export * from "./x.ts";' };
  t.match(judge(files), { status: 1, stderr: /src\/x.ts -> src\/y.ts -> src\/x.ts/ });
});
