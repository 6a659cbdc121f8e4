import { messageOf } from "../lib/errors.ts";
import { formatEntry } from "./console/layout.ts";
import type { Terminal } from "./console/terminal.ts";
import type { Machine, PowerAction } from "./machine/machine.ts";
import { type Clock, settlesWithin, systemClock } from "./runtime/clock.ts";
import type { Level, LogTree } from "./runtime/log-tree.ts";
import type { Supervisor } from "./runtime/supervisor.ts";
import { Value, type Watchable } from "./runtime/value.ts";

/**
 * Plugins have deadlines of their own, the longest for moving pods away; theirs here is for all of them in a row. The
 * watchdog is fed until the runnables stop. What comes from there on must fit into its 60 s.
 */
const DEADLINES_MS = {
  plugins: 300_000,
  runnables: 12_000,
  term: 5000,
  kill: 3000,
  fileSystems: 30_000,
  console: 2000,
};
export const SHUTDOWN_LOG_NAME = "shutdown";

export interface ShutdownParts {
  readonly machine: Pick<Machine, "endProcesses" | "releaseFileSystems" | "halt">;
  readonly supervisor: Pick<Supervisor, "stop">;
  readonly terminal: Pick<Terminal, "print" | "flush">;
  readonly logs: LogTree;
  readonly clock?: Clock;
}

/** The one way down. Each step has a deadline, and neither a stuck nor a failed step keeps the next from running. */
export class Shutdown {
  readonly #parts: ShutdownParts;
  readonly #requested = new Value<PowerAction | undefined>(undefined);
  #skipsDrain = false;
  #stopPlugins = async (): Promise<unknown> => undefined;

  constructor(parts: ShutdownParts) {
    this.#parts = parts;
  }

  /** What the machine is on its way to, if anything. */
  get requested(): Watchable<PowerAction | undefined> {
    return this.#requested;
  }

  /** Whether it was asked to go down without moving its workloads away. */
  get skipsDrain(): boolean {
    return this.#skipsDrain;
  }

  /** Gives the first step, which runs while the network and the API are still up. */
  stopPluginsWith(step: () => Promise<unknown>): void {
    this.#stopPlugins = step;
  }

  /** Begins the shutdown and returns at once. The first request wins; a later one returns false. */
  request(action: PowerAction, reason: string, skipDrain = false): boolean {
    if (this.#requested.get() !== undefined) return false;
    this.#skipsDrain = skipDrain;
    this.#requested.set(action);
    this.#say("info", `${action === "reboot" ? "rebooting" : "powering off"}: ${reason}`);
    void this.#run(action);
    return true;
  }

  async #run(action: PowerAction): Promise<void> {
    const { machine, supervisor, terminal, clock = systemClock } = this.#parts;
    await this.#step("stopping the plugins", DEADLINES_MS.plugins, async () => void (await this.#stopPlugins()));
    await this.#step("stopping the services", DEADLINES_MS.runnables, async () => {
      for (const name of await supervisor.stop()) this.#say("warn", `${name} is stuck; going on without it`);
    });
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
    machine.halt(action);
  }

  async #step(what: string, ms: number, work: () => Promise<void>): Promise<void> {
    this.#say("info", what);
    const attempt = work().catch((error: unknown) => this.#say("warn", `${what} failed: ${messageOf(error)}`));
    if (await settlesWithin(ms, attempt, this.#parts.clock)) return;
    this.#say("warn", `gave up ${what} after ${ms / 1000} s`);
  }

  /** Prints by itself, because the console's runnable stops along with the others. */
  #say(level: Level, message: string): void {
    this.#parts.logs.append(SHUTDOWN_LOG_NAME, { level, message });
    this.#parts.terminal.print(formatEntry({ time: Date.now(), name: SHUTDOWN_LOG_NAME, level, message }));
  }
}
