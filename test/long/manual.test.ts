// Runs the manual's commands as they are written, in sandboxes. Only names, addresses and devices are replaced, and what
// the reader is told to do by hand. Each test builds on those before it.
import { existsSync } from "node:fs";
import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import t from "tap";
import { projectPath } from "../../image/project.ts";
import { LocalCluster } from "../../local/cluster.ts";
import { debianTree } from "../harness/debian-programs.ts";
import { buildBusybox } from "../harness/kubernetes.ts";
import { downAllAfter, waitFor } from "../harness/machines.ts";
import { BLOCKS, blockAt, startShell } from "../harness/manual.ts";
import { S3_KEY, startS3 } from "../harness/s3-server.ts";
import { claim, deploymentUsing } from "../harness/volumes.ts";

downAllAfter(t);

/** These need a machine, or what only its reader has. The named test gives the same commands. */
const ELSEWHERE = {
  "admission: tpm2_createek": "cluster/admission",
  "bare-metal: node install": "long/install",
  "bare-metal: image serve": "long/bare-metal",
  "bare-metal: ssh root": "long/bare-metal",
  "disks: node disks": "long/mirror",
  "hardware: --firmware": "long/drivers",
  "image: --kubernetes": "long/kubernetes-releases",
  "secure-boot: --secure-boot": "long/secure-boot",
  "security: node unlock": "long/encrypted-recovery",
  "tutorial: npm start": "long/tutorial",
  "tutorial: kubectl apply": "long/tutorial",
  "tutorial: local kill": "long/tutorial",
  "tutorial: local down": "long/tutorial",
  "updates: node rollback": "long/rollout",
  "updates: --delta-from": "long/worker-rollout",
  "upgrading: before.age": "long/release-disks",
};
/** Proxmox is not at hand, and the other breaks a copy of the source on purpose. */
const NOT_RUN = ["proxmox: qm create", "testing: unfenced"];

const NAMES = {
  "sudo ": "",
  "npx ": "",
  "local up": "local up --driver sandbox --offline",
  "local down": "local down --yes",
  "/dev/sdX": "disk.raw --yes",
  "rack1-a": "m1",
  "rack1-b": "m2",
};

const { directory, shell } = await startShell(join(await debianTree("etcd-client", "age"), "usr/bin"));
const json = async (command) => JSON.parse(await shell(`cairnctl ${command} -o json`));
const ran = new Set();

function run(where, replacements = {}) {
  const block = blockAt(where);
  ran.add(block);
  for (const text of Object.keys(replacements))
    if (!block.text.includes(text)) throw new Error(`no "${text}" in ${where}`);
  const pairs = Object.entries({ ...replacements, ...NAMES, ...replacements });
  return shell(pairs.reduce((script, [from, to]) => script.replaceAll(from, to), block.text));
}

await t.test("images and parameters", async (t) => {
  downAllAfter(t);
  await run("image: image write");
  t.match(await run("parameters: params check"), /./);
  t.match(await run("security: tpm_mode"), "tpm_mode: required");
  await writeFile(join(directory, "network-config"), "version: 2\nethernets: { eth0: { addresses: [192.0.2.10/24] } }");
  t.match(await run("proxmox: params check"), "192.0.2.10/24");
  await run("image: --without");
});

await t.test("a plugin of one's own", async (t) => {
  downAllAfter(t);
  const plugins = `--plugin ${projectPath("examples/balancer")} --plugin ${projectPath("examples/inventory")}`;
  t.match(await run("plugins: local up", { "--driver sandbox ": "", "--plugin .": plugins }), "over 2 servers");
  await writeFile(join(directory, "key.txt"), "secret\n");
  await run("cluster-file: backup.keep=14", { "rack1-b": "m1" });
  t.match(JSON.parse(await run("cluster-file: --json-schema").then(() => shell("cat cluster.schema.json"))), {
    type: "object",
  });
});

await t.test("a local cluster, and its rebuilding from a survivor", async (t) => {
  downAllAfter(t);
  await run("local-clusters: local isolate", {
    "--control-planes 3": "--control-planes 3 --no-kubernetes",
    "npx cairnctl local down": "",
  });
  await shell("cairnctl cluster health --wait 3m; cairnctl local kill m1 m3");
  await waitFor("the rebuild", () =>
    run("backup: cluster rebuild", { "rebuild m2": "rebuild m2 --yes" }).then(() => true),
  );
  t.equal((await json("cluster info")).consensusMembers.length, 1);
});

/** For a machine that the script itself adds. */
const endpointIn = (name) => `$(cairnctl local list -o json | jq -r '.. | select(.name? == "${name}").endpoint')`;

await t.test("nodes, roles, users and scripts", async (t) => {
  await shell("cairnctl local up --driver sandbox --offline --no-kubernetes");
  const boot = "# Boot the machine, and compare the ID on its console with this list.";
  const listed = await run("cluster: node approve", {
    [boot]: "cairnctl local add --params next.yaml --no-approve",
    "cairn-85e19404": "m2",
  });
  t.match(listed, "m2");
  await run("cluster: role remove");
  await shell("cairnctl node role add m1 consensus --wait; cairnctl node role remove m2 consensus --wait");
  await run("cluster: node label");
  t.match(await run("filters: --filter"), "m1");
  await run("access: user add", { "cairnctl user list": "cairnctl context use local\ncairnctl user list" });
  await run("monitoring: export-tls", { "/etc/prometheus/cairn": "tls", "-R prometheus": "-R root", CLUSTER: "local" });
  for (const where of ["certificates: configure", "space: quota", "scripts: jq", "troubleshooting: support"])
    await run(where);
  t.match(await run("scripts: call Management"), "bootId");
  const { id } = await json("node describe m2");
  const names = { "cairn-85e19404e480f7160ba0e6f0d8df5f0f": id, "192.0.2.11": endpointIn("m2") };
  t.match(await run("troubleshooting: --endpoint", names), "boot");
  await run("network: network get");
  await run("machine: kexec");
  const [key] = (await json("export")).settings.update.trusted_keys;
  await run("updates: OLD_KEY", { OLD_KEY: key, NEW_KEY: Buffer.alloc(32, 1).toString("base64") });
});

await t.test("rotations, and stolen nodes", async (t) => {
  const yes = { "rotate all": "rotate all --yes" };
  await run("rotation: rotate status", yes);
  await shell("cairnctl local add; cairnctl local add; cairnctl local kill m3 m4");
  await run("theft: ^cairnctl node decommission NODE\n$", { NODE: "m3 --yes" });
  await run("rotation: --skip-away", yes);
  await run("theft: NODE\ncairnctl cluster rotate", { NODE: "m4 --yes", ...yes });
  await run("theft: ^cairnctl cluster rotate", yes);
  t.match(await json("cluster health --wait 3m"), { healthy: true });
});

await t.test("Kubernetes and volumes", async (t) => {
  const local = await LocalCluster.open("local");
  await shell("cairnctl node role add m1 kubernetes-worker");
  t.match(await run("kubernetes: kubectl get nodes"), "cairn-");
  for (const where of ["kubernetes: node label", "kubernetes: registry_mirrors", "network-policy: configure"])
    await run(where);
  await run("kubernetes: pod_range_v6");
  await run("addresses: api_address", { "192.0.2.250": "10.70.0.250" });
  await shell(
    `cairnctl cluster configure 'kubernetes.api_server.audit_policy=${JSON.stringify({
      apiVersion: "audit.k8s.io/v1",
      kind: "Policy",
      rules: [{ level: "Metadata" }],
    })}'`,
  );
  t.match(await run("kubernetes-options: --follow", { "--follow": "--follow | head -n 1" }), "audit.k8s.io");

  const objects = [claim("db"), deploymentUsing("db", { nodeSelector: { "topology.kubernetes.io/zone": "b" } })];
  await writeFile(join(directory, "db.json"), JSON.stringify({ apiVersion: "v1", kind: "List", items: objects }));
  await shell(`cairnctl local load ${(await buildBusybox()).archive}
    kubectl create namespace shop; kubectl config set-context --current --namespace shop
    kubectl apply -f db.json; kubectl rollout status deployment/db --timeout 3m
    kubectl scale deployment/db --replicas 0; kubectl wait --for delete pod -l app=db`);
  t.match(
    await run("volumes: volume move", { w2: "m1", "import shop/db db.tar": "import shop/db db.tar --yes" }),
    "shop/db",
  );
  const untilBackedUp = `cairnctl cluster configure backup.interval_seconds=5
    for try in $(seq 60); do cairnctl cluster backups list --volumes | grep volume.shop && break; sleep 1; done
    cairnctl cluster configure backup.paused=true; sleep 5; cairnctl cluster backups list --volumes`;
  await run("volumes: cairn.dev/backup", {
    "cairnctl cluster backups list --volumes": untilBackedUp,
    "volume.shop.db.1a2b3c4d.cairn-0123456789ab-20270101T000000Z.age":
      "$(cairnctl cluster backups list --volumes -o json | jq -r '.[-1].name')",
    "owner.json": `${local.directory}/owner.json --yes`,
  });
  await local.runInSandbox("m1", ["node", "-e", "fs.mkdirSync('/var/lib/old-database')"]);
  t.match(await run("host: node disk", { "old-database": "old-database --yes" }), "old-database");
});

await t.test("backups, a restore and a new cluster", async (t) => {
  const local = await LocalCluster.open("local");
  await run("backup: backups verify", { "fetch m1 prod.age": "fetch m1 prod.age --yes" });
  await run("backup: backups key");
  t.equal((await readFile(join(directory, "snapshot.db"))).readUInt32LE(16), 0xed0cdaed, "it is etcd's database");
  const s3 = await startS3(t, local);
  await s3.ready();
  await writeFile(join(directory, "secret.txt"), S3_KEY.secretKey);
  await writeFile(join(directory, "ca.pem"), s3.caCertificate);
  await run("backup: credentials", {
    AKIAEXAMPLE: S3_KEY.accessKey,
    "https://s3.example.com/vault/prod": s3.secureUrl,
  });
  await shell("cairnctl cluster configure backup.paused=false");
  await waitFor("a backup in the bucket", async () => (await s3.names()).length > 0);
  await shell("cairnctl cluster configure backup.paused=true");
  await run("space: node disk", { "remove m1 plugins/backup": "remove m1 plugins/backup --yes" });

  await shell("cairnctl cluster backup prod.age --yes; cairnctl local kill m1 m2");
  const boot = "# boot a blank machine with these";
  await run("backup: cluster restore", {
    [boot]: "\ncairnctl local add --params restore.yaml",
    "192.0.2.20": `${endpointIn("m5")} --yes`,
  });
  t.match(await json("node describe rack1-d"), { hostname: "rack1-d" });
  await shell("rm cairn-1.4.0.*");
  await run("cluster: cluster claim", {
    "# Boot the machine. Its console shows its address.": "cairnctl local add --params first.yaml",
    "192.0.2.10": endpointIn("m6"),
  });
});

await t.test("every block of the manual has been run, or is accounted for", async (t) => {
  const excused = [...Object.keys(ELSEWHERE), ...NOT_RUN].map(blockAt);
  const texts = new Set([...ran, ...excused].map(({ text }) => text));
  t.same(
    BLOCKS.filter(({ text }) => !texts.has(text)),
    [],
  );
  t.same(
    Object.values(ELSEWHERE).filter((name) => !existsSync(projectPath(`test/${name}.test.ts`))),
    [],
  );
});
