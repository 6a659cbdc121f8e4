// Reboots or powers off the node in fixed steps: its workloads (`workloads.ts`), the plugins, the other runnables, the
// remaining processes and the file systems. `own-shutdown.ts` and `warning-events.ts` record its events.

import { SHUTDOWN_LOG_NAME } from "../../lib/cluster/shutdown-limits.ts";
import { messageOf } from "../../lib/text/errors.ts";
import type { Machine, PowerAction } from "../machine/machine.ts";
import { formatEntry } from "../observability/console/layout.ts";
import type { Terminal } from "../observability/console/terminal.ts";
import { type Clock, settlesWithin, systemClock } from "../runtime/clock.ts";
import type { Level, LogTree } from "../runtime/log-tree.ts";
import type { Supervisor } from "../runtime/supervisor.ts";
import { Value, type Watchable } from "../runtime/value.ts";
import { DEFAULT_DRAIN_MS, WorkloadShutdown } from "./workloads.ts";

/**
 * The deadlines of the steps after the workloads, which have their own limits. Each plugin has its own deadlines too,
 * and `plugins` limits all of them together. The watchdog is fed until the runnables stop, so the steps from there on
 * must fit into its 60 s.
 */
const DEADLINES_MS = {
  nextKernel: 60_000,
  plugins: 300_000,
  runnables: 12_000,
  bootCount: 5000,
  term: 5000,
  kill: 3000,
  fileSystems: 30_000,
  console: 2000,
};
/** Lets the last answer reach a caller before the node's services stop. */
const ANSWER_MS = 200;

export interface ShutdownOptions {
  /** The workloads are stopped where they are. */
  readonly skipDrain?: boolean;
  /** The workloads have been moved away already. */
  readonly drained?: boolean;
  readonly drainTimeoutMs?: number;
  /** An operator wants this reboot and nothing is known to be wrong with the machine, so it may skip the firmware. */
  readonly planned?: boolean;
}

/** Loads the next kernel, or throws why not. Resolves to what must be done last before that kernel starts. */
export type Shortcut = () => Promise<() => Promise<void>>;

export interface ShutdownParts {
  readonly machine: Pick<Machine, "endProcesses" | "releaseFileSystems" | "halt">;
  readonly supervisor: Pick<Supervisor, "stop">;
  readonly terminal: Pick<Terminal, "print" | "flush">;
  readonly logs: LogTree;
  readonly clock?: Clock;
}

/**
 * The only way to shut down. Each step has a deadline, and a stuck or failed step does not keep the next from running.
 */
export class Shutdown {
  readonly workloads = new WorkloadShutdown((level, message) => this.#say(level, message));
  readonly #parts: ShutdownParts;
  readonly #requested = new Value<PowerAction | undefined>(undefined);
  #skipsDrain = false;
  #shortcut: Shortcut | undefined;
  #stopPlugins = async (): Promise<unknown> => undefined;

  constructor(parts: ShutdownParts) {
    this.#parts = parts;
  }

  /** The action that has been requested, if any. */
  get requested(): Watchable<PowerAction | undefined> {
    return this.#requested;
  }

  /** Whether it was asked to go down without moving its workloads away. */
  get skipsDrain(): boolean {
    return this.#skipsDrain;
  }

  /** Sets the step that follows the workloads. It too runs while the network and the API are still up. */
  stopPluginsWith(step: () => Promise<unknown>): void {
    this.#stopPlugins = step;
  }

  /** Has planned reboots use kexec, until `signal` aborts. */
  skipFirmwareWith(signal: AbortSignal, shortcut: Shortcut): void {
    this.#shortcut = shortcut;
    signal.addEventListener("abort", () => {
      if (this.#shortcut === shortcut) this.#shortcut = undefined;
    });
  }

  /**
   * Begins the shutdown and returns at once. The first request wins. A later one returns false, and can do no more than
   * end the drain.
   */
  request(action: PowerAction, reason: string, options: ShutdownOptions = {}): boolean {
    const isFirst = this.#requested.get() === undefined;
    if (options.skipDrain) this.#skipsDrain = true;
    if (isFirst) this.#requested.set(action);
    if (isFirst || options.skipDrain) this.workloads.interruptDrain(`another request came (${reason})`);
    if (!isFirst) return false;
    this.#say("info", `${action === "reboot" ? "rebooting" : "powering off"}: ${reason}`);
    void this.#run(action, options);
    return true;
  }

  async #run(action: PowerAction, { skipDrain, drained, drainTimeoutMs, planned }: ShutdownOptions): Promise<void> {
    const { machine, supervisor, terminal, clock = systemClock } = this.#parts;
    if (!skipDrain && !drained) await this.workloads.drain(drainTimeoutMs ?? DEFAULT_DRAIN_MS);
    await this.workloads.stop();
    await new Promise<void>((resolve) => clock.after(ANSWER_MS, resolve));
    const countBoot = action === "reboot" && planned ? await this.#loadNextKernel() : undefined;
    await this.#step("stopping the plugins", DEADLINES_MS.plugins, async () => void (await this.#stopPlugins()));
    await this.#step("stopping the services", DEADLINES_MS.runnables, async () => {
      for (const name of await supervisor.stop()) this.#say("warn", `${name} is stuck; going on without it`);
    });
    // This comes late, because a power cut from here on costs a new version its trial.
    const isCounted = countBoot && (await this.#step("counting the next boot", DEADLINES_MS.bootCount, countBoot));
    await this.#step("ending the remaining processes", DEADLINES_MS.term + DEADLINES_MS.kill + 1000, async () => {
      if (await machine.endProcesses("SIGTERM", DEADLINES_MS.term)) return;
      this.#say("warn", "killing the processes that ignored SIGTERM");
      if (!(await machine.endProcesses("SIGKILL", DEADLINES_MS.kill))) throw new Error("some outlived SIGKILL");
    });
    await this.#step("unmounting", DEADLINES_MS.fileSystems, async () => {
      for (const fault of await machine.releaseFileSystems()) this.#say("warn", fault);
    });
    this.#say("info", "done");
    await settlesWithin(DEADLINES_MS.console, terminal.flush(), clock);
    if (isCounted)
      await this.#step("starting the next kernel", DEADLINES_MS.console, async () => machine.halt("kexec"));
    machine.halt(action);
  }

  async #loadNextKernel(): Promise<(() => Promise<void>) | undefined> {
    const shortcut = this.#shortcut;
    let countBoot: (() => Promise<void>) | undefined;
    const load = async (): Promise<void> => {
      countBoot = await shortcut?.().catch((error: unknown) => {
        this.#say("warn", `rebooting through the firmware: ${messageOf(error)}`);
        return undefined;
      });
    };
    if (shortcut) await this.#step("loading the next kernel", DEADLINES_MS.nextKernel, load);
    return countBoot;
  }

  /** Resolves to whether the work succeeded in time. */
  async #step(what: string, ms: number, work: () => Promise<void>): Promise<boolean> {
    this.#say("info", what);
    const attempt = work().then(
      () => true,
      (error: unknown) => {
        this.#say("warn", `${what} failed: ${messageOf(error)}`);
        return false;
      },
    );
    if (await settlesWithin(ms, attempt, this.#parts.clock)) return attempt;
    this.#say("warn", `gave up ${what} after ${ms / 1000} s`);
    return false;
  }

  /** Prints directly to the terminal, because the console's runnable stops along with the others. */
  #say(level: Level, message: string): void {
    this.#parts.logs.append(SHUTDOWN_LOG_NAME, { level, message });
    this.#parts.terminal.print(formatEntry({ time: Date.now(), name: SHUTDOWN_LOG_NAME, level, message }));
  }
}
