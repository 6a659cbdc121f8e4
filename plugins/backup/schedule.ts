import { derive, type Notifier, nextChange, type Scope, type Watchable } from "cairn-os/plugin";
import { decodeStored } from "cairn-os/plugin/files";
import { BucketCredentials } from "cairn-os/plugin/messages";
import { messageOf } from "cairn-os/plugin/text";
import type { BackupDirectory } from "./backup-directory.ts";
import type { Bucket } from "./bucket.ts";
import { backupName, latestOf, namePrefix, surplusOf, timeOf } from "./names.ts";
import type { BackupSettings } from "./settings.ts";
import { type BackupNeeds, takeBackup } from "./taking.ts";

export const CREDENTIALS_KEY = "backup/bucket-credentials";
const TRY_AGAIN_MS = 60_000;
/** The schedule waits no longer than this at a time, because the clock may be set while a timer runs. */
const LONGEST_WAIT_MS = 10 * 60_000;

export interface Schedule extends BackupNeeds {
  readonly backups: BackupDirectory;
  /** With its defaults filled in. */
  readonly config: Watchable<BackupSettings>;
  /** Notified when there is a new backup to upload, or there are new credentials for the bucket. */
  readonly news: Notifier;
}

/** Takes a backup whenever the last is an interval old, and after a rotation. The first is due an interval after the role was given. */
export async function keepSchedule(scope: Scope, schedule: Schedule): Promise<never> {
  const { node, consensus, backups, config, news } = schedule;
  const since = await backups.changedAt();
  // A backup's name has its time in whole seconds.
  const rotatedAt = derive(
    scope.signal,
    [node.view],
    () => Number(node.view.get()?.access?.rotatedAt?.seconds ?? 0) * 1000,
  );
  const step = async (): Promise<number> => {
    const { interval_seconds: intervalSeconds, keep, paused } = config.get();
    const caCertificate = node.credentials.get()?.caCertificate;
    if (paused || !caCertificate) return LONGEST_WAIT_MS;
    const time = new Date();
    const last = timeOf(latestOf(await backups.names(), +time) ?? "") ?? (since <= +time ? since : 0);
    // Nodes that have followed a rotation cannot return to a cluster that is restored from before it.
    const lacksNewKeys = last < rotatedAt.get() && rotatedAt.get() <= +time;
    const dueInMs = lacksNewKeys ? 0 : last + intervalSeconds * 1000 - +time;
    if (dueInMs > 0) return Math.min(dueInMs, LONGEST_WAIT_MS);
    // Waits for a quorum, because backups of a member that has lost it would push the good ones out of retention.
    await consensus.running(scope.signal);
    const name = backupName(caCertificate, new Date());
    await backups.add(name, takeBackup(scope.signal, schedule, { time: new Date(), allowStale: false }));
    scope.log.info("took %s", name);
    for (const old of surplusOf(await backups.names(), name, keep)) await backups.remove(old);
    news.notify();
    return 0;
  };
  for (scope.healthy(); ; ) {
    const seen = config.get();
    let waitMs = Math.min(TRY_AGAIN_MS, seen.interval_seconds * 1000);
    try {
      waitMs = await step();
      scope.healthy();
    } catch (error) {
      scope.signal.throwIfAborted();
      scope.problem(`cannot take a scheduled backup: ${messageOf(error)}`);
    }
    if (config.get() === seen) await nextChange(scope.signal, [config, rotatedAt], waitMs);
  }
}

/** Undefined unless this node leads, and is to copy backups to a bucket. */
export async function openBucket(
  signal: AbortSignal,
  { node, curator, config }: Schedule,
): Promise<Bucket | undefined> {
  const [{ s3, paused }, term] = [config.get(), curator.term.get()];
  if (!term || !s3?.url || paused) return undefined;
  const [entry] = (await term.state.transact([{ list: CREDENTIALS_KEY }])).entries;
  if (!entry) throw new Error('it has no credentials; give them with "cairnctl cluster backups credentials"');
  const [{ Bucket }, { egressOf }] = [await import("./bucket.ts"), await import("../cairn-machine/api.ts")];
  return new Bucket(signal, s3, decodeStored(BucketCredentials, entry.key, entry.value), egressOf(node));
}

/**
 * On the leader, copies the latest backup to the bucket, unless the bucket has one as new, and deletes the bucket's
 * surplus backups.
 */
export async function keepBucket(scope: Scope, schedule: Schedule): Promise<never> {
  const { node, curator, backups, config, news } = schedule;
  const step = async (): Promise<void> => {
    const [{ keep }, caCertificate] = [config.get(), node.credentials.get()?.caCertificate];
    const bucket = caCertificate && (await openBucket(scope.signal, schedule));
    if (!bucket) return;
    const names = await bucket.names(namePrefix(caCertificate));
    const name = latestOf(await backups.names(), Date.now());
    if (!name || name < (latestOf(names, Date.now()) ?? "")) return;
    if (!names.includes(name)) {
      await bucket.upload(name, backups.pathOf(name));
      scope.log.info("uploaded %s", name);
    }
    for (const old of surplusOf(names, name, keep)) await bucket.remove(old);
  };
  const sources = [config, news, curator.term];
  for (scope.healthy(); ; ) {
    const seen = sources.map((source) => source.get());
    let waitMs: number | undefined;
    try {
      await step();
      scope.healthy();
    } catch (error) {
      scope.signal.throwIfAborted();
      scope.problem(`cannot copy backups to the bucket: ${messageOf(error)}`);
      waitMs = TRY_AGAIN_MS;
    }
    if (sources.every((source, index) => source.get() === seen[index])) await nextChange(scope.signal, sources, waitMs);
  }
}
