import { readdir, readFile } from "node:fs/promises";
import t from "tap";
import ts from "typescript";
import { pluginsNamedBy } from "../../image/built-in-plugins.ts";
import { bundlePlugins } from "../../image/plugins.ts";
import { projectPath } from "../../image/project.ts";
import { portText } from "../../init/registry/machine-needs.ts";
import { API_PORT, METRICS_PORT } from "../../lib/network/endpoint.ts";
import feederProgram from "../../plugins/kubernetes-worker/dns/feeder.ts?program";
import { builtInPlugins, forwardedPluginPorts } from "../../plugins/list.ts";
import { PodNetwork } from "../../proto/generated/index.ts";

const PLUGIN_WORDS = /kube|k8s|backup|rollout/i;
/** The word in another sense: a mode of a bond, and the second copy of a partition table. */
const OTHER_SENSES = /active.backup|BACKUP_TABLE/gi;
/** Words for people, which decide nothing: examples in the help, and what a node that is to be restored waits for. */
const PROSE = [
  "cairnctl explain backup.keep",
  'such as "kubelet"',
  "cairnctl node disk remove m1 plugins/backup/",
  "wait for a backup of a cluster",
  "waits for a backup: ",
];

/** The names and texts in a file's code that speak of a plugin. */
function mentionsIn(source) {
  const found = [];
  const visit = (node) => {
    const isWord = ts.isIdentifier(node) || ts.isPrivateIdentifier(node) || ts.isLiteralExpression(node);
    if (isWord || ts.isTemplateLiteralToken(node)) {
      const text = PROSE.reduce((rest, words) => rest.replace(words, ""), node.text).replace(OTHER_SENSES, "");
      if (PLUGIN_WORDS.test(text)) found.push(node.text);
    }
    ts.forEachChild(node, visit);
  };
  visit(ts.createSourceFile("file.ts", source, ts.ScriptTarget.Latest));
  return found;
}

t.test(
  "outside the compatibility module, the core's code names neither Kubernetes, backups nor rollouts",
  async (t) => {
    t.same(mentionsIn('/** kube */ let a: Rollout = f("k8s", /backup/);'), ["Rollout", "k8s", "/backup/"]);
    const mentions = [];
    for (const folder of ["init", "lib", "cli", "local", "image"]) {
      const paths = (await readdir(projectPath(folder), { recursive: true })).map((file) => `${folder}/${file}`);
      for (const path of paths.filter((path) => path.endsWith(".ts") && !path.startsWith("lib/compatibility/"))) {
        const source = await readFile(projectPath(path), "utf8");
        if (PLUGIN_WORDS.test(path)) mentions.push(path);
        if (PLUGIN_WORDS.test(source)) mentions.push(...mentionsIn(source).map((text) => `${path}: ${text}`));
      }
    }
    t.same(mentions, []);
  },
);

t.test("--without takes a plugin or a family, and refuses what the rest needs", async (t) => {
  t.same(await pluginsNamedBy(["backup"]), ["backup"]);
  t.equal((await pluginsNamedBy(["kubernetes"])).length, 12);
  await t.rejects(pluginsNamedBy(["kube"]), /no plugin is named "kube"\. The plugins are consensus, /);
  await t.rejects(pluginsNamedBy(["kubernetes-worker"]), /because kubernetes-cluster needs it/);
  await t.rejects(bundlePlugins([], ["curator"]), /curator cannot be left out, because [\w-]+ needs it/);
});

t.test("init has no commands, and none of the code of a plugin that is left out", async (t) => {
  const text = async (path) => readFile(path, "utf8");
  const whole = await text(projectPath("dist/init"));
  const bare = await text((await bundlePlugins([], await pluginsNamedBy(["kubernetes", "backup", "rollout"]))).init);
  t.notOk(whole.includes("then use kubectl"));
  for (const words of ["kube-apiserver", "containerd-", "/api/v1/", "backup.download", "rollout.pause"]) {
    t.same([whole.includes(words), bare.includes(words)], [true, false], words);
  }
});

t.test("the DNS feeder takes from the files that it imports through only what it uses", async (t) => {
  t.match(feederProgram, /endpointslices/);
  t.notMatch(feederProgram, /protobuf|pino/);
});

t.test("the manual's table of ports is what init and the plugins declare", async (t) => {
  const manual = await readFile(projectPath("docs/network.md"), "utf8");
  const rows = [...manual.matchAll(/^\| (\d[\d-]*)(?:\/(tcp|udp))? \| ([^|]+) \|/gm)];
  const documented = rows.flatMap(([, port, only]) =>
    (only ? [only] : ["tcp", "udp"]).map((each) => `${port}/${each}`),
  );
  const config = { podNetwork: PodNetwork.POD_NETWORK_WIREGUARD, isOn: true };
  const declared = (await builtInPlugins()).flatMap(({ ports = [] }) =>
    (typeof ports === "function" ? ports(config) : ports).map(portText),
  );
  t.same(documented.sort(), [`${API_PORT}/tcp`, `${METRICS_PORT}/tcp`, ...declared].sort());
  for (const port of forwardedPluginPorts()) t.ok(declared.includes(`${port}/tcp`), `${port} is forwarded`);
});
