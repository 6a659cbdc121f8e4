import { mkdir, rm } from "node:fs/promises";
import type { Socket } from "node:net";
import { excerpt } from "../../lib/text/text.ts";
import { forwardedPluginPorts } from "../../plugins/list.ts";
import type { Driver, PoweredMachine } from "../drivers/driver.ts";
import { checkDhcpSettings, DhcpServer } from "../fabric/dhcp-server.ts";
import type { Fabric } from "../fabric/fabric.ts";
import { PortForwards } from "../fabric/port-forwards.ts";
import type { Argv } from "../host/programs.ts";
import { checkAddress } from "../record/address-plan.ts";
import { type MachineSpec, nextNic, planMachine } from "../record/machine-plan.ts";
import {
  type ClusterRecord,
  type DhcpSettings,
  type Hardware,
  type MachineRecord,
  machineDirectory,
  type Nic,
  type ParametersSource,
  writeRecord,
} from "../record/record.ts";

export interface DaemonStatus {
  record: ClusterRecord;
  /** The machines that have power, by name. */
  powered: Record<string, { paused: boolean; pid: number | undefined }>;
  fabricEntry: Argv;
}

export type Rewiring = Pick<Hardware, "mediumFirst" | "absentDisks" | "secureBoot" | "kernelArguments">;

/** Parameters as they travel to the daemon. Without bytes, the machine gets none. */
export interface Delivery {
  base64?: string;
  source?: ParametersSource;
}

/** The daemon's side of a cluster: its machines and their network. Calls other than `status` come one at a time. */
export class MachineManager {
  private readonly powered = new Map<string, { machine: PoweredMachine; paused: boolean }>();
  private readonly dhcp: DhcpServer;
  private readonly forwards: PortForwards;

  constructor(
    private readonly directory: string,
    private readonly record: ClusterRecord,
    private readonly fabric: Fabric,
    private readonly driver: Driver,
  ) {
    this.dhcp = new DhcpServer(fabric, directory);
    this.forwards = new PortForwards(directory, (connection, name, port) => this.forward(connection, name, port));
  }

  /** Brings the network to what the record says. Machines stay off. */
  async open(): Promise<void> {
    await this.fabric.open(this.record.offline);
    await Promise.all([this.dhcp.apply(this.record), this.applyIsolation()]);
    // A port that is taken is reported when its machine is started.
    for (const machine of this.record.machines) await this.forwards.open(machine).catch(() => {});
  }

  async close(): Promise<void> {
    await Promise.allSettled([...this.powered.values()].map(({ machine }) => machine.cutPower()));
    await this.fabric.close();
  }

  async status(): Promise<DaemonStatus> {
    const powered = [...this.powered].map(([name, { machine, paused }]) => [name, { paused, pid: machine.pid }]);
    return { record: this.record, powered: Object.fromEntries(powered), fabricEntry: this.fabric.entry };
  }

  /** Makes a machine and gives its name. If that fails, nothing of it remains. */
  async add(spec: MachineSpec, parameters: Delivery, start: boolean): Promise<string> {
    const machine = planMachine(this.record, spec);
    const home = machineDirectory(this.directory, machine.name);
    try {
      // A daemon that was killed halfway through may have left files that no record names.
      await rm(home, { recursive: true, force: true });
      await mkdir(home, { recursive: true });
      await this.driver.create(machine);
      await this.deliver(machine, parameters);
      machine.ports = await this.forwards.allocate(machine.name);
      this.record.machines.push(machine);
      await this.saveAddresses();
      if (start) await this.start([machine.name]);
      return machine.name;
    } catch (error) {
      await this.discard(machine);
      throw error;
    }
  }

  async remove(name: string): Promise<void> {
    await this.discard(this.find(name));
  }

  async setParameters(name: string, parameters: Delivery): Promise<void> {
    if (this.powered.has(name))
      throw new Error(`Machine ${name} has power; its parameters change only while it is off.`);
    await this.deliver(this.find(name), parameters);
    await this.save();
  }

  async identify(name: string, { nodeId, hostname }: Pick<MachineRecord, "nodeId" | "hostname">): Promise<void> {
    Object.assign(this.find(name), { nodeId, hostname });
    await this.save();
  }

  async start(names: string[]): Promise<void> {
    for (const record of names.map((name) => this.find(name))) {
      if (this.powered.has(record.name)) continue;
      await this.forwards.open(record);
      const machine = await this.driver.powerOn(record);
      this.powered.set(record.name, { machine, paused: false });
      void machine.off.then(() => {
        this.powered.delete(record.name);
        this.fabric.tellRelay({ kind: "hang-up", machine: record.name });
      });
    }
  }

  async kill(names: string[]): Promise<void> {
    const machines = names.map((name) => this.powered.get(this.find(name).name)?.machine);
    await Promise.all(machines.map((machine) => machine?.cutPower()));
  }

  async setPaused(names: string[], paused: boolean): Promise<void> {
    const changes = names
      .map((name) => this.withPower(name))
      .map(async (entry) => {
        await entry.machine.setPaused(paused);
        entry.paused = paused;
      });
    await Promise.all(changes);
  }

  async pressPowerButton(name: string): Promise<void> {
    await this.withPower(name).machine.pressPowerButton();
  }

  async monitor(name: string, command: string, args: object): Promise<void> {
    const { machine } = this.withPower(name);
    if (!machine.monitor) throw new Error("A sandbox has no hardware to change; use the qemu driver.");
    await machine.monitor(command, args);
  }

  async rewire(name: string, change: Rewiring): Promise<void> {
    Object.assign(this.find(name).hardware, change);
    await this.save();
  }

  async setIsolated(names: string[], isolated: boolean): Promise<void> {
    for (const machine of names.map((name) => this.find(name))) machine.isolated = isolated;
    await this.applyIsolation();
    await this.save();
  }

  async addNic(name: string): Promise<Nic> {
    const machine = this.find(name);
    const nic = nextNic(machine, this.record);
    machine.nics.push(nic);
    await this.saveAddresses();
    await this.powered.get(name)?.machine.plugNic(machine.nics.length - 1, nic);
    return nic;
  }

  async setAddress(name: string, address: string): Promise<void> {
    const [nic] = this.find(name).nics;
    checkAddress({ ...nic, address }, this.record.machines);
    nic.address = address;
    await this.saveAddresses();
    this.fabric.tellRelay({ kind: "hang-up", machine: name });
  }

  async setStaticAddresses(name: string, addresses: string[]): Promise<void> {
    // Any other address could lead out through the uplink.
    const onFabric = await this.fabric.onLink(addresses);
    const machine = this.find(name);
    const isLeased = (address: string): boolean =>
      this.record.machines.some(({ nics }) => nics.some((nic) => nic.address === address));
    machine.staticAddresses = onFabric.filter((address) => !isLeased(address));
    await this.save();
  }

  async setDhcp(change: Partial<DhcpSettings>): Promise<void> {
    const settings = { ...this.record.dhcp, ...change };
    checkDhcpSettings(settings);
    this.record.dhcp = settings;
    await this.saveAddresses();
  }

  private forward(connection: Socket, name: string, port: number): void {
    connection.on("error", () => {});
    const names = forwardedPluginPorts().includes(port) ? this.reachable(name) : this.powered.has(name) ? [name] : [];
    const candidates = names.map((machine) => {
      const { nics, staticAddresses = [] } = this.find(machine);
      return { machine, addresses: [nics[0].address, ...staticAddresses] };
    });
    if (candidates.length === 0) connection.destroy();
    else this.fabric.tellRelay({ kind: "connect", candidates, port }, connection);
  }

  /**
   * The machines that a plugin's port leads to. That port acts as a load balancer, because its clients name only one
   * server, so it leads to any machine in reach.
   */
  private reachable(preferred: string): string[] {
    const inReach = this.record.machines.filter(
      ({ name, isolated }) => this.powered.get(name)?.paused === false && !isolated,
    );
    return inReach.map(({ name }) => name).sort((a, b) => Number(b === preferred) - Number(a === preferred));
  }

  private async deliver(machine: MachineRecord, { base64, source }: Delivery): Promise<void> {
    const sources = this.driver.parameterSources;
    const chosen = source ?? machine.parametersSource ?? sources[0];
    if (!sources.includes(chosen)) {
      throw new Error(
        `The ${this.record.driver} driver delivers parameters by ${sources.join(", ")}, not by ${chosen}.`,
      );
    }
    if (machine.parametersSource) await this.driver.writeParameters(machine, machine.parametersSource, undefined);
    machine.parametersSource = undefined;
    if (base64 === undefined) return;
    await this.driver.writeParameters(machine, chosen, Buffer.from(base64, "base64"));
    machine.parametersSource = chosen;
  }

  private async discard(machine: MachineRecord): Promise<void> {
    await this.powered.get(machine.name)?.machine.cutPower();
    this.forwards.close(machine);
    this.record.machines = this.record.machines.filter((other) => other !== machine);
    await rm(machineDirectory(this.directory, machine.name), { recursive: true, force: true });
    await Promise.all([this.saveAddresses(), this.applyIsolation()]);
  }

  private find(name: string): MachineRecord {
    const machine = this.record.machines.find((candidate) => candidate.name === name);
    if (!machine) throw new Error(`Local cluster ${this.record.name} has no machine "${excerpt(name)}".`);
    return machine;
  }

  private withPower(name: string): { machine: PoweredMachine; paused: boolean } {
    const entry = this.powered.get(this.find(name).name);
    if (!entry) throw new Error(`Machine ${name} is off. Start it with "cairnctl local start ${name}".`);
    return entry;
  }

  private applyIsolation(): Promise<void> {
    return this.fabric.isolate(this.record.machines.filter(({ isolated }) => isolated).map(({ number }) => number));
  }

  private async saveAddresses(): Promise<void> {
    await this.save();
    await this.dhcp.apply(this.record);
  }

  private save(): Promise<void> {
    return writeRecord(this.directory, this.record);
  }
}
