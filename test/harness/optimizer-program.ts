// Runs init's rule for V8's optimizers on the image's own Node, because V8's flags may change with its version.
import { setFlagsFromString } from "node:v8";
import { optimizeWhileBusy } from "../../init/runtime/optimizer.ts";
import { obey } from "./orders.ts";
import { FakeClock } from "./supervision.ts";

setFlagsFromString("--allow-natives-syntax");
const isOptimized = new Function("f", "return %ActiveTierIsMaglev(f) || %ActiveTierIsTurbofan(f)");
const clock = new FakeClock();
void optimizeWhileBusy(new AbortController().signal, clock);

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
});
