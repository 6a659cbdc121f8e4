// Follows settings that go to one node at a time, until all nodes have them or they have been taken back.
import type { Group } from "../../lib/settings/schema.ts";
import { leavesOf } from "../../lib/settings/section.ts";
import { printable } from "../../lib/text/text.ts";
import { SettingsRpc } from "../../proto/generated/index.ts";
import { explainingInterrupt, progress } from "../output/terminal.ts";
import { NotYet, waitUntil } from "../output/waiting.ts";
import type { Session } from "../session/session.ts";
import { showWarnings } from "./changes.ts";

/** Each node's turn has a deadline of its own, so this ends only a wait for a cluster that has stopped answering. */
const PATIENCE_MS = 24 * 60 * 60_000;
const INTERRUPTED =
  'The nodes go on trying the settings, but a cluster of one node takes them back, and any cluster does those of the firewall. "cairnctl cluster health --wait" follows that.';

/** `paths` are those of settings, of groups of them, or of keys of maps. */
function hasTrial(root: Group, paths: readonly string[]): boolean {
  const touches = (a: string, b: string): boolean => `${a}.`.startsWith(`${b}.`) || b.startsWith(`${a}.`);
  return leavesOf("", root.fields).some(
    ({ path, setting }) => setting.trial && paths.some((each) => touches(each, path)),
  );
}

/** Makes a change of these paths, and throws if it has a trial which fails. */
export async function followingTrial<T>(
  { client }: Session,
  root: Group,
  paths: readonly string[],
  change: () => Promise<T>,
): Promise<T> {
  if (!hasTrial(root, paths)) return change();
  const before = await client.unary(SettingsRpc.getSettingsProgress, {});
  const result = await change();
  const patience = { ms: PATIENCE_MS, onProgress: progress };
  const { takenBack, cause, warnings } = await explainingInterrupt(INTERRUPTED, () =>
    waitUntil("the nodes to try the settings", patience, async (call) => {
      const now = await client.unary(SettingsRpc.getSettingsProgress, {}, call);
      if (now.waitingFor) throw new NotYet(`it waits for ${printable(now.waitingFor)}`);
      return now;
    }),
  );
  if (takenBack > before.takenBack) {
    throw new Error(
      `${printable(cause)}\nThe settings that have a trial were taken back, on every node. Any others stay.`,
    );
  }
  showWarnings(warnings.filter((warning) => !before.warnings.includes(warning)).map(printable));
  return result;
}
