import { basename } from "node:path";
import { sleep, withDeadline } from "./clock.ts";
import { errorText } from "./error-text.ts";
import { type ProcessSpec, runProcess } from "./processes.ts";
import { waitingPause } from "./retry.ts";
import type { Scope } from "./scope.ts";

const PROBE_DEADLINE_MS = 15_000;
const WHILE_READY_MS = 10_000;
/** A start on a slow machine can take this long, so a failing probe is no problem until then. */
const PATIENCE_MS = 60_000;

export interface Daemon extends ProcessSpec {
  /** Resolves if the program does its work, and throws the reason if not. */
  probe(signal: AbortSignal): Promise<unknown>;
  /** Is called with the outcome of each probe, and with false when the program is gone. */
  readonly onReadiness?: (ready: boolean) => void;
}

async function keepProbing(scope: Scope, { command, probe, onReadiness }: Daemon): Promise<never> {
  for (let readyAt: number | undefined, startedAt = performance.now(); ; ) {
    const lookedAt = performance.now();
    const fault = await withDeadline(scope.signal, PROBE_DEADLINE_MS, "an answer", probe).then(
      () => undefined,
      errorText,
    );
    scope.signal.throwIfAborted();
    onReadiness?.(fault === undefined);
    if (fault === undefined) {
      readyAt = performance.now();
      scope.healthy();
      await sleep(scope.signal, WHILE_READY_MS);
      continue;
    }
    const waited = performance.now() - (readyAt ?? startedAt);
    if (readyAt !== undefined || waited > PATIENCE_MS) scope.problem(`${basename(command)} is not ready: ${fault}`);
    await sleep(scope.signal, waitingPause(waited, performance.now() - lookedAt));
  }
}

/** Runs a program that is healthy while its probe passes. A failing probe is reported; only an exit restarts it. */
export function runDaemon(scope: Scope, daemon: Daemon): Promise<never> {
  scope.defer(() => daemon.onReadiness?.(false));
  return Promise.race([runProcess(scope, daemon), keepProbing(scope, daemon)]);
}
