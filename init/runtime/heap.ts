import { performance } from "node:perf_hooks";
import { getHeapStatistics, setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";
import { type Clock, sleep, systemClock } from "./clock.ts";
import type { Scope } from "./scope.ts";

const LOOK_EVERY_MS = 10_000;
/** The event loop counts as quiet below this utilisation. */
const QUIET = 0.05;
const WORTH_A_PAUSE_MIB = 4;
const TRIM_EVERY_LOOKS = 3;
/** Collections are this many of their own pauses apart, since light but steady work makes garbage between any two looks. */
const PAUSES_APART = 200;
/** A node that is never quiet waits longer: at first, and afterwards. */
const BUSY_GAP = { firstMs: 180_000, leastMs: 60_000 };
/** It collects only a heap whose pause is short. A large cluster's leader has more. */
const SMALL_HEAP_BYTES = 64 * 2 ** 20;

const residentMiB = (): number => Math.round(process.memoryUsage.rss() / 2 ** 20);

function timed(work: () => void): { pauseMs: number; cpuMs: number } {
  const [began, before] = [performance.now(), process.cpuUsage()];
  work();
  const { user, system } = process.cpuUsage(before);
  return { pauseMs: Math.round(performance.now() - began), cpuMs: Math.round((user + system) / 1000) };
}

function fullCollector(): () => void {
  setFlagsFromString("--expose-gc");
  const collect: (options: object) => void = runInNewContext("gc");
  setFlagsFromString("--no-expose-gc");
  return () => {
    // The code cache holds every function. V8 would keep the unused ones for six collections, and an idle node has few.
    setFlagsFromString("--bytecode-old-age=2");
    // Only this flavour compacts the heap and unmaps the pages that it frees.
    collect({ type: "major", execution: "sync", flavor: "last-resort" });
    setFlagsFromString("--bytecode-old-age=6");
  };
}

/**
 * Collects garbage when the event loop is quiet and returns memory to the kernel, because neither V8 nor malloc does
 * so. A busy node collects seldom, and between times returns what malloc has free. V8 sizes its heap as if it had the
 * machine to itself: under steady work the young generation grows to 128 MiB, and the old to four times what is live.
 * Call this only after the boot, since V8 refuses cached code once a flag has changed.
 */
export async function keepHeapSmall(
  scope: Scope,
  trimMalloc: () => Promise<void>,
  clock: Clock = systemClock,
): Promise<never> {
  setFlagsFromString("--semi-space-growth-factor=1");
  setFlagsFromString("--heap-growing-percent=50");
  const collect = fullCollector();
  for (let [smallest, looks, gapMs, notBefore] = [0, 0, BUSY_GAP.firstMs, 0]; ; ) {
    const start = performance.eventLoopUtilization();
    await sleep(scope.signal, LOOK_EVERY_MS, clock);
    const size = residentMiB();
    if (size < smallest + WORTH_A_PAUSE_MIB) continue;
    const isBusy = performance.eventLoopUtilization(start).utilization > QUIET;
    const isOverdue = ++looks * LOOK_EVERY_MS >= gapMs && getHeapStatistics().used_heap_size < SMALL_HEAP_BYTES;
    if (clock.now() < notBefore || (isBusy && !isOverdue)) {
      if (looks % TRIM_EVERY_LOOKS === 0) await trimMalloc();
      continue;
    }
    looks = 0;
    const { pauseMs, cpuMs } = timed(collect);
    // Time spent waiting for a processor does not count, or a loaded machine would keep its garbage for minutes.
    [gapMs, notBefore] = [BUSY_GAP.leastMs, clock.now() + Math.min(pauseMs, cpuMs) * PAUSES_APART];
    await trimMalloc();
    smallest = residentMiB();
    scope.log.info("went from %d to %d MiB, with a pause of %d ms and %d ms of CPU", size, smallest, pauseMs, cpuMs);
  }
}
