import { readdir } from "node:fs/promises";
import { derive, execute, type LocalNode, type Metric, repeat, type Scope, sleep, Value } from "cairn-os/plugin";
import { messageOf } from "cairn-os/plugin/text";
import { type Reading, readingOf, warningFor } from "./readings.ts";

/** The boot goes first. */
const FIRST_MS = 20_000;
const EVERY_MS = 10 * 60_000;
/** smartctl's exit status is a set of findings, which its output has too. */
const ANY_STATUS = Array.from({ length: 256 }, (_, status) => status);

const METRICS: readonly (readonly [name: string, help: string, read: (reading: Reading) => number | undefined])[] = [
  ["passing", "Whether the disk passes its own SMART assessment.", ({ isPassing }) => Number(isPassing)],
  ["temperature_celsius", "The disk's temperature.", ({ celsius }) => celsius],
  ["power_on_seconds", "How long the disk has had power in its life.", ({ powerOnSeconds }) => powerOnSeconds],
  ["wear_ratio", "The part of its rated writes that the disk has used.", ({ wearRatio }) => wearRatio],
  ["media_errors", "Media errors, or sectors that the disk has replaced.", ({ mediaErrors }) => mediaErrors],
  [
    "unreadable_sectors",
    "Sectors that could not be read and are not replaced.",
    ({ unreadableSectors }) => unreadableSectors,
  ],
];

async function readDisks(scope: Scope, before: readonly Reading[]): Promise<Reading[]> {
  const readings: Reading[] = [];
  for (const disk of (await readdir("/sys/block")).filter((name) => /^(sd[a-z]+|nvme\d+n\d+)$/.test(name)).sort()) {
    const args = ["--json", "--nocheck=standby", "--info", "--health", "--attributes", `/dev/${disk}`];
    const { stdout } = await execute(scope, "smartctl", args, { accept: ANY_STATUS });
    const reading = readingOf(disk, JSON.parse(stdout)) ?? before.find((each) => each.disk === disk);
    if (reading) readings.push(reading);
  }
  return readings;
}

export async function monitorDisks(scope: Scope, { metrics, reports }: LocalNode): Promise<never> {
  const readings = new Value<readonly Reading[]>([]);
  const metricOf = ([name, help, read]: (typeof METRICS)[number]): Metric => ({
    name: `cairn_disk_smart_${name}`,
    help,
    type: "gauge",
    read: () =>
      readings.get().flatMap((reading) => {
        const value = read(reading);
        return value === undefined ? [] : { labels: { disk: reading.disk, serial: reading.serial }, value };
      }),
  });
  metrics.publish(scope, ...METRICS.map(metricOf));
  reports.addWarning(
    scope,
    derive(scope.signal, [readings], () => warningFor(readings.get())),
  );
  await sleep(scope.signal, FIRST_MS);
  return repeat(scope.signal, EVERY_MS, () =>
    readDisks(scope, readings.get()).then(
      (now) => readings.set(now),
      (error) => void (scope.signal.aborted || scope.log.warn("cannot ask the disks: %s", messageOf(error))),
    ),
  );
}
