// Init's interface to the machine that it runs on. `hardware.ts` and `sandbox.ts` implement it, `detect.ts` chooses
// between them, and `kernel.ts` makes the system calls that Node lacks. Most other files here are duties of PID 1, such
// as collecting orphans and feeding the watchdog.

import type { Components } from "../../lib/bundle/components.ts";
import type { SlotName } from "../../lib/formats/slot-entries.ts";
import type { LogTree } from "../runtime/log-tree.ts";
import type { Runnable, Scope } from "../runtime/scope.ts";
import type { Watchable } from "../runtime/value.ts";
import type { ProcessGroups } from "./cgroups.ts";
import type { Mount } from "./kernel.ts";

export type PowerAction = "reboot" | "poweroff";

/** Where console text goes: a descriptor that never blocks. */
export interface ConsoleDevice {
  readonly fd: number;
  /** Resolves when what was written has left the machine. */
  drain(): Promise<void>;
}

export interface DutyOptions {
  readonly logs: LogTree;
  /** Whether a runnable is waiting for this process's exit. */
  ownsProcess(pid: number): boolean;
  onPowerRequest(action: PowerAction, reason: string): void;
}

/** The kernel's time of day. */
export interface WallClock {
  now(): number;
  /** Whether a time server is keeping the clock right. */
  isSynchronised(): boolean;
  set(ms: number): void;
}

/** What differs between a real machine and a sandbox. */
export interface Machine {
  readonly kind: "hardware" | "sandbox";
  /** The version of the running image. */
  readonly version: string;
  /** The versions of its main programs. */
  readonly components: Components;
  /** A UUID that is new at each boot. */
  readonly bootId: string;
  /** The kernel's name for the disk that was booted, such as `vda`. A sandbox has none: it is given directories. */
  readonly bootDisk: string | undefined;
  /** Set in place of that if an installation medium was booted: the kernel's name for its drive, or "network". */
  readonly bootMedium?: string | undefined;
  /** The slot that was booted. A sandbox and a medium have none. */
  readonly bootSlot: SlotName | undefined;
  readonly consoles: readonly ConsoleDevice[];
  /** Changes when a device has come or gone. */
  readonly devices: Watchable<number>;
  readonly cgroups: ProcessGroups;
  /** A sandbox has none: its time is the host's. */
  readonly wallClock?: WallClock;
  /** Seconds since the kernel, or the sandbox, started. */
  uptime(): number;
  /** Mounts what every program expects. Called once, before anything is run. */
  prepare(): Promise<void>;
  /** Returns a runnable whose children are PID 1's permanent duties. */
  duties(options: DutyOptions): Runnable;
  setHostname(name: string): void;
  /** Loads kernel modules by name or alias. Those that do not exist, or find no device, are skipped. */
  loadModules(scope: Scope, names: readonly string[]): Promise<void>;
  mount(mount: Mount): Promise<void>;
  unmount(target: string): Promise<void>;
  /** Gives the kernel back the pages that this process has freed. */
  trimMalloc(): Promise<void>;
  /** Signals every other process. Resolves to whether all were gone within `ms`. */
  endProcesses(signal: "SIGTERM" | "SIGKILL", ms: number): Promise<boolean>;
  /** Syncs and unmounts. Resolves to what went wrong. */
  releaseFileSystems(): Promise<string[]>;
  /** Takes the paths of a kernel and its initramfs, for `halt("kexec")`. A sandbox refuses. */
  loadKernel(kernel: string, initramfs: string, commandLine: string): Promise<void>;
  /** Reboots, powers off or starts the loaded kernel at once. */
  halt(action: PowerAction | "kexec"): void;
}
