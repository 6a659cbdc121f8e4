// Files that other plugins add to the scheduled backups. Each subject has its own `keep` files.
import { Mutex } from "cairn-os/plugin";
import { loadAgeKeys } from "../backup-format/api.ts";
import type { ScheduledBackups } from "./api.ts";
import { attachmentPrefix, attachmentTimeOf, latestOf, stampOf, timeOf } from "./names.ts";
import { openBucket, type Schedule } from "./schedule.ts";

/** An attachment may be large, and a kubelet evicts pods when under 15% of the disk is free. A sandbox's does not. */
const leaveFree = (sandbox: boolean) => (totalBytes: number) => (sandbox ? 1024 ** 3 : totalBytes / 5);

export function scheduledBackups(schedule: Schedule): ScheduledBackups {
  const { node, curator, backups, config } = schedule;
  const oneAtATime = new Mutex();
  const latest = async (): Promise<string | undefined> =>
    config.get().paused ? undefined : latestOf(await backups.names(), Date.now());

  const attach: ScheduledBackups["attach"] = async (signal, subject, read) => {
    const [since, cluster] = [timeOf((await latest()) ?? ""), await curator.localCluster()];
    if (since === undefined || !cluster) return undefined;
    const prefix = attachmentPrefix(cluster.caCertificate, subject);
    const ofSubject = (names: string[]): string[] => names.filter((name) => name.startsWith(prefix)).sort();
    const isCurrent = (name: string, time = attachmentTimeOf(name) ?? 0): boolean =>
      time >= since && time <= Date.now();
    const stored = ofSubject(await backups.attachments()).findLast((name) => isCurrent(name));
    const name = stored ?? `${prefix}${stampOf(new Date())}.age`;
    const surplusOf = (names: string[]): string[] =>
      ofSubject(names)
        .filter((each) => each !== name)
        .reverse()
        .slice(config.get().keep - 1);
    if (!stored) {
      // Lowering `keep` must make room, even if there is none for a new file yet.
      for (const old of ofSubject(await backups.attachments()).slice(0, -config.get().keep)) await backups.remove(old);
      const recipient = (await loadAgeKeys()).ageRecipient(cluster.ownerPublicKey);
      await backups.add(name, read(recipient), leaveFree(node.sandbox));
    }
    for (const old of surplusOf(await backups.attachments())) await backups.remove(old);
    const bucket = await openBucket(signal, schedule);
    if (bucket) {
      const names = await bucket.names(prefix);
      if (!names.includes(name)) await bucket.upload(name, backups.pathOf(name));
      for (const old of surplusOf(names)) await bucket.remove(old);
    }
    return stored ? undefined : name;
  };
  return { latest, attach: (...args) => oneAtATime.run(() => attach(...args)) };
}
