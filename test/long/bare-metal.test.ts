// Three blank machines become a cluster: one from an ISO with a pairing code, one over the network, one by NoCloud.
import { readFile } from "node:fs/promises";
import t from "tap";
import { stringify } from "yaml";
import { loadContext, saveContext } from "../../cli/contexts/contexts.ts";
import { openSession } from "../../cli/session/session.ts";
import { cairnctl, outputOf, RunningCluster } from "../harness/cluster.ts";
import {
  approved,
  INSTALL_MS,
  noCloudVolume,
  pairingWith,
  registering,
  scratchFile,
  serveImage,
} from "../harness/installing.ts";
import { buildBusybox, Kubectl } from "../harness/kubernetes.ts";
import { testCluster, waitForConsole } from "../harness/machines.ts";
import { WEB } from "../harness/moving-addresses.ts";

const SLOW_MS = 20 * 60_000;
const local = await testCluster(t, { driver: "qemu" });
const run = (...args) => outputOf(cairnctl(...args));

await t.test("a pod runs on each", async (t) => {
  const first = await local.addMachine({ medium: "cd", diskBus: "nvme" });
  const founding = await run("params", "bootstrap", "--hostname", "iso", "--set", "kubernetes.node_names=hostname");
  const pairing = await pairingWith({ local, cairnctl }, first.name);
  await run(
    "node",
    "install",
    ...pairing,
    "--params",
    await scratchFile("first.yaml", `${founding}time: { servers: [] }\n`),
  );
  const [, nodeId] = await waitForConsole(local, first.name, /^ {2}ID +(cairn-\w+)/m, { ms: INSTALL_MS });
  await run("cluster", "claim", "--endpoint", first.endpoint, "--context", local.name, "--timeout", "10m");
  // The host reaches these machines only through the local cluster's forwarded ports.
  await saveContext({ ...(await loadContext(local.name)), localCluster: local.name });
  await local.recordNode(first.name, { nodeId, hostname: "iso" });
  const session = openSession(await loadContext(local.name), 60_000);
  const cluster = new RunningCluster(local, [{ ...first, nodeId, hostname: "iso" }], session);
  t.teardown(() => cluster.close());

  const common = await registering(cluster);
  const rack = await scratchFile(
    "rack.yaml",
    `${await readFile(common, "utf8")}install: { disk: disk.blank }\nhostname: network\n`,
  );
  await serveImage(t, cluster, "--params", rack);
  const second = await local.addMachine({ medium: "network", diskBus: "ahci" });
  await approved(cluster, second.name);
  const seed = await noCloudVolume(common, "nocloud", {
    version: 2,
    ethernets: { any: { match: { name: "en*" }, dhcp4: true } },
  });
  await approved(cluster, (await local.addMachine({ seed })).name);

  const nodes = [
    { match: { hostname: "iso" }, roles: ["consensus", "kubernetes-controller"] },
    { match: { hostname: "*" }, roles: ["kubernetes-worker"] },
  ];
  const settings = { kubernetes: { node_names: "hostname" } };
  await run("apply", "-f", await scratchFile("cluster.yaml", stringify({ settings, nodes })), "--yes");
  await cluster.waitForHealth(SLOW_MS);
  await run("local", "load", (await buildBusybox()).archive);
  const kubectl = await new Kubectl(cluster).connect();
  await kubectl.apply(WEB);
  const pods = await kubectl.readyPods("app=web", 3);
  t.same(pods.map(({ spec }) => spec.nodeName).sort(), ["iso", "network", "nocloud"]);
});
