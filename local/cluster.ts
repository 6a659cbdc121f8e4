// Runs clusters of machines on this host, for `cairnctl local` and for tests. LocalCluster is the way in. It sends
// changes to the cluster's daemon (daemon/), which runs each machine with a driver (drivers/) on the cluster's private
// network (fabric/). record/ has what is stored, and host/ runs the host's programs.

import { type ClusterOptions, createCluster, destroyCluster, namesIn } from "./cluster-directory.ts";
import { askDaemon, daemonStatus, ensureDaemon } from "./daemon/daemon-client.ts";
import type { Delivery, Rewiring } from "./daemon/machine-manager.ts";
import { consolePath } from "./drivers/driver.ts";
import { baseImage } from "./drivers/qemu-disks.ts";
import { dhcpLogPath } from "./fabric/dhcp-server.ts";
import { followLog, readLog } from "./host/bounded-log.ts";
import { type Argv, canAccess, type RunOptions, run } from "./host/programs.ts";
import { describeMachine, findMachine, type Machine } from "./machine.ts";
import type { MachineSpec } from "./record/machine-plan.ts";
import {
  type Accelerator,
  clusterDirectory,
  clustersDirectory,
  type DhcpSettings,
  type DriverName,
  isClusterName,
  type Nic,
  type ParametersSource,
  readRecord,
} from "./record/record.ts";

export type { ClusterOptions, DriverName, Machine, ParametersSource };

export interface MachineOptions extends MachineSpec {
  /** Delivered as they are, valid or not. Without them the machine boots with none. */
  parameters?: Uint8Array | string;
  /** By default fw_cfg under qemu. A sandbox has only the ESP. */
  parametersSource?: ParametersSource;
  /** False leaves the machine off. */
  start?: boolean;
  signal?: AbortSignal;
}

/** This is well above what a node accepts, so that a node's refusal of oversized parameters can be tested. */
const MAX_DELIVERED_BYTES = 8 << 20;

function delivery(parameters: Uint8Array | string | undefined, source: ParametersSource | undefined): Delivery {
  if (parameters === undefined) return { source };
  const bytes = Buffer.from(parameters);
  if (bytes.length > MAX_DELIVERED_BYTES) throw new Error("Parameters over 8 MiB cannot be given to a local machine.");
  return { base64: bytes.toString("base64"), source };
}

/**
 * Machines on a private network of this host. It knows nothing of the Cairn API. A daemon keeps the machines running
 * between commands, and any change starts that daemon again if it is gone. Where a method takes a machine, it takes
 * its name, or the ID, ID prefix or hostname of the node recorded for it.
 */
export class LocalCluster {
  private constructor(
    readonly name: string,
    readonly directory: string,
    readonly driver: DriverName,
    readonly offline: boolean,
    /** How qemu machines run: "tcg" is software emulation. */
    readonly accelerator: Accelerator,
    readonly secureBoot: boolean,
  ) {}

  /** Makes a cluster with no machines yet. If it fails or is aborted, nothing remains. */
  static async create(options: ClusterOptions): Promise<LocalCluster> {
    await createCluster(options);
    return LocalCluster.open(options.name);
  }

  static async open(name: string): Promise<LocalCluster> {
    const directory = clusterDirectory(name);
    if (!(await canAccess(directory))) {
      throw new Error(`There is no local cluster named ${name}. "cairnctl local list" shows those there are.`);
    }
    const { driver, offline, accelerator, secureBoot = false } = await readRecord(directory);
    return new LocalCluster(name, directory, driver, offline, accelerator, secureBoot);
  }

  /** The names of all local clusters, running or not. */
  static async list(): Promise<string[]> {
    return (await namesIn(clustersDirectory())).filter(isClusterName).sort();
  }

  /** Like `down`, also for a cluster too damaged to open. */
  static remove(name: string): Promise<void> {
    return destroyCluster(clusterDirectory(name));
  }

  /** Returns at power-on. If it fails or is aborted, nothing of the machine remains. */
  async addMachine({
    parameters,
    parametersSource,
    start = true,
    signal,
    ...spec
  }: MachineOptions = {}): Promise<Machine> {
    signal?.throwIfAborted();
    const name = await askDaemon(this.directory, "add", spec, delivery(parameters, parametersSource), start);
    const machine = await this.machine(name);
    if (signal?.aborted) {
      await this.removeMachine(name);
      throw signal.reason;
    }
    return machine;
  }

  /** Cuts a machine's power and deletes its disks. */
  async removeMachine(machine: string): Promise<void> {
    await askDaemon(this.directory, "remove", await this.nameOf(machine));
  }

  async machines(): Promise<Machine[]> {
    const status = await daemonStatus(this.directory);
    const { machines } = status?.record ?? (await readRecord(this.directory));
    return machines.map((machine) =>
      describeMachine(this.directory, this.driver, machine, status?.powered[machine.name]),
    );
  }

  async machine(machine: string): Promise<Machine> {
    return findMachine(await this.machines(), machine);
  }

  /** Notes which Cairn node a machine is, so that it can be named by that. */
  async recordNode(machine: string, node: { nodeId: string; hostname?: string }): Promise<void> {
    await askDaemon(this.directory, "identify", await this.nameOf(machine), node);
  }

  /** Replaces the parameters of a machine that is off, or takes them away. */
  async setParameters(
    machine: string,
    parameters: Uint8Array | string | undefined,
    source?: ParametersSource,
  ): Promise<void> {
    await askDaemon(this.directory, "setParameters", await this.nameOf(machine), delivery(parameters, source));
  }

  /** Returns at power-on. A machine that has power is left as it is. */
  async start(...machines: string[]): Promise<void> {
    await askDaemon(this.directory, "start", await this.namesOf(machines));
  }

  /** Cuts the power, of all the machines at once. */
  async kill(...machines: string[]): Promise<void> {
    await askDaemon(this.directory, "kill", await this.namesOf(machines));
  }

  async pause(...machines: string[]): Promise<void> {
    await askDaemon(this.directory, "setPaused", await this.namesOf(machines), true);
  }

  async resume(...machines: string[]): Promise<void> {
    await askDaemon(this.directory, "setPaused", await this.namesOf(machines), false);
  }

  /** Drops all the machines' traffic, that of the forwarded ports included. Their links stay up. */
  async isolate(...machines: string[]): Promise<void> {
    await askDaemon(this.directory, "setIsolated", await this.namesOf(machines), true);
  }

  async heal(...machines: string[]): Promise<void> {
    await askDaemon(this.directory, "setIsolated", await this.namesOf(machines), false);
  }

  async pressPowerButton(machine: string): Promise<void> {
    await askDaemon(this.directory, "pressPowerButton", await this.nameOf(machine));
  }

  /** Gives a running machine's QEMU a command of its machine protocol, such as one that resizes or breaks a disk. */
  async monitor(machine: string, command: string, args: object = {}): Promise<void> {
    await askDaemon(this.directory, "monitor", await this.nameOf(machine), command, args);
  }

  /** Changes the boot order, the firmware, or which disks are in the machine, from its next power-on. */
  async rewire(machine: string, change: Rewiring): Promise<void> {
    await askDaemon(this.directory, "rewire", await this.nameOf(machine), change);
  }

  /** The raw disk image that its machines are made from. */
  get image(): string {
    return baseImage(this.directory);
  }

  /** Gives a machine one more NIC for good, hot-plugged if it has power. */
  async addNic(machine: string): Promise<Nic> {
    return askDaemon(this.directory, "addNic", await this.nameOf(machine));
  }

  /** Forwarded ports lead to the new address at once; the machine learns it when it next renews its lease. */
  async setAddress(machine: string, address: string): Promise<void> {
    await askDaemon(this.directory, "setAddress", await this.nameOf(machine), address);
  }

  /** Has the machine's forwarded ports also lead to these addresses, which its own settings give it. */
  async setStaticAddresses(machine: string, addresses: string[]): Promise<void> {
    await askDaemon(this.directory, "setStaticAddresses", await this.nameOf(machine), addresses);
  }

  /** Changes the leases given from now on, or turns the server off or on. */
  async setDhcp(change: Partial<DhcpSettings>): Promise<void> {
    await askDaemon(this.directory, "setDhcp", change);
  }

  /** What the DHCP server has logged, such as `DHCPACK(br0) ADDRESS MAC`. */
  dhcpLog(): Promise<string> {
    return readLog(dhcpLogPath(this.directory));
  }

  /** The raw text of a machine's console, over all its boots. Not safe to print on a terminal. */
  async console(machine: string): Promise<string> {
    return readLog(consolePath((await this.machine(machine)).directory));
  }

  /** The same text, then what follows it, until the signal aborts or the machine is removed. */
  async *followConsole(machine: string, signal?: AbortSignal): AsyncGenerator<string> {
    const { directory } = await this.machine(machine);
    yield* followLog(consolePath(directory), async () => !signal?.aborted && canAccess(directory));
  }

  /** The command line that runs a program of the host inside the fabric's network namespace, as its gateway. */
  async fabricCommand(argv: Argv): Promise<Argv> {
    return [...(await ensureDaemon(this.directory)).fabricEntry, ...argv];
  }

  /** The command line that runs a program of the image in a sandbox or, with "network", one of the host on its NICs. */
  async sandboxCommand(machine: string, argv: Argv, enter: "all" | "network" = "all"): Promise<Argv> {
    const { name, pid } = await this.machine(machine);
    if (this.driver !== "sandbox" || pid === undefined) throw new Error(`Machine ${name} is not a running sandbox.`);
    return ["nsenter", `--target=${pid}`, enter === "all" ? "--all" : "--net", "--", ...argv];
  }

  /** Gives the program's standard output, and throws if it fails. */
  async runInFabric(argv: Argv, options?: RunOptions): Promise<string> {
    return run(await this.fabricCommand(argv), options);
  }

  /** Gives the program's standard output, and throws if it fails. */
  async runInSandbox(
    machine: string,
    argv: Argv,
    options?: RunOptions & { enter?: "all" | "network" },
  ): Promise<string> {
    return run(await this.sandboxCommand(machine, argv, options?.enter), options);
  }

  /** Removes the cluster with its processes, cgroups and disks. It can be repeated. */
  down(): Promise<void> {
    return destroyCluster(this.directory);
  }

  private async nameOf(machine: string): Promise<string> {
    return (await this.machine(machine)).name;
  }

  private async namesOf(machines: string[]): Promise<string[]> {
    const all = await this.machines();
    return [...new Set(machines.map((machine) => findMachine(all, machine).name))];
  }
}
