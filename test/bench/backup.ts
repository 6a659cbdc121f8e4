import { randomBytes } from "node:crypto";
import { join } from "node:path";
import { run } from "../../image/programs.ts";
import { generateKeyPair } from "../../lib/pki/identity.ts";
import { ageRecipient } from "../../plugins/backup-format/age-keys.ts";
import { outputOf, startCluster } from "../harness/cluster.ts";
import { debianTree } from "../harness/debian-programs.ts";
import { scratch } from "../harness/machines.ts";
import { etcdSocket, withEtcd } from "../harness/stored-keys.ts";
import { type Bench, type Row, timed } from "./figures.ts";

const [VALUES, VALUE_BYTES] = [96, 1_000_000];

/** `cluster backup` and etcd's own tools in turn, on one member whose database does not compress. */
export async function backup(bench: Bench): Promise<Row[]> {
  const [cluster, tools] = await Promise.all([startCluster(bench), debianTree("etcd-client", "age")]);
  await withEtcd(cluster, async (kv) => {
    for (let index = 0; index < VALUES; index++) {
      await kv.put({ key: Buffer.from(`/benchmark/${index}`), value: randomBytes(VALUE_BYTES) });
    }
  });
  const [file, snapshot] = [join(scratch, "backup.age"), join(scratch, "snapshot.db")];
  const endpoint = `--endpoints=unix://${await etcdSocket(cluster)}`;
  const recipient = `--recipient=${ageRecipient(generateKeyPair().publicKey)}`;
  // etcdctl writes only to a file, so age reads that.
  const byHand = async (): Promise<void> => {
    await run(join(tools, "usr/bin/etcdctl"), [endpoint, "snapshot", "save", snapshot]);
    await run(join(tools, "usr/bin/age"), [recipient, `--output=${snapshot}.age`, snapshot]);
  };
  const [samples, plain] = [[], []];
  while (samples.length < bench.runs) {
    samples.push((await timed(() => outputOf(cluster.cairnctl("cluster", "backup", file, "--yes")))) / 1000);
    plain.push((await timed(byHand)) / 1000);
  }
  const baseline = { name: "`etcdctl snapshot save` and age", samples: plain };
  return [{ measure: "`cluster backup` of 96 MB", unit: "s", samples, baseline, target: 2 }];
}
