import { rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import t from "tap";
import { ownSigningKey } from "../../cli/contexts/signing-key.ts";
import { smallBundle } from "../harness/bundles.ts";
import { startCluster } from "../harness/cluster.ts";
import { scratch } from "../harness/machines.ts";
import { bundleWith, deltaBetween } from "../harness/versions.ts";

const cluster = await startCluster(t);
const bundle = join(scratch, "2.bundle");
await writeFile(bundle, smallBundle(await ownSigningKey()));

t.test("a local cluster trusts the user's signing key, and that can be changed", async (t) => {
  const own = Buffer.from((await ownSigningKey()).publicKey).toString("base64");
  t.same((await cluster.json("cluster", "info")).configuration.updateConfig.trustedKeys, [own]);
  const keys = [own, "11qYAYKxCrfVS/7TyWQHOg7hcvPapiMlrwIaaPcHURo="];
  const changed = await cluster.json("cluster", "configure", `update_config.trusted_keys=${JSON.stringify(keys)}`);
  t.same(changed.updateConfig.trustedKeys, keys);
});

t.test("a sandbox refuses updates and rollbacks, for it has no slots", async (t) => {
  for (const command of [
    ["node", "update", "m1", bundle],
    ["node", "rollback", "m1"],
    ["cluster", "update", bundle],
  ]) {
    t.match(await cluster.cairnctl(...command), { code: 1, stderr: /a sandbox has no A\/B slots/ }, command[1]);
  }
  t.match(await cluster.cairnctl("cluster", "update", "status"), { code: 1, stderr: /has had no rolling update/ });
});

t.test("a node tells its programs' own versions, and a rollout that etcd would not survive is refused", async (t) => {
  const { etcd } = (await cluster.json("node", "describe", "m1")).status.components;
  t.match(await cluster.local.runInSandbox("m1", ["etcd", "--version"]), `etcd Version: ${etcd}\n`);
  const newer = await bundleWith({ etcd: "3.99.0" });
  t.match(await cluster.cairnctl("cluster", "update", newer), {
    code: 1,
    stderr: `version 2 is refused: m1 would go from etcd ${etcd} to 3.99.0, and etcd cannot skip`,
  });
});

t.test("a delta from a version that a node does not run gives way to the bundle beside it", async (t) => {
  const next = join(scratch, "3.bundle");
  await writeFile(
    next,
    smallBundle(await ownSigningKey(), (manifest) => ({ ...manifest, version: "3" })),
  );
  const delta = await deltaBetween(bundle, next);
  t.match(await cluster.cairnctl("cluster", "update", delta), {
    stderr: /Sending \S+3\.bundle instead, because .* a delta from version 2, and m1.* runs version .*no A\/B slots/s,
  });
  await rm(next);
  t.match(await cluster.cairnctl("cluster", "update", delta), { code: 1, stderr: /use the \.bundle file\n$/ });
  t.match(await cluster.cairnctl("image", "build", "--delta-from", delta), { code: 2, stderr: /is itself a delta/ });
});

t.test("what is no bundle is refused before anything is sent", async (t) => {
  for (const [path, cause] of [
    [scratch, /not a plain file/],
    [join(scratch, "none"), /no such file/],
    [process.execPath, /not a Cairn update bundle/],
  ]) {
    t.match(await cluster.cairnctl("cluster", "update", path), { code: 1, stderr: cause });
  }
});
