export interface Rate {
  /** How many turns are given at once to a holder that has been idle. */
  readonly burst: number;
  readonly perSecond: number;
}

/** No turn is given further ahead. It is longer than a caller waits who keeps within the limits on calls under way. */
export const MAX_WAIT_MS = 15_000;
/** Beyond this many holders, the one that has been idle longest is forgotten. */
export const MAX_HOLDERS = 20_000;

/** Spaces out each holder's turns to a rate. It keeps one time for each: when the holder has its whole burst again. */
export class Pacer {
  readonly #intervalMs: number;
  readonly #burstMs: number;
  readonly #restedAt = new Map<string, number>();

  constructor({ burst, perSecond }: Rate) {
    this.#intervalMs = 1000 / perSecond;
    this.#burstMs = burst * this.#intervalMs;
  }

  /** Books the holder's next turn, and gives the time until then. Undefined, and nothing booked, past `maxWaitMs`. */
  book(holder: string, maxWaitMs = MAX_WAIT_MS, now = performance.now()): number | undefined {
    const restedAt = Math.max(this.#restedAt.get(holder) ?? now, now) + this.#intervalMs;
    const waitMs = Math.max(0, restedAt - this.#burstMs - now);
    if (waitMs > maxWaitMs) return undefined;
    // A map keeps its keys in the order in which they were added, so the idle ones come first.
    this.#restedAt.delete(holder);
    for (const [idle, at] of this.#restedAt) {
      if (at > now && this.#restedAt.size < MAX_HOLDERS) break;
      this.#restedAt.delete(idle);
    }
    this.#restedAt.set(holder, restedAt);
    return waitMs;
  }

  /** Returns one turn to the holder. */
  refund(holder: string): void {
    const restedAt = this.#restedAt.get(holder);
    if (restedAt !== undefined) this.#restedAt.set(holder, restedAt - this.#intervalMs);
  }
}
