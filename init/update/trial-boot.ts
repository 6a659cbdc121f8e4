// Ties the trial of a new version to the rest of init.

import { messageOf } from "../../lib/text/errors.ts";
import { readAttribute } from "../machine/devices.ts";
import type { Machine } from "../machine/machine.ts";
import type { Membership } from "../membership/membership.ts";
import type { PluginState } from "../registry/reconciler.ts";
import { pluginStatuses } from "../registry/report.ts";
import { withDeadline } from "../runtime/clock.ts";
import type { LogTree } from "../runtime/log-tree.ts";
import type { Supervisor } from "../runtime/supervisor.ts";
import { until, Value, type Watchable } from "../runtime/value.ts";
import type { OwnShutdown } from "../shutdown/own-shutdown.ts";
import type { Shutdown } from "../shutdown/shutdown.ts";
import type { Disk } from "../storage/disk.ts";
import { BootSlots } from "./boot-slots.ts";
import { investigateLostTrial } from "./lost-trial.ts";
import { SignedSystem } from "./secure-boot.ts";
import { type Fitness, runTrial, STARTING, whatLacks } from "./trial.ts";

/**
 * Marks a boot that tries kernel arguments, with the seconds that it has. The trial of settings judges it, but only
 * once the storage is open, which a node that has lost its network may wait for without end.
 */
const TRIAL_ARGUMENT = /\bcairn\.trial=(\d+)/;

export interface Boot {
  /** Undefined in a sandbox. */
  readonly slots: BootSlots | undefined;
  /** Undefined unless the image is signed. */
  readonly signed?: SignedSystem | undefined;
  /** How to tell whether the node is fit, which changes as the boot goes on. */
  readonly examine: Value<() => Fitness>;
}

export interface BootParts {
  readonly machine: Machine;
  readonly supervisor: Supervisor;
  readonly logs: LogTree;
  readonly shutdown: Shutdown;
  readonly goDown: OwnShutdown;
  readonly disk: Pick<Disk, "esp" | "measuredBoot">;
}

/** Reads the slots and, if this version is on trial, judges it. */
export function superviseBoot({ machine, supervisor, logs, shutdown, goDown, disk }: BootParts): Boot {
  const examine = new Value(() => STARTING);
  const slots = machine.bootSlot && new BootSlots(disk.esp, machine.bootSlot);
  if (!slots) return { slots, examine };
  supervisor.root.run("slots", (scope) =>
    runTrial(scope, {
      slots,
      shutdown: { requested: shutdown.requested, request: goDown },
      fitness: () => examine.get()(),
      uptime: () => machine.uptime(),
      explainLostTrial: () => investigateLostTrial(scope.signal, supervisor, logs),
    }),
  );
  const signed = SignedSystem.of(disk.esp, disk.measuredBoot);
  if (signed) supervisor.root.run("secure-boot", (scope) => signed.offerKeys(scope, slots));
  const seconds = TRIAL_ARGUMENT.exec(readAttribute("/proc/cmdline") ?? "")?.[1];
  if (seconds) {
    supervisor.root.run("arguments-trial", async (scope) => {
      scope.healthy();
      const opened = (signal: AbortSignal) => until(signal, examine, (read) => read() !== STARTING);
      await withDeadline(scope.signal, Number(seconds) * 1000, "its storage", opened).catch((error) => {
        scope.signal.throwIfAborted();
        return goDown("reboot", `the kernel's arguments failed their trial: ${messageOf(error)}`);
      });
      scope.done();
    });
  }
  return { slots, signed, examine };
}

/** From here on the node is judged by its membership and its plugins. */
export function reportFitness(
  examine: Boot["examine"],
  supervisor: Supervisor,
  { connection, facts, view }: Membership,
  plugins: Watchable<readonly PluginState[]>,
): void {
  examine.set(() => {
    const roles = [...(facts.get()?.node.roles.keys() ?? [])];
    return {
      lacks: whatLacks(connection.confirmed.get(), roles, pluginStatuses(plugins.get(), supervisor.tree())),
      timeoutSeconds: view.get()?.configuration?.updateConfig?.trialTimeoutSeconds ?? 0,
    };
  });
}
