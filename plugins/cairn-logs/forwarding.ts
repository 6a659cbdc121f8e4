// Follows the node's logs once for each destination. While a receiver is slow or away, entries wait in that reader's
// bounded buffer, and those that it pushes out are counted.
import { createHash } from "node:crypto";
import { join } from "node:path";
import {
  derive,
  type LogEntry,
  restartOnChange,
  retry,
  type Scope,
  type StartContext,
  sleep,
  Value,
  withDeadline,
  writeAtomically,
} from "cairn-os/plugin";
import type { PrivilegedNode } from "cairn-os/plugin/control-plane";
import { readIfPresent } from "cairn-os/plugin/files";
import { messageOf } from "cairn-os/plugin/text";
import { type Egress, followEgress } from "../cairn-machine/api.ts";
import { otlpSender } from "./otlp.ts";
import { BATCH_MS, type Sender } from "./sender.ts";
import type { Destination } from "./settings.ts";
import { syslogSender } from "./syslog.ts";

const BATCH_ENTRIES = 200;
/** Entries gather for this long between two batches. */
const PAUSE_MS = 200;
const retryPause = (pauses: number): number => Math.min(10_000, 250 * 2 ** pauses);

/** It is kept in memory's file system, so that a restart of the plugin neither repeats entries nor resets the counts. */
interface Tally {
  /** The sequence number of the first entry that is still to be sent. */
  next: number;
  sent: number;
  dropped: number;
}

interface Route {
  readonly destination: Destination;
  readonly tally: Tally;
  readonly fault: Value<string | undefined>;
}

async function forward(scope: Scope, node: PrivilegedNode, { destination, tally, fault }: Route, egress: Egress) {
  const { signal } = scope;
  const [url, origin] = [new URL(destination.url), { id: node.id, hostname: node.facts.get()?.hostname || node.id }];
  let sender: Sender | undefined;
  scope.defer(() => sender?.close());
  const attempt = (entries: readonly LogEntry[]): Promise<number> => {
    sender ??= url.protocol.startsWith("syslog")
      ? syslogSender(url, origin, egress)
      : otlpSender(destination, origin, egress);
    const { send } = sender;
    return withDeadline(signal, BATCH_MS, "the receiver", (limited) => send(limited, entries));
  };
  const onFailure = (error: unknown): void => {
    sender?.close();
    sender = undefined;
    // It is said once, because the line itself must be sent too.
    if (!fault.get()) scope.log.warn("cannot send to %s: %s", destination.url, messageOf(error));
    fault.set(messageOf(error));
  };
  const onDropped = (count: number): void => void (tally.dropped += count);
  scope.healthy();
  for await (const { entries } of node.followLogs(signal, destination.level, onDropped)) {
    const due = entries.filter(({ sequence }) => sequence >= tally.next);
    for (let batch: LogEntry[]; (batch = due.splice(0, BATCH_ENTRIES)).length > 0; ) {
      const refused = await retry(signal, retryPause, () => attempt(batch), onFailure);
      fault.set(refused > 0 ? "it refuses entries" : undefined);
      tally.next = (batch.at(-1)?.sequence ?? 0) + 1;
      tally.sent += batch.length - refused;
      tally.dropped += refused;
    }
    await sleep(signal, PAUSE_MS);
  }
}

export async function forwardLogs(
  scope: Scope,
  { node, config, directories }: StartContext<readonly Destination[]> & { readonly node: PrivilegedNode },
): Promise<void> {
  const egress = followEgress(scope.signal, node);
  const routes: Route[] = [];
  for (const [index, destination] of config.entries()) {
    const file = join(directories.runtime, createHash("sha256").update(destination.url).digest("hex"));
    const stored = await readIfPresent(file);
    const tally: Tally = stored ? JSON.parse(stored.toString()) : { next: 0, sent: 0, dropped: 0 };
    const route = { destination, tally, fault: new Value<string | undefined>(undefined) };
    routes.push(route);
    scope.defer(() => writeAtomically(file, JSON.stringify(tally)));
    const warning = () => route.fault.get() && `its logs do not reach ${destination.url}: ${route.fault.get()}`;
    node.reports.addWarning(scope, derive(scope.signal, [route.fault], warning));
    restartOnChange(scope, `destination-${index + 1}`, { sources: [egress], read: () => egress.get() }, (own, how) =>
      forward(own, node, route, how),
    );
  }
  const counter = (name: "sent" | "dropped", help: string) => ({
    ...{ name: `cairn_log_entries_${name}_total`, help, type: "counter" as const },
    read: () =>
      routes.map(({ destination, tally }) => ({ labels: { destination: destination.url }, value: tally[name] })),
  });
  node.metrics.publish(
    scope,
    counter("sent", "Log entries that a destination has taken."),
    counter("dropped", "Log entries that a destination was too slow for, or refused."),
  );
  const line = ({ destination, tally }: Route) => [destination.url, `${tally.sent} sent, ${tally.dropped} dropped`];
  node.reports.addStatus(scope, () => Object.fromEntries(routes.map(line)));
}
