// examples/company.yaml on one node, with the servers that it names in the fabric. Each test builds on those before it.
import { readdir, readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import t from "tap";
import { projectPath } from "../../image/project.ts";
import { GATEWAY } from "../../local/record/address-plan.ts";
import { outputOf, startCluster } from "../harness/cluster.ts";
import { startOtlp, startProxy, startSignOn, startSyslog } from "../harness/company-servers.ts";
import { configuring, foundedWith } from "../harness/configuring.ts";
import { systemPod, useSystemNamespace } from "../harness/host-pods.ts";
import { buildBusybox, Kubectl } from "../harness/kubernetes.ts";
import { scratch } from "../harness/machines.ts";
import { scrape } from "../harness/prometheus.ts";
import { startRegistry } from "../harness/registry.ts";
import { S3_KEY, startS3 } from "../harness/s3-server.ts";
import { inside } from "../harness/sandbox-insides.ts";
import { serveTime } from "../harness/time-server.ts";

const configuration = await foundedWith("kubernetes.node_names=hostname");
const cluster = await startCluster(t, { kubernetes: true, configuration });
const { local } = cluster;
const cairnctl = (...args) => outputOf(cluster.cairnctl(...args));
const configure = (values) => outputOf(configuring(cluster, values));
const mirror = await startRegistry(t, local, (await buildBusybox()).layout, "busybox");
const proxyLog = await startProxy(t, local, ["mirror.example.com", "sso.example.com", "s3.example.com"]);
const syslog = await startSyslog(t, local);
const token = await startSignOn(t, local, "https://sso.example.com");

const file = join(scratch, "company.yaml");
const example = await readFile(projectPath("examples/company.yaml"), "utf8");
await writeFile(file, example.replaceAll(/192\.0\.2\.\d+/g, GATEWAY));
await writeFile(join(scratch, "company-ca.pem"), mirror.caCertificate);
process.env.MIRROR_PASSWORD = mirror.password;
await cairnctl("apply", "-f", file, "--yes");
await cluster.waitForHealth();
const kubectl = await new Kubectl(cluster).connect();
await useSystemNamespace(kubectl);
const until = (what, check) => kubectl.until(what, check);
const untilReceived = (pattern) => until(`syslog to get ${pattern}`, async () => pattern.test(await syslog()));

await t.test("an image is pulled through the proxy, from a registry with the private CA", async (t) => {
  await kubectl.apply(systemPod("pulled"));
  await kubectl.readyPods("app=pulled", 1);
  t.match(await proxyLog(), /CONNECT mirror\.example\.com:5000/);
  t.notMatch(await proxyLog(), /CONNECT (10\.|127\.|logs\.)/, "the cluster's own traffic is direct");
  t.match(await kubectl.shell("pulled", "echo reached"), "reached");
  t.equal((await cluster.cairnctl("diff", "-f", file)).code, 0);
});

await t.test("a token from the provider signs kubectl in, with the rights that the manifest gives", async (t) => {
  await kubectl.run("config", "set-credentials", "ada", `--token=${token}`);
  const whoami = await until("the token to count", () => kubectl.run("--user=ada", "auth", "whoami"));
  t.match(whoami, /sso:ada.*sso:developers/s);
  t.match(await proxyLog(), /CONNECT sso\.example\.com:443/);
  t.match(await until("the binding", () => kubectl.run("--user=ada", "get", "pods")), "pulled");
  t.match(await kubectl.try("--user=ada", "get", "secrets"), { code: 1, stderr: /Forbidden/ });
  await kubectl.run("config", "set-credentials", "forged", `--token=${token.slice(0, -8)}AAAAAAAA`);
  t.match(await kubectl.try("--user=forged", "get", "pods"), { code: 1, stderr: /logged in/ });
  t.match(await kubectl.run("--tls-server-name=kubernetes.example.com", "get", "nodes"), /^m1 +Ready/m);
});

await t.test("audit events are in node logs and on the log server, as are changing calls to Cairn", async (t) => {
  const audit = () => cairnctl("node", "logs", "m1", "role.kubernetes-controller.audit");
  t.ok(await until("the audit event", async () => /secrets.*sso:ada/.test(await audit())));
  t.ok(await untilReceived(/^6514 m1 kubernetes-controller\.audit info .*sso:ada/m));
  await cairnctl("node", "label", "m1", "gpu=true");
  t.ok(await untilReceived(/^6514 m1 api\.calls info (?=.*UpdateNodeLabels).*owner/m));
  t.notMatch(await syslog(), /api\.calls .*GetNodes/);
  t.notOk((await syslog()).includes("open sesame"));
  const taints = await until("the rule's taint", async () => (await kubectl.get("node", "m1")).spec.taints);
  t.strictSame(taints, [{ key: "gpu", value: "true", effect: "NoSchedule" }]);
});

await t.test("logs go by OTLP and plain syslog too, and a dead receiver is named and holds nothing up", async (t) => {
  const screen = await startOtlp(t, local);
  const urls = [`otlp+http://${GATEWAY}:4318`, `syslog+tcp://${GATEWAY}:514`, `syslog+tcp://${GATEWAY}:9`];
  await configure({ "logs.destinations": urls.map((url) => ({ url })) });
  await cairnctl("node", "label", "m1", "sent=again");
  t.ok(await untilReceived(/^514 m1 api\.calls info .*UpdateNodeLabels/m));
  t.ok(await until("the OTLP receiver to show a call", () => /api\.calls/.test(screen())));
  const health = () => cluster.cairnctl("cluster", "health").then(({ stdout, stderr }) => stdout + stderr);
  t.ok(await until("health to name the receiver", async () => (await health()).includes(`${GATEWAY}:9`)));
  const { body } = await scrape(local, "m1", "/metrics", cluster.context.credentials);
  t.match(body, /^cairn_log_entries_sent_total\{.*:4318.*\} [1-9]/m);
  t.match(body, /^cairn_log_entries_dropped_total\{.*:4318.*\} 0$/m);

  const requests = `process.env.NODE_TLS_REJECT_UNAUTHORIZED = "0";
    const ask = () => fetch("https://10.70.0.11:6443/api/v1/secrets?" + "x".repeat(3000), ${JSON.stringify({ headers: { authorization: `Bearer ${token}` } })});
    (async () => { for (let count = 0; count < 600; count++) await (await ask()).text(); })()`;
  await local.runInFabric([process.execPath, "-e", requests]);
  const metrics = async () => (await scrape(local, "m1", "/metrics", cluster.context.credentials)).body;
  t.ok(
    await until("the dead one's losses", async () =>
      /^cairn_log_entries_dropped_total\{.*:9".*\} [1-9]/m.test(await metrics()),
    ),
  );
});

await t.test("the audit log is rotated, and node logs follows it", async (t) => {
  const directory = await inside(local, cluster.nodes[0], "/var/log/kubernetes/audit");
  await configure({ "kubernetes.api_server.arguments": { "audit-log-maxsize": "1" } });
  t.ok(await until("a second file", async () => (await readdir(directory)).length > 1));
  await kubectl.run("create", "configmap", "after-rotation");
  t.ok(await untilReceived(/^514 m1 kubernetes-controller\.audit .*after-rotation/m));
});

await t.test("a backup goes to its bucket through the proxy", async (t) => {
  const s3 = await startS3(t, local);
  await s3.ready();
  await writeFile(join(scratch, "secret"), S3_KEY.secretKey);
  await cairnctl("cluster", "backups", "credentials", S3_KEY.accessKey, "--secret-file", join(scratch, "secret"));
  await configure({ "backup.interval_seconds": 5, "backup.s3.url": "https://s3.example.com:8443/vault/prod" });
  await until("an upload", async () => (await s3.names()).length > 0);
  t.match(await proxyLog(), /CONNECT s3\.example\.com:8443/);
  await configure({ "backup.interval_seconds": undefined, "backup.s3.url": undefined });
});

await t.test("a node takes its proxy and CA from its parameters, and its time server from the settings", async (t) => {
  await serveTime(t, local);
  const unset = { "machine.proxy": undefined, "machine.trusted_cas": undefined, "logs.destinations": undefined };
  await configure({ ...unset, "machine.time.servers": [GATEWAY] });
  const parameters = { proxy: { https: `http://${GATEWAY}:3128` }, trustedCas: [mirror.caCertificate] };
  await cluster.setRoles(await cluster.addNode({ parameters }), { "kubernetes-worker": true });
  await kubectl.apply(systemPod("second", {}, { nodeName: "m2" }));
  await kubectl.readyPods("app=second", 1);
  t.match(await proxyLog(), /10\.70\.0\.12/);
  const selected = async () => /Selected source (\S+)/.exec(await cairnctl("node", "logs", "m1", "network.time"))?.[1];
  t.equal(await until("chrony to select a source", selected), GATEWAY);
});
