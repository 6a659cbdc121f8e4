import {
  confirm,
  contextIfAny,
  download,
  factSheet,
  formatTime,
  type Member,
  membersFor,
  nameOf,
  type OutputOptions,
  progress,
  reachNode,
  readUserText,
  refuseSharedOutput,
  type Session,
  show,
  type Target,
  table,
  toJson,
  UsageError,
} from "cairn-os/plugin/commands";
import { ownerFor, ownersIn } from "cairn-os/plugin/contexts";
import { BackupsRpc, Health, StoredBackup } from "cairn-os/plugin/messages";
import { fingerprint } from "cairn-os/plugin/pki";
import { formatSize, messageOf } from "cairn-os/plugin/text";
import type { Command } from "commander";
import { loadAgeKeys } from "../../backup-format/api.ts";
import { type BackupTrust, checkBackup } from "./backup-file.ts";

const MAX_SECRET_BYTES = 1024;

export async function backup(session: Session, file: string, flags: OutputOptions & { from?: string; yes?: boolean }) {
  const { from } = flags;
  refuseSharedOutput(file, flags.output);
  const target = from === undefined ? undefined : await reachNode(session, from);
  const request = { nodeId: target?.id, allowStale: target !== undefined };
  const caller = target?.caller ?? session.client;
  const options = { ...flags, what: "A backup", note: " Only the owner key opens it." };
  await download(
    file,
    (signal) => caller.stream(BackupsRpc.createBackup, request, { signal, isDownload: true }),
    options,
  );
}

async function backupsOn({ id, caller, timeoutMs }: Member, volumes = false): Promise<StoredBackup[]> {
  const { backups, attachments } = await caller.unary(BackupsRpc.listBackups, { nodeId: id }, { timeoutMs });
  return volumes ? attachments : backups;
}

export async function list(
  session: Session,
  name: string | undefined,
  { output, volumes }: OutputOptions & { volumes?: boolean },
): Promise<void> {
  const members = await membersFor(session, name);
  const ask = async (member: Member): Promise<StoredBackup[]> => {
    if (name !== undefined) return backupsOn(member, volumes);
    const isSilent = member.record?.health === Health.HEARTBEAT_TIMEOUT;
    return (isSilent ? Promise.reject(new Error("it sends no heartbeats")) : backupsOn(member, volumes)).catch(
      (error) => {
        progress(`${nameOf(member)} is left out: ${messageOf(error)}`);
        return [];
      },
    );
  };
  const all = (await Promise.all(members.map(ask))).flat().sort((a, b) => a.name.localeCompare(b.name));
  const row = ({ nodeId, name, time, sizeBytes }: StoredBackup): string[] => [
    members.find(({ id }) => id === nodeId)?.hostname ?? nodeId,
    name,
    formatTime(time),
    formatSize(sizeBytes),
  ];
  const json = all.map((each) => toJson(StoredBackup, each));
  show(output, json, () => table([["MEMBER", "NAME", "TIME", "SIZE"], ...all.map(row)]));
}

export async function fetch(
  target: Target,
  file: string,
  flags: OutputOptions & { name?: string; yes?: boolean },
): Promise<void> {
  refuseSharedOutput(file, flags.output);
  const name = flags.name ?? (await backupsOn(target)).at(-1)?.name;
  if (name === undefined) throw new Error(`${nameOf(target)} has no scheduled backup yet.`);
  const request = { nodeId: target.id, name };
  const options = { ...flags, what: "A backup" };
  await download(
    file,
    (signal) => target.caller.stream(BackupsRpc.downloadBackup, request, { signal, isDownload: true }),
    options,
  );
}

export async function remove(target: Target, name: string, { output, yes }: OutputOptions & { yes?: boolean }) {
  await confirm(`Delete ${name} from ${nameOf(target)}?`, yes);
  await target.caller.unary(BackupsRpc.deleteBackup, { nodeId: target.id, name }, { timeoutMs: target.timeoutMs });
  show(output, { name, outcome: "deleted" }, () => `Deleted ${name} from ${nameOf(target)}.`);
}

export async function verify(file: string, flags: BackupTrust & OutputOptions, command: Command): Promise<void> {
  const { manifest } = await checkBackup(file, flags, await contextIfAny(command));
  const { nodeId, epoch, snapshotBytes } = manifest;
  const [time, caFingerprint] = [manifest.time.toISOString(), fingerprint(manifest.caCertificate)];
  show(flags.output, { time, nodeId, epoch, caFingerprint, snapshotBytes }, () =>
    factSheet({
      Backup: "whole, and signed by the cluster",
      Taken: `${time}, on ${nodeId}`,
      "CA fingerprint": caFingerprint,
      Snapshot: formatSize(snapshotBytes),
    }),
  );
}

export async function credentials(
  { client }: Session,
  accessKeyId: string | undefined,
  { secretFile, forget = false, output }: OutputOptions & { secretFile: string; forget?: boolean },
): Promise<void> {
  if (forget === !!accessKeyId) throw new UsageError("Give either an access key ID or --forget.");
  if (!forget && secretFile === "-" && process.stdin.isTTY) progress("Paste the secret access key, then press Ctrl-D.");
  const secretAccessKey = forget ? "" : (await readUserText(secretFile, MAX_SECRET_BYTES)).trim();
  await client.unary(BackupsRpc.setBucketCredentials, { accessKeyId, secretAccessKey });
  const outcome = forget ? "forgotten" : "stored";
  show(output, { outcome }, () => `The bucket's credentials are ${outcome}.`);
}

export async function key({ owner, output }: BackupTrust & OutputOptions, command: Command): Promise<void> {
  const { ageIdentity } = await loadAgeKeys();
  const all = ownersIn(await ownerFor(owner, await contextIfAny(command))).map(({ keys }) => ageIdentity(keys));
  const [identity, ...formerIdentities] = all;
  show(output, { identity, ...(all.length > 1 && { formerIdentities }) }, () => all.join("\n"));
}
