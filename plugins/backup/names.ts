import { createHash } from "node:crypto";
import { originOf } from "cairn-os/plugin/pki";

const NAME = /^cairn-[0-9a-f]{12}-(\d{4})(\d\d)(\d\d)T(\d\d)(\d\d)(\d\d)Z\.age$/;
const ATTACHMENT = /^[a-z0-9.-]+\.(cairn-[^.]+\.age)$/;
/** A file's name has at most 255 bytes. */
const MAX_SUBJECT = 180;

export const stampOf = (time: Date): string => time.toISOString().replace(/[-:]|\.\d+/g, "");

/** How the names of one cluster's backups begin, so that clusters can share a bucket. */
export function namePrefix(caCertificate: Uint8Array): string {
  return `cairn-${originOf(caCertificate).slice(0, 12)}-`;
}

/** The names of one cluster's backups sort by time. */
export function backupName(caCertificate: Uint8Array, time: Date): string {
  return `${namePrefix(caCertificate)}${stampOf(time)}.age`;
}

/** Undefined for a name that is not a backup's. */
export function timeOf(name: string): number | undefined {
  const time = NAME.test(name) ? Date.parse(name.replace(NAME, "$1-$2-$3T$4:$5:$6Z")) : Number.NaN;
  return Number.isNaN(time) ? undefined : time;
}

/** The latest backup that is not dated in the future, so that a clock that was once ahead cannot delay backups. */
export function latestOf(names: readonly string[], nowMs: number): string | undefined {
  return names
    .filter((name) => (timeOf(name) ?? Number.POSITIVE_INFINITY) <= nowMs)
    .sort()
    .at(-1);
}

/** The backups that retention deletes: the oldest, but never `fresh`, whatever time its name has. */
export function surplusOf(names: readonly string[], fresh: string, keep: number): string[] {
  const others = names.filter((name) => name !== fresh && timeOf(name) !== undefined).sort();
  return others.slice(0, Math.max(0, others.length - (keep - 1)));
}

/** An attachment is named as a backup is, with its subject in front. */
export function attachmentPrefix(caCertificate: Uint8Array, subject: string): string {
  if (!/^[a-z0-9][a-z0-9.-]*$/.test(subject)) throw new Error(`"${subject}" cannot be part of a backup's name`);
  const digest = subject.length > MAX_SUBJECT ? createHash("sha256").update(subject).digest("hex").slice(0, 12) : "";
  return `${subject.slice(0, MAX_SUBJECT)}${digest}.${namePrefix(caCertificate)}`;
}

/** Undefined for a name that is not an attachment's. */
export const attachmentTimeOf = (name: string): number | undefined => timeOf(ATTACHMENT.exec(name)?.[1] ?? "");
