import { Value, type Watchable } from "../runtime/value.ts";
import type { ServiceRef } from "./contract.ts";

/** One offer of a service. A new offer is a different service to its users, even if the value is the same. */
export interface Offer {
  readonly value: unknown;
}

/** The services that are there at this moment. */
export class Services {
  readonly #offers = new Value<ReadonlyMap<string, Offer>>(new Map());

  get offers(): Watchable<ReadonlyMap<string, Offer>> {
    return this.#offers;
  }

  /** Offers a service until the signal aborts. */
  provide<T>(signal: AbortSignal, { name }: ServiceRef<T>, value: T): void {
    signal.throwIfAborted();
    if (this.#offers.get().has(name)) throw new Error(`the service "${name}" is already provided`);
    const withdraw = (): void => this.#offers.update((offers) => new Map([...offers].filter(([key]) => key !== name)));
    signal.addEventListener("abort", withdraw, { once: true });
    this.#offers.update((offers) => new Map(offers).set(name, { value }));
  }

  use<T>({ name }: ServiceRef<T>): T {
    const offer = this.#offers.get().get(name);
    if (!offer) throw new Error(`the service "${name}" is not running on this node`);
    return offer.value as T;
  }
}
