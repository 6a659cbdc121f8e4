// Three controllers and a worker have all their keys replaced, under clients that run throughout.
import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { xsalsa20poly1305 } from "@noble/ciphers/salsa.js";
import t from "tap";
import { toPem } from "../../lib/pki/certificates.ts";
import { identityFile, makeIdentity } from "../../plugins/kubernetes-client/credentials.ts";
import { decodeSecrets, pkiOf } from "../../plugins/kubernetes-cluster/pki.ts";
import { testTool } from "../../setup/test-tools.mjs";
import { CAIRNCTL, startProgram } from "../harness/cairnctl.ts";
import { outputOf, startCluster } from "../harness/cluster.ts";
import { systemPod, useSystemNamespace } from "../harness/host-pods.ts";
import { buildBusybox, Kubectl } from "../harness/kubernetes.ts";
import { scratch } from "../harness/machines.ts";
import { keepCalling } from "../harness/rotations.ts";
import { storedValue } from "../harness/stored-keys.ts";
import { startWriter } from "../harness/writers.ts";

const API_ADDRESS = "10.70.0.250";
const ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount";
/** A write that is under way in the very moment in which the address or etcd's leadership moves. The manual says so. */
const CAUGHT_IN_A_MOVE = /connection reset by peer|raft proposal dropped|etcdserver: request timed out/;
const cluster = await startCluster(t, { controlPlanes: 3, workers: 1, kubernetes: true });
const { local } = cluster;
const [m1, m2, m3, m4] = cluster.nodes;
const cairnctl = (...args) => outputOf(cluster.cairnctl(...args));
await cairnctl("cluster", "configure", `kubernetes.api_address=${API_ADDRESS}`);
await cairnctl("local", "load", (await buildBusybox()).archive);
const kubectl = await new Kubectl(cluster).connect();
await useSystemNamespace(kubectl);
await kubectl.run("create", "secret", "generic", "password", "--from-literal=text=swordfish");
const legacy = {
  name: "legacy",
  namespace: "kube-system",
  annotations: { "kubernetes.io/service-account.name": "default" },
};
await kubectl.until("the objects to be accepted", () =>
  kubectl
    .apply(systemPod("stays", {}, { automountServiceAccountToken: true }), {
      apiVersion: "v1",
      kind: "Secret",
      type: "kubernetes.io/service-account-token",
      metadata: legacy,
    })
    .then(() => true),
);

const container = async () => (await kubectl.readyPods("app=stays", 1))[0].status.containerStatuses[0].containerID;
const legacyToken = async () => Buffer.from((await kubectl.get("secret", "legacy")).data.token, "base64").toString();
const podFile = (name) => kubectl.until(`the pod's ${name}`, () => kubectl.shell("stays", `cat ${ACCOUNT}/${name}`));
const keys = async () => pkiOf(decodeSecrets(await storedValue(cluster, "/pki/kubernetes")));
const containerBefore = await container();
const before = {
  keys: await keys(),
  token: await podFile("token"),
  legacy: await legacyToken(),
};

/** The status with which a program answers, from inside the fabric. */
async function statusAt(url, options) {
  const script = `https.get(process.argv[1], { ...JSON.parse(process.argv[2]), rejectUnauthorized: false },
    ({ statusCode }) => { console.log(statusCode); process.exit(); })`;
  return Number(await local.runInFabric([process.execPath, "-e", script, url, JSON.stringify(options)]));
}
const withToken = (token) => ({ headers: { authorization: `Bearer ${token}` } });
async function asAdministrator({ cluster: ca }) {
  const both = identityFile(await makeIdentity(ca, { commonName: "thief", organization: "system:masters" }));
  return { cert: both, key: both };
}

/** The stock kubectl at the shared address, with a kubeconfig from before the rotation. */
const shared = join(scratch, "shared.kubeconfig");
await writeFile(shared, await cairnctl("kubeconfig", "--stdout", "--server", `https://${API_ADDRESS}:6443`));
const credentialFile = join(scratch, "credential.json");
const config = await readFile(shared, "utf8");
// cairnctl reaches a local cluster only from outside the fabric, so the test runs the credential plugin for kubectl.
await writeFile(
  shared,
  config.replace(/command: .*\n(\s+)args:\n(\s+- .*\n)+/, `command: cat\n$1args: [${credentialFile}]\n`),
);
async function atSharedAddress(...args) {
  const plugin = startProgram(process.execPath, [CAIRNCTL, "kubeconfig", "--credential", `--context=${local.name}`]);
  await writeFile(credentialFile, await outputOf(plugin.ended));
  const cache = `--cache-dir=${join(scratch, "shared-cache")}`;
  return local.runInFabric([testTool("kubectl"), `--kubeconfig=${shared}`, cache, "--request-timeout=60s", ...args]);
}

/**
 * Calls the API's Service from the worker as a pod's program does: it has read the CA once, and reads the token once a
 * minute.
 */
const IN_POD = `const [files, host] = process.argv.slice(1);
  const ca = fs.readFileSync(files + "/ca.crt");
  let token, readAt = -Infinity, calls = 0;
  setInterval(() => {
    if (++calls > 20000) process.exit();
    if (performance.now() - readAt > 60000) [token, readAt] = [fs.readFileSync(files + "/token", "utf8"), performance.now()];
    const say = (what) => console.log(what, new Date().toISOString());
    https.get({ host, path: "/api", ca, agent: false, headers: { authorization: "Bearer " + token } },
      (response) => say(response.resume().statusCode)).on("error", (error) => say(error.code));
  }, 250);`;

async function startPodClient() {
  const { metadata, spec } = await kubectl.get("pod", "stays");
  const files = `/var/lib/kubelet/pods/${metadata.uid}/volumes/kubernetes.io~projected/${spec.volumes[0].name}`;
  const service = await kubectl.get("service", "kubernetes", "--namespace=default");
  const [program, ...args] = await local.sandboxCommand(m4.name, ["node", "-e", IN_POD, files, service.spec.clusterIP]);
  const running = startProgram(program, args);
  return async () => {
    const lines = running.stdout.trim().split("\n");
    process.kill(-running.child.pid, "SIGKILL");
    return { calls: lines.length, faults: lines.filter((line) => !line.startsWith("200 ")) };
  };
}

await t.test("the APIs stay up and no pod restarts while every key is replaced", async (t) => {
  await kubectl.until("the shared address", () => atSharedAddress("get", "nodes"));
  let count = 0;
  const write = () => atSharedAddress("annotate", "namespace", "default", `count=${count++}`, "--overwrite");
  const [outside, stopPodClient, writer] = [
    keepCalling(write, 500),
    await startPodClient(),
    startWriter(cluster, m4.nodeId, "count", 250),
  ];
  const began = performance.now();
  const rotated = await cluster.cairnctl("cluster", "rotate", "all", "--yes");
  const [ofKubectl, ofPod] = [await outside.stop(), await stopPodClient()];
  t.comment(rotated.stderr);
  t.comment(
    `${Math.round((performance.now() - began) / 1000)} s; kubectl: ${ofKubectl.calls} calls; pod: ${ofPod.calls} calls`,
  );
  t.equal(rotated.code, 0);
  t.same(await writer.stop(), []);
  t.comment(`kubectl's failures: ${ofKubectl.faults.length}\n${ofKubectl.faults.join("\n")}`);
  t.same(
    ofKubectl.faults.filter((fault) => !CAUGHT_IN_A_MOVE.test(fault)),
    [],
  );
  t.ok(ofKubectl.faults.length < ofKubectl.calls / 100);
  t.same(ofPod.faults, []);
  t.ok(ofKubectl.calls > 10 && ofPod.calls > 10);
  await cluster.waitForHealth();
  t.equal(await container(), containerBefore);
});

await t.test("the old CA and the old tokens are refused, and pods have the new ones", async (t) => {
  const now = await keys();
  const tokens = { token: await podFile("token"), legacy: await legacyToken() };
  for (const { address } of [m1, m2, m3]) {
    const url = `https://${address}:6443/api`;
    t.equal(await statusAt(url, await asAdministrator(before.keys)), 401);
    t.equal(await statusAt(url, await asAdministrator(now)), 200);
    for (const kind of ["token", "legacy"]) {
      t.same(
        [await statusAt(url, withToken(before[kind])), await statusAt(url, withToken(tokens[kind]))],
        [401, 200],
        kind,
      );
    }
  }
  const kubelet = `https://${m4.address}:10250/pods`;
  t.same(
    [await statusAt(kubelet, await asAdministrator(before.keys)), await statusAt(kubelet, await asAdministrator(now))],
    [401, 200],
  );
  t.equal(await podFile("ca.crt"), toPem(now.cluster.certificate).trim());
  const { data } = await kubectl.get("configmap", "extension-apiserver-authentication");
  t.equal(data["requestheader-client-ca-file"], toPem(now.aggregation.certificate));
  t.match(await kubectl.until("metrics", () => kubectl.run("top", "nodes")), m4.nodeId);
});

await t.test("a kubeconfig from before has the new CA alone once kubectl has run", async (t) => {
  const wanted = btoa(toPem((await keys()).cluster.certificate));
  await kubectl.until("the kubeconfig to follow", async () => {
    await kubectl.run("get", "nodes");
    return (await readFile(kubectl.kubeconfig, "utf8")).includes(`certificate-authority-data: ${wanted}\n`);
  });
  t.notMatch(await readFile(kubectl.kubeconfig, "utf8"), btoa(toPem(before.keys.cluster.certificate)));
});

await t.test("a Secret is stored under the new key alone, and reads as before", async (t) => {
  const box = (await storedValue(cluster, "/kubernetes/secrets/kube-system/password")).subarray(
    "k8s:enc:secretbox:v1:cairn-1:".length,
  );
  const open = ({ encryptionKeys }) =>
    Buffer.from(xsalsa20poly1305(encryptionKeys[0], box.subarray(0, 24)).decrypt(box.subarray(24)));
  t.throws(() => open(before.keys));
  t.match(open(await keys()).toString(), "swordfish");
  t.equal((await kubectl.get("secret", "password")).data.text, btoa("swordfish"));
});
