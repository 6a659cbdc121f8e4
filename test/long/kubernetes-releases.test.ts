// Other releases of Kubernetes, and programs of the user's own, in sandboxes.
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import t from "tap";
import { buildRoot } from "../../image/build.ts";
import { readOwnPrograms } from "../../image/own-programs.ts";
import { runFrom } from "../../image/programs.ts";
import { cairnctl, outputOf, startCluster } from "../harness/cluster.ts";
import { configuring } from "../harness/configuring.ts";
import { debianTree } from "../harness/debian-programs.ts";
import { systemPod, useSystemNamespace } from "../harness/host-pods.ts";
import { buildBusybox, Kubectl, releaseOf } from "../harness/kubernetes.ts";
import { scratch } from "../harness/machines.ts";
import { bundleWith } from "../harness/versions.ts";

const { archive } = await buildBusybox();
const debian = await debianTree("runc");
const runc = join(debian, "usr/sbin/runc");

async function runningPod(t, options) {
  const cluster = await startCluster(t, { kubernetes: true, ...options });
  await outputOf(cluster.cairnctl("local", "load", archive));
  const kubectl = await new Kubectl(cluster).connect();
  await useSystemNamespace(kubectl);
  await kubectl.until("the pod to be accepted", () => kubectl.apply(systemPod("one")).then(() => true));
  await kubectl.readyPods("app=one", 1);
  return { cluster, kubectl, version: (await kubectl.get("nodes")).items[0].status.nodeInfo.kubeletVersion };
}

await t.test("1.32 runs a pod, with Debian's runc for conda-forge's, and cannot skip to 1.34", async (t) => {
  const ownPrograms = await readOwnPrograms([`runc=${runc}`]);
  const { cluster, version } = await runningPod(t, { ...releaseOf("1.32"), ownPrograms });
  t.match(version, /^v1\.32/);
  const { components } = (await cluster.record(cluster.nodes[0])).status;
  const [line] = (await runFrom(debian, "usr/sbin/runc", ["--version"])).split("\n");
  t.match(line, `runc version ${components.runc}`);
  t.match(await cluster.local.runInSandbox("m1", ["runc", "--version"]), line);
  const outcome = await cluster.cairnctl(
    "cluster",
    "update",
    await bundleWith({ ...components, kubernetes: "1.34.3" }),
  );
  t.match(outcome, { code: 1, stderr: /cannot skip a minor version/ });
});

await t.test("1.33 runs a pod, and an update warns of an API in use that 1.34 has removed", async (t) => {
  const { cluster, kubectl, version } = await runningPod(t, releaseOf("1.33"));
  t.match(version, /^v1\.33/);
  const api = "admissionregistration.k8s.io/v1beta1";
  await outputOf(configuring(cluster, { "kubernetes.api_server.arguments": { "runtime-config": `${api}=true` } }));
  await kubectl.run("get", `--raw=/apis/${api}/validatingadmissionpolicies`);
  const { components } = (await cluster.record(cluster.nodes[0])).status;
  const { stderr } = await cluster.cairnctl(
    "cluster",
    "update",
    await bundleWith({ ...components, kubernetes: "1.34.3" }),
  );
  t.match(stderr, /Warning: a client still uses .*validatingadmissionpolicies.*1\.34 has removed/);
});

await t.test("image build refuses a release or a component that cannot work, and says why", async (t) => {
  const { tree } = await buildRoot({ onProgress: () => {}, ...releaseOf("1.33") });
  const script = join(scratch, "script");
  await writeFile(script, "#!/bin/sh\n");
  for (const [flags, message] of [
    [["--kubernetes=1.31"], /1\.32, 1\.33, 1\.34/],
    [["--kubernetes=1.33", "--without=kubernetes"], /--without leaves out/],
    [["--component=runc"], /NAME=FILE/],
    [[`--component=runc=${script}`], /must be a Linux program/],
    [[`--component=crun=${runc}`], /no "crun" to replace.*etcd.*kubelet/],
    [[`--component=kubelet=${join(tree, "usr/bin/kubelet")}`], /one minor version.*kubelet 1\.33/],
  ]) {
    const { code, stderr } = await cairnctl("image", "build", `--out=${scratch}`, ...flags);
    t.match({ failed: code !== 0, stderr }, { failed: true, stderr: message });
  }
});
