import t from "tap";
import { GATEWAY } from "../../local/record/address-plan.ts";
import { outputOf, startCluster } from "../harness/cluster.ts";
import { configuring } from "../harness/configuring.ts";

const cluster = await startCluster(t, { workers: 1 });
const forApi = (...hosts) => ({ "firewall.rules": [{ ports: [7835], from: hosts.map((host) => `${host}/32`) }] });

await t.test("a rule that shuts a worker out is taken back", async (t) => {
  t.match(await configuring(cluster, forApi(GATEWAY)), { code: 1, stderr: /m1 refused firewall\.rules.*taken back/s });
  await t.resolves(cluster.waitForHealth());
});

await t.test("so is one that shuts the operator out", async (t) => {
  const outcome = await configuring(cluster, forApi(...cluster.nodes.map(({ address }) => address)));
  t.match(outcome, { code: 1, stderr: /refused firewall\.rules.*taken back/s });
  await t.resolves(cluster.waitForHealth());
});

await t.test("one that lets the operator and the worker in is kept, over a reboot too", async (t) => {
  await outputOf(configuring(cluster, forApi(GATEWAY, cluster.nodes[1].address)));
  await outputOf(cluster.cairnctl("node", "reboot", "m1", "--wait", "2m"));
  await cluster.waitForHealth();
  t.match(await cluster.local.runInSandbox("m1", ["nft", "list", "ruleset"]), /tcp dport 7835 drop/);
});
