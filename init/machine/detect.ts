import { readFileSync, readlinkSync } from "node:fs";
import { hardwareMachine } from "./hardware.ts";
import { Kernel } from "./kernel.ts";
import type { Machine } from "./machine.ts";
import { sandboxMachine } from "./sandbox.ts";

/** The kernel gives its first PID namespace this fixed number. */
const FIRST_PID_NAMESPACE = "pid:[4026531836]";

export interface BootEnvironment {
  readonly pid: number;
  readonly env: Readonly<Record<string, string | undefined>>;
  readonly pidNamespace: string;
}

export type Platform =
  | { readonly kind: "sandbox" }
  | { readonly kind: "hardware"; readonly bootDisk?: string; readonly bootMedium?: string };

/** Returns undefined anywhere but in a Cairn boot or a Cairn sandbox, because init mounts, formats and reboots. */
export function platformOf({ pid, env, pidNamespace }: BootEnvironment): Platform | undefined {
  if (pid !== 1) return undefined;
  if (pidNamespace !== FIRST_PID_NAMESPACE) return env.container === "cairn-sandbox" ? { kind: "sandbox" } : undefined;
  const { CAIRN_BOOT_DISK: bootDisk = "", CAIRN_BOOT_MEDIUM: bootMedium = "" } = env;
  if (!/^[a-z][a-z0-9]*$/.test(bootDisk || bootMedium)) return undefined;
  return bootDisk ? { kind: "hardware", bootDisk } : { kind: "hardware", bootMedium };
}

/** Returns the machine that this process is PID 1 of. Anywhere else it prints an error and exits, changing nothing. */
export function detectMachine(): Machine {
  const platform = platformOf({ pid: process.pid, env: process.env, pidNamespace: readlinkSync("/proc/self/ns/pid") });
  if (!platform) {
    console.error("This is Cairn's init. It runs only as PID 1 of a Cairn node; try `cairnctl local up`.");
    process.exit(1);
  }
  const version = /^VERSION_ID="?([^"\n]+)/m.exec(readFileSync("/usr/lib/os-release", "utf8"))?.[1] ?? "unknown";
  const kernel = new Kernel();
  return platform.kind === "sandbox" ? sandboxMachine(kernel, version) : hardwareMachine(kernel, version, platform);
}
