// What a worker tells of its pools and volumes: to the leader, to Prometheus and to `node describe`.
import { Notifier, nextChange, type Scope, until } from "cairn-os/plugin";
import type { PrivilegedNode } from "cairn-os/plugin/control-plane";
import { VolumePool, VolumesRpc } from "cairn-os/plugin/messages";
import { formatSize, messageOf } from "cairn-os/plugin/text";
import { LOCAL_POOL } from "../names.ts";
import type { Copies } from "./copies.ts";
import type { Pools } from "./pools.ts";

const LOOK_AGAIN_MS = 15_000;
const RETRY_MS = 2000;
/** Logs and images change the free space all the time, so a smaller change is not reported. */
const NOTABLE_SHARE = 0.02;

async function describePools(copies: Copies, { faults }: Pools): Promise<VolumePool[]> {
  const pools = new Map<string, VolumePool>();
  const named = (name: string): VolumePool =>
    pools.get(name) ?? (pools.set(name, VolumePool.create({ name, faults: [] })).get(name) as VolumePool);
  for (const area of copies.areas.values()) {
    const pool = named(area.pool);
    try {
      const { totalBytes, freeBytes } = await copies.spaceOf(area);
      pool.totalBytes += totalBytes;
      pool.freeBytes += freeBytes;
      pool.largestBytes = Math.max(pool.largestBytes, freeBytes);
    } catch (error) {
      pool.faults.push(`a disk fails: ${messageOf(error)}; check it`);
    }
  }
  for (const { pool, fault } of faults) named(pool).faults.push(fault);
  for (const damage of copies.damage)
    named(LOCAL_POOL).faults.push(`${damage}; delete that volume, and import it from a backup`);
  return [...pools.values()];
}

function differ(before: readonly VolumePool[], now: readonly VolumePool[]): boolean {
  const isSame = ({ name, faults, largestBytes }: VolumePool, index: number): boolean => {
    const old = before[index];
    if (old?.name !== name || old.faults.join() !== faults.join()) return false;
    return Math.abs(old.largestBytes - largestBytes) <= largestBytes * NOTABLE_SHARE;
  };
  return before.length !== now.length || !now.every(isSame);
}

export async function keepReporting(scope: Scope, node: PrivilegedNode, copies: Copies, disks: Pools): Promise<never> {
  const { signal } = scope;
  let pools: VolumePool[] = [];
  const line = ({ name, freeBytes, totalBytes, faults }: VolumePool): [string, string] => [
    `pool ${name}`,
    [`${formatSize(freeBytes)} of ${formatSize(totalBytes)} free`, ...faults].join("; "),
  ];
  node.reports.addStatus(scope, () => ({ volumes: `${copies.all().length}`, ...Object.fromEntries(pools.map(line)) }));
  const gauge = (name: string, help: string, value: (pool: VolumePool) => number) => ({
    ...{ name: `cairn_volume_pool_${name}`, help, type: "gauge" as const },
    read: () => pools.map((pool) => ({ labels: { pool: pool.name }, value: value(pool) })),
  });
  node.metrics.publish(
    scope,
    gauge("size_bytes", "The size of a pool's file systems on this node.", ({ totalBytes }) => totalBytes),
    gauge("free_bytes", "What further volumes may take of a pool on this node.", ({ freeBytes }) => freeBytes),
    gauge("faults", "How many of a pool's disks are missing, failing or left out.", ({ faults }) => faults.length),
  );
  scope.healthy();
  await until(signal, disks.isKnown, Boolean);

  // A leader keeps reports only for its term, and the same node may have the next one.
  const due = new Notifier();
  for (const source of [copies.changed, node.curator.leader, node.curator.confirmed])
    source.subscribe(signal, () => due.notify());
  let told: { readonly pools: VolumePool[]; readonly seen: number } | undefined;
  for (let failures = 0; ; ) {
    const seen = due.get();
    pools = await describePools(copies, disks);
    if (told?.seen !== seen || differ(told.pools, pools)) {
      const report = { pools, copyCount: copies.all().length };
      // The node's own health says when there is no leader, and one of an older version does not know the call.
      told = await node.curator.unary(VolumesRpc.reportPools, report, { signal, timeoutMs: LOOK_AGAIN_MS }).then(
        () => ({ pools, seen }),
        () => undefined,
      );
    }
    failures = told ? 0 : failures + 1;
    if (due.get() !== seen) continue;
    await nextChange(signal, [due], told ? LOOK_AGAIN_MS : Math.min(RETRY_MS * failures, LOOK_AGAIN_MS));
  }
}
