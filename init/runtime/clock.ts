import { setMaxListeners } from "node:events";

/** Monotonic time and timers: what the supervisor needs from the outside world. */
export interface Clock {
  /** Milliseconds since an arbitrary start. Never steps with the wall clock. */
  now(): number;
  /** Calls `action` after `ms`. Returns a function that cancels it. */
  after(ms: number, action: () => void): () => void;
}

export const systemClock: Clock = {
  now: () => performance.now(),
  after(ms, action) {
    const timer = setTimeout(action, ms);
    return () => clearTimeout(timer);
  },
};

/** Waits for `ms`. Throws the signal's reason when it aborts. */
export function sleep(signal: AbortSignal, ms: number, clock: Clock = systemClock): Promise<void> {
  let cancel = (): void => {};
  const elapsed = new Promise<void>((resolve) => (cancel = clock.after(ms, resolve)));
  return abortable(signal, elapsed).finally(cancel);
}

/** Settles like `work`, or throws the signal's reason as soon as it aborts. The work itself is not stopped. */
export function abortable<T>(signal: AbortSignal, work: Promise<T>): Promise<T> {
  return new Promise((resolve, reject) => {
    const abort = (): void => reject(signal.reason);
    if (signal.aborted) abort();
    else signal.addEventListener("abort", abort, { once: true });
    work.then(resolve, reject).finally(() => signal.removeEventListener("abort", abort));
  });
}

/** Never returns: throws the signal's reason when it aborts. */
export function untilAborted(signal: AbortSignal): Promise<never> {
  return abortable(signal, new Promise<never>(() => {}));
}

/** Whether `work` settles, either way, within `ms`. */
export function settlesWithin(ms: number, work: Promise<unknown>, clock: Clock = systemClock): Promise<boolean> {
  return new Promise((resolve) => {
    const cancel = clock.after(ms, () => resolve(false));
    const settled = (): void => {
      cancel();
      resolve(true);
    };
    work.then(settled, settled);
  });
}

/** The usual reason of an abort, made once because each takes a stack trace. */
const FINISHED: unknown = AbortSignal.abort().reason;

/** Runs `work` with a signal that aborts with its parent or after `ms`, and gives up on it then, naming `what`. */
export async function withDeadline<T>(
  signal: AbortSignal,
  ms: number,
  what: string,
  work: (signal: AbortSignal) => Promise<T>,
  clock: Clock = systemClock,
): Promise<T> {
  signal.throwIfAborted();
  const limited = linked(signal);
  const cancel = clock.after(ms, () => limited.abort(new Error(`gave up after ${ms / 1000} s waiting for ${what}`)));
  try {
    return await abortable(limited.signal, work(limited.signal));
  } finally {
    cancel();
    limited.abort(FINISHED);
  }
}

/** A controller that also aborts with any of its parents. Abort it when done: that detaches it from them. */
export function linked(...parents: AbortSignal[]): AbortController {
  const controller = new AbortController();
  setMaxListeners(0, controller.signal);
  for (const parent of parents) {
    if (parent.aborted) controller.abort(parent.reason);
    if (controller.signal.aborted) break;
    const follow = (): void => controller.abort(parent.reason);
    parent.addEventListener("abort", follow, { once: true });
    controller.signal.addEventListener("abort", () => parent.removeEventListener("abort", follow), { once: true });
  }
  return controller;
}
