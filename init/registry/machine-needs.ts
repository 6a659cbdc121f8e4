// Provides what a plugin declares that it needs of the machine, before it starts: kernel modules and ports.
import { API_PORT, METRICS_PORT } from "../../lib/network/endpoint.ts";
import { execute } from "../runtime/processes.ts";
import type { Scope } from "../runtime/scope.ts";
import { Value } from "../runtime/value.ts";
import type { Declared, Plugin, Port } from "./contract.ts";

const INIT = "init";
const OWN_PORTS: readonly Port[] = [
  { protocol: "tcp", port: API_PORT, purpose: "the API" },
  { protocol: "tcp", port: METRICS_PORT, purpose: "metrics" },
];

const listOf = <T>(declared: Declared<T, unknown> | undefined, config: unknown): readonly T[] =>
  typeof declared === "function" ? declared(config) : (declared ?? []);

export const portText = ({ protocol, port, lastPort }: Port): string =>
  `${port}${lastPort === undefined ? "" : `-${lastPort}`}/${protocol}`;

/** A single port never clashes with a range, because a range is only a pool to pick ports from, such as NodePorts. */
function clash(a: Port, b: Port): boolean {
  if (a.protocol !== b.protocol || (a.lastPort === undefined) !== (b.lastPort === undefined)) return false;
  return a.port <= (b.lastPort ?? b.port) && b.port <= (a.lastPort ?? a.port);
}

function isValid({ protocol, port, lastPort = port }: Port): boolean {
  const inRange = [port, lastPort].every(Number.isInteger) && port >= 1 && port <= lastPort && lastPort <= 65_535;
  return inRange && ["tcp", "udp"].includes(protocol);
}

export class MachineNeeds {
  readonly #ports = new Map<string, readonly Port[]>([[INIT, OWN_PORTS]]);
  readonly #sandbox: boolean;
  /** Init's own ports, and those of the plugins that run. */
  readonly declared = new Value(OWN_PORTS);

  /** A sandbox shares its host's kernel, and so loads no modules. */
  constructor({ sandbox }: { sandbox: boolean }) {
    this.#sandbox = sandbox;
  }

  /** Returns the ports of a plugin that is running. */
  portsOf(plugin: string): readonly Port[] {
    return this.#ports.get(plugin) ?? [];
  }

  /** Throws if a module is missing or a port is taken. The ports are the plugin's until its programs are gone. */
  async meet(scope: Scope, plugin: Plugin, config: unknown): Promise<void> {
    const ports = listOf(plugin.ports, config);
    for (const port of ports) {
      if (!isValid(port)) throw new Error(`${portText(port)} is not a port`);
      for (const [holder, held] of this.#ports) {
        const taken = held.find((other) => clash(port, other));
        if (taken) throw new Error(`${holder} has the port ${portText(taken)}, for ${taken.purpose}; choose another`);
      }
    }
    if (ports.length > 0) {
      this.#ports.set(plugin.name, ports);
      this.declared.set([...this.#ports.values()].flat());
      scope.defer(() => {
        this.#ports.delete(plugin.name);
        this.declared.set([...this.#ports.values()].flat());
      });
    }
    const modules = listOf(plugin.modules, config);
    if (modules.length > 0 && !this.#sandbox) await execute(scope, "modprobe", ["--all", "--", ...modules]);
  }
}
