import { setFlagsFromString } from "node:v8";
import { type Clock, sleep, systemClock } from "./clock.ts";

const LOOK_EVERY_MS = 10_000;
/** Below this share of one processor, faster code is not worth its memory. */
const BUSY = 0.1;

/**
 * Lets V8 optimize only while the process is busy. V8 never forgets a call, so on a node that does little it would go on
 * compiling ever rarer functions for hours. Code that is already optimized stays so. Call this only after the boot, since
 * V8 refuses cached code once a flag has changed.
 */
export async function optimizeWhileBusy(signal: AbortSignal, clock: Clock = systemClock): Promise<never> {
  for (let wasBusy: boolean | undefined; ; ) {
    const [before, began] = [process.cpuUsage(), clock.now()];
    await sleep(signal, LOOK_EVERY_MS, clock);
    const { user, system } = process.cpuUsage(before);
    const isBusy = (user + system) / 1000 > BUSY * (clock.now() - began);
    if (isBusy !== wasBusy) setFlagsFromString(isBusy ? "--maglev --turbofan" : "--no-maglev --no-turbofan");
    wasBusy = isBusy;
  }
}
