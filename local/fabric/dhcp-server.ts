import { EventEmitter, once } from "node:events";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { appendToLog } from "../host/bounded-log.ts";
import type { Argv, Service } from "../host/programs.ts";
import { NETWORK } from "../record/address-plan.ts";
import type { ClusterRecord, DhcpSettings } from "../record/record.ts";
import { BRIDGE, type Fabric } from "./fabric.ts";
import { UPLINK_RESOLVER } from "./firewall.ts";

export const dhcpLogPath = (directory: string): string => join(directory, "dhcp.log");

export function checkDhcpSettings({ leaseSeconds, renewSeconds }: DhcpSettings): void {
  if (!Number.isInteger(leaseSeconds) || leaseSeconds < 120 || leaseSeconds > 86_400) {
    throw new Error(`A lease lasts 120 to 86400 seconds, not ${leaseSeconds}.`);
  }
  if (renewSeconds === undefined) return;
  if (!Number.isInteger(renewSeconds) || renewSeconds < 3 || renewSeconds > leaseSeconds / 2) {
    throw new Error(`A lease is renewed after 3 to ${Math.floor(leaseSeconds / 2)} seconds, not ${renewSeconds}.`);
  }
}

/**
 * Clients rebind (T2) soon after they renew (T1), because the refusal of a renewal is broadcast, and dhcpcd hears
 * broadcasts only once it rebinds.
 */
function timerOptions({ renewSeconds }: DhcpSettings): string {
  return renewSeconds ? `option:T1,${renewSeconds}\noption:T2,${renewSeconds + 3}\n` : "";
}

function dnsmasq(offline: boolean): Argv {
  return [
    "dnsmasq",
    // This also keeps dnsmasq from changing user, which would let it outlive the daemon and fails in a user namespace.
    "--no-daemon",
    "--conf-file=/dev/null",
    "--log-facility=-",
    `--interface=${BRIDGE}`,
    // This shares the port, so that "image serve" can run beside it.
    "--bind-dynamic",
    "--no-hosts",
    "--no-resolv",
    ...(offline ? [] : [`--server=${UPLINK_RESOLVER}`]),
    `--dhcp-range=${NETWORK},static,255.255.255.0`,
    "--dhcp-authoritative",
    "--leasefile-ro",
    "--no-ping",
    "--dhcp-hostsfile=dhcp-hosts",
    "--dhcp-optsfile=dhcp-options",
  ];
}

/** dnsmasq on the bridge: a fixed address for each known MAC, and name lookups through the uplink. */
export class DhcpServer {
  private service: Service | undefined;
  private readonly events = new EventEmitter();

  constructor(
    private readonly fabric: Fabric,
    private readonly directory: string,
  ) {}

  /** Returns once the server answers as the record says. */
  async apply({ dhcp, machines, offline }: ClusterRecord): Promise<void> {
    if (!dhcp.enabled) return this.service?.kill();
    const hosts = machines.flatMap(({ nics }) => nics.map((nic) => `${nic.mac},${nic.address},${dhcp.leaseSeconds}\n`));
    await writeFile(join(this.directory, "dhcp-hosts"), hosts.join(""));
    await writeFile(join(this.directory, "dhcp-options"), timerOptions(dhcp));
    const loaded = once(this.events, "loaded");
    this.service?.child.kill("SIGHUP");
    this.service ??= this.start(offline);
    await this.service.whileRunning(loaded);
  }

  private start(offline: boolean): Service {
    const service = this.fabric.start("dnsmasq", dnsmasq(offline), this.directory);
    void service.ended.then(() => {
      this.service = undefined;
    });
    if (service.child.stderr) {
      createInterface(service.child.stderr).on("line", (line) => {
        appendToLog(dhcpLogPath(this.directory), `${line}\n`);
        if (line.endsWith("read dhcp-options")) this.events.emit("loaded");
      });
    }
    return service;
  }
}
