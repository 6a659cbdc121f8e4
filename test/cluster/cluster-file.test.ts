import { mkdir, readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import t from "tap";
import { parse } from "yaml";
import { loadContext } from "../../cli/contexts/contexts.ts";
import { openSession } from "../../cli/session/session.ts";
import { Code } from "../../lib/rpc/status.ts";
import { LocalCluster } from "../../local/cluster.ts";
import { SettingsRpc } from "../../proto/generated/index.ts";
import { cairnctl, outputOf } from "../harness/cairnctl.ts";
import { downAllAfter, scratch, waitFor } from "../harness/machines.ts";
import { keepCalling } from "../harness/rotations.ts";
import { inside } from "../harness/sandbox-insides.ts";

const [TOKEN, OWN_TOKEN, PASSWORD] = ["token-of-the-cluster", "token-of-one-node", "password-of-the-mirror"];
const PLUGIN = `
  import { definePlugin, defineSettings, setting } from "cairn-os/plugin";
  const settings = defineSettings("plugins.probe", {
    port: setting.port({ default: 80, scope: "node", description: "Where it would listen." }),
    tags: setting.map(setting.text(), { scope: "node" }),
    token: setting.text({ secret: true, scope: "node" }),
  });
  export default definePlugin({
    name: "probe",
    role: {},
    settings,
    select: (node, _, values) => (node.roles.has("probe") ? values : undefined),
    start(scope, { config }) {
      scope.log.info("values %s", JSON.stringify({ ...config, token: config.token && [...config.token].reverse().join("") }));
      scope.healthy();
    },
  });`;
const FILE = `settings:
  kubernetes:
    service_range: 10.97.0.0/16
    registry_mirrors:
      - { registry: docker.io, url: "https://mirror.example", username: me, password: { from_file: password } }
  backup: { keep: 3 }
  plugins:
    probe: { tags: { a: "007", b: cluster }, token: { from_env: PROBE_TOKEN } }
nodes:
  - match: { hostname: "m[2-9]" }
    roles: [probe]
    labels: { tier: fast }
  - match: { labels: { tier: fast } }
    settings: { plugins: { probe: { port: 81, tags: { b: node } } } }
`;

const run = (...args) => outputOf(cairnctl(...args));
const json = async (...args) => JSON.parse(await run(...args, "-o", "json"));
async function saved(name, text) {
  await writeFile(join(scratch, name), text);
  return join(scratch, name);
}
const rolesOf = async (name) =>
  Object.keys((await json("node", "list")).find((node) => node.hostname === name).roles ?? {});
const reversed = (text) => [...text].reverse().join("");
/** The plugin logs its token backwards, so that a search of the logs for the token finds only leaks. */
const runsWith = (name, { token, ...values }) =>
  waitFor(`the plugin on ${name} to run with ${JSON.stringify(values)}`, async () => {
    const last = [...(await run("node", "logs", name)).matchAll(/values (\{.*\})/g)].at(-1)?.[1];
    return last === JSON.stringify({ ...values, token: token && reversed(token) });
  });
const storedState = async (name) => readFile(await inside(local, { name }, "/data/node/node"), "latin1");

process.env.PROBE_TOKEN = TOKEN;
await mkdir(join(scratch, "probe"));
await saved("probe/package.json", "{}");
await saved("probe/plugin.ts", PLUGIN);
await saved("password", `${PASSWORD}\n`);
const file = await saved("cluster.yaml", FILE);
downAllAfter(t);
const up = ["local", "up", "--driver", "sandbox", "--offline", "--no-kubernetes", "--workers", "1"];
await run(...up, "--plugin", join(scratch, "probe"), "-f", file);
const local = await LocalCluster.open("local");
const { client } = openSession(await loadContext("local"), 60_000);
t.teardown(() => client.close());

t.test("local up founds the cluster that a file describes, and each node runs with its own values", async (t) => {
  t.has(await cairnctl("diff", "-f", file), { code: 0, stdout: "" });
  t.has((await json("cluster", "info")).configuration, {
    kubernetesConfig: { serviceRange: "10.97.0.0/16" },
    backupConfig: { keep: 3 },
  });
  await runsWith("m2", { port: 81, tags: { a: "007", b: "node" }, token: TOKEN });
  t.match(await json("explain", "plugins.probe.port"), [{ default: 80, scope: "node", description: /would listen/ }]);
});

t.test("a file with faults changes nothing, and each fault has its line and a suggestion", async (t) => {
  const before = await run("export");
  const changed = FILE.replace("keep: 3", "keep: 4");
  for (const [text, stderr] of [
    [
      changed.replace("port: 81", "prot: 81"),
      /bad.yaml, line 14: nodes\[1\].settings.plugins.probe.prot: .*did you mean "port"/,
    ],
    [changed.replace("10.97.", "10.98."), /line 3: settings.kubernetes.service_range: it is fixed/],
    [
      `${changed}  - { match: { hostname: m1 }, roles: [] }\n`,
      /line 15: nodes\[2\].roles: on m1: cannot take consensus/,
    ],
  ]) {
    t.match(await cairnctl("apply", "--yes", "-f", await saved("bad.yaml", text)), { code: 1, stderr });
  }
  t.equal((await cairnctl("diff", "-f", join(scratch, "bad.yaml"))).code, 2);
  t.equal(await run("export"), before);
});

t.test("an export has no difference after changes by hand, and the file undoes them only when allowed", async (t) => {
  await run("node", "role", "add", "m1", "probe");
  await run(
    "node",
    "configure",
    "m2",
    "plugins.probe.port-",
    "plugins.probe.tags.c.d=e",
    `plugins.probe.token=${OWN_TOKEN}`,
  );
  await run("cluster", "configure", "backup.keep-", "plugins.probe.port=82");
  await runsWith("m2", { port: 82, tags: { a: "007", b: "node", "c.d": "e" }, token: OWN_TOKEN });
  const exported = await run("export");
  t.same(parse(exported).settings.plugins.probe.token, { stored: true });
  t.equal(parse(exported).settings.backup, undefined);
  t.has(await cairnctl("diff", "-f", await saved("exported.yaml", exported)), { code: 0, stdout: "" });

  const strict = await saved("strict.yaml", `${FILE}  - { match: { hostname: m1 }, roles: [consensus] }\n`);
  t.match(await cairnctl("diff", "-f", strict), {
    code: 1,
    stdout: /backup.keep: 7 -> 3.*node m1: roles:\n {2}- "probe"/s,
  });
  t.match(await cairnctl("apply", "-f", strict), { code: 1, stderr: /Take probe from m1\?.*--yes/ });
  t.same((await rolesOf("m1")).sort(), ["consensus", "probe"]);
  await run("apply", "-f", strict, "--yes");
  t.same(await rolesOf("m1"), ["consensus"]);
  await runsWith("m2", { port: 81, tags: { a: "007", b: "node" }, token: TOKEN });
});

t.test("a secret reaches only the nodes that run its plugin, and is shown nowhere", async (t) => {
  t.match(await storedState("m2"), TOKEN);
  await waitFor("m1 to forget the token", async () => !(await storedState("m1")).includes(TOKEN));
  const database = await readFile(
    await inside(local, { name: "m1" }, "/data/plugins/consensus/etcd/member/snap/db"),
    "latin1",
  );
  t.same(
    ["plugins.probe.token", TOKEN, OWN_TOKEN].map((text) => database.includes(text)),
    [true, false, false],
  );
  const shown = [
    ["export"],
    ["cluster", "info"],
    ["cluster", "events"],
    ["node", "logs", "m1"],
    ["node", "logs", "m2"],
  ];
  for (const args of shown)
    t.notMatch(await run(...args), new RegExp([TOKEN, OWN_TOKEN, PASSWORD].join("|")), args.join(" "));
});

t.test("of two applies that were planned together, one is refused whole", async (t) => {
  const present = JSON.parse((await client.unary(SettingsRpc.exportCluster, {})).document);
  const documents = [11, 12].map((keep) =>
    JSON.stringify({ ...present, settings: { ...present.settings, backup: { keep } } }),
  );
  const planned = async (document) => ({
    document,
    planId: (await client.unary(SettingsRpc.applyCluster, { document, dryRun: true })).planId,
  });
  const requests = await Promise.all(documents.map(planned));
  const outcomes = await Promise.allSettled(requests.map((request) => client.unary(SettingsRpc.applyCluster, request)));
  t.same(
    outcomes.flatMap(({ reason }) => reason?.code ?? []),
    [Code.ABORTED],
  );
  const winner = outcomes.findIndex(({ status }) => status === "fulfilled");
  t.equal((await json("cluster", "info")).configuration.backupConfig.keep, 11 + winner);
});

t.test("frequent changes of other settings do not keep a node from its trial", async (t) => {
  const set = (path, value) =>
    client.unary(SettingsRpc.changeSettings, { assignments: [{ path, value: JSON.stringify(value) }] });
  let keep = 1;
  const changing = keepCalling(() => set("backup.keep", 1 + (keep++ % 99)), 20);
  await set("machine.hosts", { "tried.example": ["192.0.2.7"] });
  for (const name of ["m1", "m2"]) {
    const isKept = async () =>
      (await run("node", "logs", name, "settings-trial")).includes("keeping the new machine.hosts");
    await waitFor(`${name} to keep the setting`, isKept, { cluster: local });
  }
  t.same((await changing.stop()).faults, []);
  await run("cluster", "configure", "backup.keep=11");
});

t.test("rules and secrets outlast a leader, and a node that is approved later gets its roles", async (t) => {
  await local.kill("m1");
  await local.start("m1");
  await run("cluster", "health", "--wait", "2m");
  await run("local", "add");
  await runsWith("m3", { port: 81, tags: { a: "007", b: "node" }, token: TOKEN });
  t.same(await rolesOf("m3"), ["probe"]);
});
