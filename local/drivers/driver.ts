// The interface through which the daemon runs machines. qemu.ts implements it with virtual machines, and sandbox.ts
// with Linux namespaces.

import { join } from "node:path";
import type { MachineRecord, Nic, ParametersSource } from "../record/record.ts";

export const consolePath = (machineDirectory: string): string => join(machineDirectory, "console.log");

/** A machine that has power. Restarts from within do not end it. */
export interface PoweredMachine {
  /** On the host: QEMU, or the sandbox's PID 1. */
  readonly pid: number | undefined;
  /** Settles when the power is off and nothing of the machine is left running. */
  readonly off: Promise<void>;
  cutPower(): Promise<void>;
  setPaused(paused: boolean): Promise<void>;
  pressPowerButton(): Promise<void>;
  /** Gives QEMU's monitor a command. A sandbox has none. */
  monitor?(command: string, args: object): Promise<void>;
  plugNic(index: number, nic: Nic): Promise<void>;
}

/** One way of running machines. Its methods are called only for a machine that is off. */
export interface Driver {
  /** Where parameters can be put; the first is the default. */
  readonly parameterSources: readonly [ParametersSource, ...ParametersSource[]];
  /** Fills the machine's directory, which exists and is empty. */
  create(machine: MachineRecord): Promise<void>;
  /** Puts parameters at the source, or without bytes takes them away from it. */
  writeParameters(machine: MachineRecord, source: ParametersSource, bytes: Uint8Array | undefined): Promise<void>;
  powerOn(machine: MachineRecord): Promise<PoweredMachine>;
}
