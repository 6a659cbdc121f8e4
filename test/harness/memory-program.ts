// Runs init's rules for V8's optimizers and collector on the image's own Node, because V8's flags may change with its version.
import { setTimeout as sleep } from "node:timers/promises";
import { setFlagsFromString } from "node:v8";
import { keepHeapSmall } from "../../init/runtime/heap.ts";
import { optimizeWhileBusy } from "../../init/runtime/optimizer.ts";
import { obey } from "./orders.ts";
import { FakeClock } from "./supervision.ts";

setFlagsFromString("--allow-natives-syntax");
const isOptimized = new Function("f", "return %ActiveTierIsMaglev(f) || %ActiveTierIsTurbofan(f)");
const clock = new FakeClock();
const { signal } = new AbortController();
void optimizeWhileBusy(signal, clock);

function workFor(cpuMs, work) {
  for (const began = process.cpuUsage(); process.cpuUsage(began).user < cpuMs * 1000; ) work();
}

obey({
  /** Uses so much processor time in the next 10 s, and then says whether a function that is called often gets optimized. */
  async optimizesAfter(cpuMs) {
    await clock.advance(10_000);
    workFor(cpuMs, () => {});
    await clock.advance(10_000);
    const hot = new Function("n", `return n + ${cpuMs}`);
    workFor(1000, () => Array.from({ length: 1000 }, (_, index) => index).forEach(hot));
    return isOptimized(hot);
  },

  /**
   * Gives the first two collections of a large heap, in a process that is nearly idle and yet grows between any two looks.
   * Each pause seems longer by `waitMs`, as it would if the process had waited for a processor.
   */
  async collections(waitMs) {
    const now = performance.now.bind(performance);
    let readings = 0;
    performance.now = () => now() + waitMs * readings++;
    const kept: unknown[] = [Array.from({ length: 2_000_000 }, (_, index) => ({ index }))];
    const collections = [];
    const log = { info: (_text, _from, _to, pauseMs, cpuMs) => collections.push({ at: clock.now(), pauseMs, cpuMs }) };
    void keepHeapSmall({ signal, log }, async () => {}, clock);
    for (let looks = 0; collections.length < 2 && looks < 100; looks++) {
      kept.push(Buffer.alloc(6 * 2 ** 20, 1));
      await sleep(500);
      await clock.advance(10_000);
    }
    return collections;
  },
});
