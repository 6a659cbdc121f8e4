import { setImmediate as nextTurn } from "node:timers/promises";
import { untilAborted } from "../../init/runtime/clock.ts";
import { LogTree } from "../../init/runtime/log-tree.ts";
import { Supervisor } from "../../init/runtime/supervisor.ts";

/** A clock that moves only when told to. */
export class FakeClock {
  #now = 0;
  #timers = new Set();

  get pending() {
    return this.#timers.size;
  }

  now() {
    return this.#now;
  }

  after(ms, action) {
    const timer = { at: this.#now + ms, action };
    this.#timers.add(timer);
    return () => this.#timers.delete(timer);
  }

  /** A wait that no signal cuts short. */
  delay(ms) {
    return new Promise((resolve) => this.after(ms, resolve));
  }

  /** Fires the timers that are due within `ms`, in order, letting promises settle before and after each. */
  async advance(ms = 0, isFarEnough = () => false) {
    const end = this.#now + ms;
    for (;;) {
      await nextTurn();
      if (isFarEnough()) return;
      const [next] = [...this.#timers].sort((a, b) => a.at - b.at);
      if (!next || next.at > end) break;
      this.#timers.delete(next);
      this.#now = next.at;
      next.action();
    }
    this.#now = end;
  }
}

/** A supervisor on a fake clock, without jitter unless `random` gives it. */
export function fakeSupervision(random = () => 0) {
  const clock = new FakeClock();
  const logs = new LogTree();
  const supervisor = new Supervisor({ logs, clock, random });
  return {
    clock,
    supervisor,
    root: supervisor.root,
    /** Goes no further than needed, so that a timer which was left behind has not run out. */
    untilAllGone: (ms) => clock.advance(ms, () => supervisor.tree().length === 0),
    states: () => Object.fromEntries(supervisor.tree().map(({ name, state }) => [name, state])),
    logged: (prefix = "") => logs.read({ prefix, level: "debug" }).map(({ message }) => message),
  };
}

/** A runnable that is healthy until it is stopped. */
export function idle(scope) {
  scope.healthy();
  return untilAborted(scope.signal);
}

export function pending() {
  const controls = {};
  controls.promise = new Promise((resolve, reject) => Object.assign(controls, { resolve, reject }));
  return controls;
}

/** Wraps a watched value and counts the subscriptions to it that have not ended. */
export function counted(source) {
  const signals = [];
  return {
    get: () => source.get(),
    subscribe(signal, listener) {
      signals.push(signal);
      source.subscribe(signal, listener);
    },
    subscribers: () => signals.filter((signal) => !signal.aborted).length,
  };
}
