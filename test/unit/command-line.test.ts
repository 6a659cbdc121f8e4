import { existsSync } from "node:fs";
import { mkdir, readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import protobuf from "protobufjs";
import t from "tap";
import { formatDuration, parseDuration, parseMoment } from "../../cli/output/duration.ts";
import { nodeJson, nodeTable, runnableTree } from "../../cli/output/node-views.ts";
import { matchNode } from "../../cli/session/nodes.ts";
import { parseLabelChanges } from "../../cli/settings/assignments.ts";
import { projectPath } from "../../image/project.ts";
import { snakeCase } from "../../lib/text/spelling.ts";
import { ClusterConfiguration, Node, Runnable } from "../../proto/generated/index.ts";
import { CAIRNCTL, cairnctl, outputOf, startProgram } from "../harness/cairnctl.ts";
import { scratch } from "../harness/machines.ts";
import { parseSettings } from "../harness/settings.ts";

/** Runs a script in which `cairnctl` is the built CLI. */
const bash = (script) =>
  startProgram("bash", ["-c", `cairnctl() { "$NODE" "$CLI" "$@"; }; ${script}`], {
    NODE: process.execPath,
    CLI: CAIRNCTL,
  }).ended;

t.test("docs/cli.md is current (npm run docs), and every command in it has an example of itself", async (t) => {
  const manual = await outputOf(cairnctl("manual"));
  t.equal(await readFile(projectPath("docs/cli.md"), "utf8"), manual);
  const commands = [...manual.matchAll(/^#+ `([a-z -]+?)(?: [<[].*)?`$[\s\S]*?```sh\n(.*)/gm)];
  t.ok(commands.length > 30);
  for (const [, command, example] of commands) t.match(example, command);
});

t.test(
  "every command has -o, except those whose output is a program's, a screen, a script or only progress",
  async (t) => {
    const sections = (await outputOf(cairnctl("manual"))).split(/^#+ `/m).slice(1);
    const without = sections.filter((text) => !text.includes("--output")).map((text) => /^[a-z -]*[a-z]/.exec(text)[0]);
    const completions = ["bash", "fish", "zsh"].map((shell) => `completion ${shell}`);
    t.same(without.sort(), [...completions, "dashboard", "image serve", "local console", "local exec"]);
  },
);

t.test("docs/api.md is current (npm run docs)", async (t) => {
  const reference = await outputOf(startProgram(process.execPath, [projectPath("proto/reference.mjs")]).ended);
  t.equal(await readFile(projectPath("docs/api.md"), "utf8"), reference);
});

t.test("wrong usage exits 2 and a failure 1, with a cause on standard error and no stack trace", async (t) => {
  for (const [args, code, cause] of [
    [["nod"], 2, /Did you mean node/],
    [["node", "list", "--timeout", "5"], 2, /with a unit/],
    [["local", "up", "--control-planes", "0"], 2, /from 1 to 32/],
    [["local", "up", "--driver", "sandbox", "--image", "x"], 2, /for the qemu driver/],
    [["node", "list"], 1, /No cluster is selected.*local up/],
    [["node", "list", "--context", "../x"], 1, /cannot name a context/],
  ]) {
    const outcome = await cairnctl(...args);
    t.has(outcome, { code, stdout: "" });
    t.match(outcome.stderr, cause);
    t.notMatch(outcome.stderr, /\n\s+at /);
  }
});

t.test("--version is the package's, and leaves image build its own", async (t) => {
  const { version } = JSON.parse(await readFile(projectPath("package.json"), "utf8"));
  t.equal(await outputOf(cairnctl("--version")), `${version}\n`);
  t.match(await cairnctl("image", "build", "--version", "a b"), { code: 2, stderr: /is not a version/ });
});

t.test("a reader that leaves early is no failure", async (t) => {
  t.same(await bash("set -o pipefail; cairnctl manual | true"), { code: 0, stdout: "", stderr: "" });
});

t.test("bash completes commands, options and their values", async (t) => {
  const complete = (...words) =>
    `COMP_WORDS=(cairnctl ${words.join(" ")}); COMP_CWORD=${words.length}; _cairnctl; echo $\{COMPREPLY[*]};`;
  const script = complete("node", "role", "r") + complete("local", "up", "--dr") + complete("node", "list", "-o", "''");
  t.equal(await outputOf(bash(`source <(cairnctl completion bash); ${script}`)), "remove\n--driver\ntable json yaml\n");
});

t.test("cairnctl NAME runs cairnctl-NAME from PATH, with its own arguments and exit status", async (t) => {
  const directory = join(scratch, "commands");
  await mkdir(directory);
  const script = '#!/bin/sh\nprintf "%s|" "$CAIRN_CONTEXT" "$@"; exit 7';
  for (const name of ["greet", "node"]) await writeFile(join(directory, `cairnctl-${name}`), script, { mode: 0o755 });
  const run = (line) => bash(`PATH=${directory}:$PATH; ${line}`);
  t.same(await run("cairnctl --context prod greet 'a b' --timeout 1 node"), {
    code: 7,
    stdout: "prod|a b|--timeout|1|node|",
    stderr: "",
  });
  t.match(await run("cairnctl node list"), { code: 1, stderr: /No cluster is selected/ }, "a built-in command wins");
  t.match(await run("cairnctl gret"), { code: 2, stderr: /Did you mean greet/ });
  t.equal(await outputOf(run("cairnctl completion after -- '' | grep gr")), "greet\n");
  t.match(await bash(`cd ${directory}; PATH=.:$PATH; cairnctl greet`), { code: 2, stderr: /unknown command/ });
  t.match(await bash("CAIRN_CONTEXT=prod cairnctl node list"), { code: 1, stderr: /prod/ });
});

t.test("a moment is a duration ago, or a real time with its zone", async (t) => {
  t.equal(parseMoment("2030-01-31T10:00+01:00"), Date.UTC(2030, 0, 31, 9));
  const before = Date.now();
  const moment = parseMoment("90d") + 90 * 86_400_000;
  t.ok(before <= moment && moment <= Date.now());
  for (const text of ["2030-01-31", "2030-01-31T09:00", "2030-02-30T09:00Z", "2030-13-01T09:00Z"]) {
    t.throws(() => parseMoment(text), /real time with its zone/);
  }
});

t.test("durations need a unit and have a limit", async (t) => {
  t.same(
    ["500ms", "1.5s", "1h30m", "7d"].map((text) => parseDuration(text)),
    [500, 1500, 5_400_000, 604_800_000],
  );
  for (const text of ["", "5", "-1s", "0s", "1 h", "25d", "5mm"]) t.throws(() => parseDuration(text), text);
  t.same([0, 20, 1500, 60_500, 200_000, 90_000_000].map(formatDuration), ["0s", "20ms", "1s", "1m", "3m20s", "1d1h"]);
});

t.test("a setting's value is JSON or a bare string, and its path is in either case", async (t) => {
  const path = "kubernetes_config.node_labels_to_synchronize";
  const rules = (value) =>
    parseSettings([`${path}=${value}`]).configuration.kubernetesConfig.nodeLabelsToSynchronize.map((r) => r.regexp);
  t.same(rules('[{"regexp":"a=b"},"c"]'), ["a=b", "c"]);
  t.same(["[a-z]+", "1.10", "true", "", "[]"].map(rules), [["[a-z]+"], ["1.10"], ["true"], [], []]);
  t.same(parseSettings(["kubernetesConfig.nodeLabelsToSynchronize=a"]).paths, [path]);
  t.throws(() => rules("[{regexp:a}]"), /looks like JSON/);
  t.throws(() => parseSettings(["tpm_mod=required"]), /did you mean "tpm_mode"/);
  t.throws(() => parseSettings(["__proto__.x=1"]), /unknown key/);
  t.throws(() => parseSettings([`${path}=a`, "kubernetes_config={}"]), /overlaps/);
});

t.test("a label's value may end in a hyphen or be empty without removing it", async (t) => {
  t.same(parseLabelChanges(["a=b-", "c=", "d-"]), { set: { a: "b-", c: "" }, remove: ["d"] });
  t.throws(() => parseLabelChanges(["a"]), /KEY=VALUE or KEY-/);
  t.throws(() => parseLabelChanges(["a=1", "a=2"]), /two values/);
});

t.test("a node is named by ID, hostname or prefix, and never guessed", async (t) => {
  const nodes = [
    { id: "cairn-ab12", hostname: "cd" },
    { id: "cairn-cd34", hostname: "twin" },
    { id: "cairn-cd56", hostname: "twin" },
  ];
  const found = ["cairn-cd34", "cd", "cd5", "CAIRN-A", "ef", ""].map((text) => matchNode(nodes, text)?.id);
  t.same(found, ["cairn-cd34", "cairn-ab12", "cairn-cd56", "cairn-ab12", undefined, undefined]);
  t.throws(() => matchNode(nodes, "twin"), /fits 2 nodes/);
  t.throws(() => matchNode([...nodes, { id: "cairn-ef78", hostname: "cairn-ab" }], "cairn-ab"), /fits 2 nodes/);
});

t.test("a node's JSON has the promised fields even when they are empty", async (t) => {
  const json = nodeJson(Node.create({ id: "a", state: 1 }));
  const status = { externalAddress: "", version: "", bootId: "" };
  const empty = { hostname: "", health: "HEALTH_UNKNOWN", roles: {}, labels: {}, status };
  t.strictSame(json, { id: "a", state: "NODE_STATE_NEW", ...empty });
});

t.test("what a node reports cannot drive the terminal", async (t) => {
  t.match(nodeTable([Node.create({ status: { version: "\u001b[2J\nx" } })]), "\\u001b[2J\\nx");
});

t.test("the supervision tree hangs each runnable from its nearest ancestor", async (t) => {
  const tree = runnableTree(["a", "a.b", "a.b.c", "a.d.e", "ab"].map((name) => Runnable.create({ name })));
  const names = tree.split("\n").map((line) => line.replace(/ +UNSPECIFIED.*/, ""));
  t.same(names.slice(1), ["a", "├─ a.b", "│  └─ a.b.c", "└─ a.d.e", "ab"]);
});

t.test("every number that is set to 0 is said to mean its default, which is named", async (t) => {
  const numbersIn = (type, above = "") =>
    type.fieldsArray.flatMap((field) => {
      const path = above + snakeCase(field.resolve().name);
      if (field.repeated || field.partOf) return [];
      if (field.resolvedType instanceof protobuf.Type) return numbersIn(field.resolvedType, `${path}.`);
      return field.type.includes("int") ? [path] : [];
    });
  const paths = numbersIn(ClusterConfiguration.type);
  t.ok(paths.length >= 7);
  for (const path of paths)
    t.match(parseSettings([`${path}=0`]).notes, [new RegExp(`${path}=0 means its default, [1-9]`)]);
  t.match(parseSettings(['backupConfig={"keep":0}']).notes, [/backup_config.keep=0 means its default, 7\./]);
  t.same(parseSettings(["backup_config.keep=10", "backup_config.paused=false", "plugin_settings.a.b=0"]).notes, []);
  t.match(
    (await cairnctl("params", "bootstrap", "--set", "consensus_config.quota_mebibytes=0")).stderr,
    /default, 2048/,
  );
});

t.test("where a path cannot be a standard stream, - is refused, and no file gets that name", async (t) => {
  const refused = [
    "cluster restore -",
    "node update m1 -",
    "context export-tls -",
    "image build --out -",
    "image write - --params x",
  ];
  for (const words of refused) {
    t.match(
      await bash(`cd ${scratch}; cairnctl ${words}`),
      { code: 2, stderr: /cannot be standard input or output/ },
      words,
    );
  }
  const owned = (owner) => `cairnctl params bootstrap --owner ${owner} < owner.json | grep owner_public_key`;
  const keys = await outputOf(
    bash(`cd ${scratch}; cairnctl params bootstrap --owner owner.json >&2; ${owned("-")}; ${owned("owner.json")}`),
  );
  t.match(keys, /^(.+\n)\1$/, "an owner key can come from standard input");
  t.notOk(existsSync(`${scratch}/-`));
});

t.test("-o json and YAML spell out what could drive a terminal", async (t) => {
  for (const format of ["json", "yaml"]) {
    const printed = await outputOf(
      cairnctl("params", "bootstrap", "--set", "plugin_settings.a.b=\u009b\u202e", "-o", format),
    );
    t.match(printed, '"\\u009b\\u202e"');
  }
});
