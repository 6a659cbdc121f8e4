// The keys in a sandbox cluster's etcd, through the first node's member.
import { EtcdClient } from "../../plugins/consensus/etcd/etcd-client.ts";
import { prefixOf } from "../../plugins/consensus/etcd/store.ts";
import type { RunningCluster } from "./cluster.ts";
import { inside } from "./sandbox-insides.ts";

export const etcdSocket = ({ local, nodes }: RunningCluster): Promise<string> =>
  inside(local, nodes[0], "/run/cairn/plugins/consensus/etcd.sock");

export async function withEtcd<T>(cluster: RunningCluster, work: (kv: EtcdClient["kv"]) => Promise<T>): Promise<T> {
  const etcd = new EtcdClient(`unix://${await etcdSocket(cluster)}`);
  return work(etcd.kv).finally(() => etcd.disconnect());
}

/** Writes past the leader, so only the next one sees it. */
export async function putCuratorKey(cluster: RunningCluster, key: string, value: Buffer): Promise<void> {
  await withEtcd(cluster, (kv) => kv.put({ key: Buffer.from(prefixOf("curator") + key), value }));
}

export async function keysNaming(cluster: RunningCluster, text: string): Promise<string[]> {
  const all = { key: Buffer.from("/"), range_end: Buffer.from("0"), keys_only: true };
  const { kvs } = await withEtcd(cluster, (kv) => kv.range(all));
  return kvs.map(({ key }) => String(key)).filter((key) => key.includes(text));
}

/** By the key's whole name, with its namespace. */
export async function storedValue(cluster: RunningCluster, key: string): Promise<Buffer> {
  return (await withEtcd(cluster, (kv) => kv.range({ key: Buffer.from(key) }))).kvs[0].value;
}
