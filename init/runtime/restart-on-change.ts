import { isDeepStrictEqual } from "node:util";
import type { Child, RunOptions, Scope } from "./scope.ts";
import { changes, type Watchable } from "./value.ts";

export interface Settings<T> {
  readonly sources: Watchable<unknown>[];
  /** Undefined leaves what runs as it is. */
  read(): T | undefined;
}

/** Runs a child of `scope` once there are settings for it, and anew when they change. That counts as no failure. */
export function restartOnChange<T>(
  scope: Scope,
  name: string,
  { sources, read }: Settings<T>,
  runnable: (scope: Scope, settings: T) => Promise<void> | void,
  options?: RunOptions,
): void {
  scope.run(`${name}-settings`, async (watcher) => {
    let running: { settings: T; child: Child } | undefined;
    for await (const _ of changes(watcher.signal, ...sources)) {
      const settings = read();
      if (settings === undefined || isDeepStrictEqual(settings, running?.settings)) continue;
      await running?.child.stop();
      await running?.child.gone;
      watcher.signal.throwIfAborted();
      running = { settings, child: scope.run(name, (own) => runnable(own, settings), options) };
      watcher.healthy();
    }
  });
}
