// The three loops that wait for time: poll until there is a result, retry until nothing fails, and repeat for ever.
// Each makes its first attempt at once, pauses from the end of one attempt to the start of the next, and throws the
// signal's reason when it aborts. None has a deadline of its own: `withDeadline` adds one.
import { type Clock, sleep, systemClock } from "./clock.ts";

/** The pause after an attempt in milliseconds, or a function of the number of pauses so far that gives it. */
export type Pause = number | ((pauses: number) => number);

/**
 * The pause before the next look at something that is not ready yet. It grows with the wait, so that a quick start is
 * noticed quickly, and with the time that the last look took, so that looking does not hold up a slow machine.
 */
export function waitingPause(waitedMs: number, lookMs: number): number {
  return Math.min(3000, 50 + waitedMs / 20 + lookMs * 5);
}

/** Calls `check` until it gives something other than undefined or false, and returns that. Its errors are thrown. */
export async function poll<T>(
  signal: AbortSignal,
  pause: Pause,
  check: () => Promise<T | undefined | false> | T | undefined | false,
  clock: Clock = systemClock,
): Promise<T> {
  for (let pauses = 0; ; pauses++) {
    const result = await check();
    if (result !== undefined && result !== false) return result;
    await sleep(signal, typeof pause === "number" ? pause : pause(pauses), clock);
  }
}

/**
 * Calls `attempt` until it succeeds, and returns its result. `onFailure` reports each error, or throws to give up. It
 * is not called once the signal has aborted, because the abort is then the likely cause.
 */
export async function retry<T>(
  signal: AbortSignal,
  pause: Pause,
  attempt: () => Promise<T> | T,
  onFailure: (error: unknown) => void,
  clock: Clock = systemClock,
): Promise<T> {
  const succeed = async (): Promise<{ result: T } | undefined> => {
    try {
      return { result: await attempt() };
    } catch (error) {
      signal.throwIfAborted();
      onFailure(error);
      return undefined;
    }
  };
  return (await poll(signal, pause, succeed, clock)).result;
}

/** Calls `work` again and again, until it throws or the signal aborts. */
export function repeat(
  signal: AbortSignal,
  pause: Pause,
  work: () => unknown,
  clock: Clock = systemClock,
): Promise<never> {
  const round = async (): Promise<undefined> => void (await work());
  return poll<never>(signal, pause, round, clock);
}
