// Takes backups. This plugin is not a role: it runs wherever consensus does. The backups on a node's disk are kept when
// the node loses that role, because only the owner can read them and they may be the last copies.
// backups.ts serves the RPCs, taking.ts makes one backup, and schedule.ts takes the scheduled ones and copies them to
// the S3 bucket of bucket.ts. attachments.ts adds other plugins' files. cli/ has the commands, including the one that
// restores.

import { definePlugin, describeCall, unrecordedCall } from "cairn-os/plugin";
import { PrivilegedNode } from "cairn-os/plugin/control-plane";
import { BackupsRpc } from "cairn-os/plugin/messages";
import { CONSENSUS_ROLE, Consensus } from "../consensus/api.ts";
import { Curator } from "../curator/api.ts";
import { ScheduledBackups } from "./api.ts";
import { backupSettings } from "./settings.ts";

export default definePlugin({
  name: "backup",
  needs: { node: PrivilegedNode, consensus: Consensus, curator: Curator },
  provides: [ScheduledBackups],
  settings: backupSettings,
  events: [
    describeCall(BackupsRpc.createBackup, ({ allowStale }) => ["backup.create", allowStale && "stale data allowed"]),
    describeCall(BackupsRpc.downloadBackup, ({ name }) => ["backup.download", name]),
    describeCall(BackupsRpc.deleteBackup, ({ name }) => ["backup.delete", name]),
    unrecordedCall(BackupsRpc.listBackups),
    unrecordedCall(BackupsRpc.setBucketCredentials),
  ],
  select: ({ roles }) => (roles.has(CONSENSUS_ROLE) ? true : undefined),
  async start(scope, { directories, provide, node, consensus, curator }) {
    const { runBackups } = await import("./backups.ts");
    provide(scope, ScheduledBackups, runBackups(scope, { scope, node, consensus, curator }, directories.persistent));
  },
});
