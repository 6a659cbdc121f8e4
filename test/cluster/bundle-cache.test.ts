// The leader's own delivery code runs here, with its credentials, against real nodes. A sandbox has no slots, so each
// delivery ends in that refusal, after the copy has been made. test/long/worker-rollout.test.ts has whole updates.
import { hash, randomUUID } from "node:crypto";
import { mkdtemp, readdir, readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import t from "tap";
import { joinUpload } from "../../lib/bundle/pieces.ts";
import { openBundle } from "../../lib/bundle/reader.ts";
import { generateKeyPair } from "../../lib/pki/identity.ts";
import { upload } from "../../lib/rpc/channel.ts";
import { Code } from "../../lib/rpc/status.ts";
import { BundleCache } from "../../plugins/cairn-bundle-cache/cache.ts";
import { Delivery } from "../../plugins/rollout/delivery.ts";
import { BundleCacheRpc } from "../../proto/generated/index.ts";
import { inPieces, smallBundle } from "../harness/bundles.ts";
import { startCluster } from "../harness/cluster.ts";
import { scratch, waitFor } from "../harness/machines.ts";
import { enrolledCredentials, inside } from "../harness/sandbox-insides.ts";
import { moveToSmallDisk } from "../harness/small-disk.ts";

const cluster = await startCluster(t, { workers: 2 });
const [leader, first, second] = cluster.nodes;
const services = async (name) => (await cluster.cairnctl("node", "services", name)).stdout;
// The host's own disk may be too full for a copy.
for (const { name } of [first, second]) {
  await cluster.local.kill(name);
  await moveToSmallDisk(t, await cluster.local.machine(name), 2 ** 30);
  await cluster.local.start(name);
  await waitFor(`${name} to run the cache`, async () => /cairn-bundle-cache/.test(await services(name)));
}
const asLeader = await enrolledCredentials(cluster.local, leader);
const keys = generateKeyPair();
const bundle = smallBundle(keys);
const { header } = await openBundle(inPieces(bundle));
const never = new AbortController().signal;
const copyOn = (node, id) => inside(cluster.local, node, `/data/plugins/cairn-bundle-cache/${id}`);

function rollout() {
  const seen = { rolloutId: randomUUID(), uploads: 0, warnings: [] };
  const updated = [];
  const read = () => {
    seen.uploads++;
    return inPieces(bundle);
  };
  const delivery = new Delivery({
    rolloutId: seen.rolloutId,
    bundles: { describe: async () => ({ header }), read },
    updated: () => updated,
    warn: (message) => seen.warnings.push(message),
  });
  async function deliver(t, node) {
    const { bootId, externalAddress: address } = (await cluster.record(node)).status;
    const participant = { id: node.nodeId, name: node.name, bootId, member: false };
    await t.rejects(delivery.write(cluster.channelTo(node, asLeader), participant, never), /no A\/B slots/);
    t.same(await readFile(await copyOn(node, seen.rolloutId)), bundle, `${node.name} has the whole bundle`);
    updated.push({ id: node.nodeId, address });
  }
  return { seen, deliver };
}

await t.test("the leader sends a bundle once, and the next node fetches it from the first", async (t) => {
  const { seen, deliver } = rollout();
  await deliver(t, first);
  await deliver(t, second);
  t.strictSame([seen.uploads, seen.warnings], [1, []]);
});

for (const [what, bytes, cause] of [
  ["another signed bundle", smallBundle(keys, (same) => ({ ...same, version: "1" })), "not the rollout's bundle"],
  ["a damaged copy", Buffer.concat([bundle.subarray(0, -1), Buffer.from([~bundle.at(-1)])]), "has been altered"],
]) {
  await t.test(`a node that offers ${what} is passed over`, async (t) => {
    const { seen, deliver } = rollout();
    await deliver(t, first);
    await writeFile(await copyOn(first, seen.rolloutId), bytes);
    await deliver(t, second);
    t.equal(seen.uploads, 2);
    t.match(seen.warnings.join(), new RegExp(`${first.nodeId} gave no sound copy: .*${cause}`));
    t.same(await readdir(await copyOn(second, "")), [seen.rolloutId], "the earlier rollout's copy is gone");
  });
}

await t.test("only the control plane has a node keep or stage a bundle, and only under a rollout's ID", async (t) => {
  const channel = cluster.channelTo(second, await enrolledCredentials(cluster.local, first));
  const request = { rolloutId: randomUUID(), headerSha256: hash("sha256", header, "buffer") };
  const denied = { code: Code.PERMISSION_DENIED };
  await t.rejects(upload(channel, BundleCacheRpc.cacheBundle, joinUpload(request, inPieces(bundle))), denied);
  await t.rejects(channel.unary(BundleCacheRpc.stageCachedBundle, request), denied);
  const outside = channel.stream(BundleCacheRpc.readCachedBundle, { rolloutId: "../../node/node" });
  await t.rejects(outside.next(), { code: Code.INVALID_ARGUMENT });
});

await t.test("a copy is not made on a disk that it would crowd, and is removed once it goes unused", async (t) => {
  const directory = await mkdtemp(join(scratch, "cache-"));
  const [cache, id, digest] = [new BundleCache(directory), randomUUID(), hash("sha256", header, "buffer")];
  const huge = async () => ({ header, manifest: { system: [{ packedSize: 2 ** 50 }], kernel: [] } });
  await t.rejects(cache.keep(id, digest, huge), { code: Code.RESOURCE_EXHAUSTED });
  await writeFile(join(directory, id), bundle);
  const stop = new AbortController();
  const expiring = cache.expire(stop.signal, 50);
  await waitFor("the copy to be removed", async () => (await readdir(directory)).length === 0);
  stop.abort(new Error("stopped"));
  await t.rejects(expiring, /stopped/);
});
