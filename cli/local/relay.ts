import { connect, type Socket } from "node:net";

/** What the daemon asks of the relay. `connect` comes with a connection that the daemon accepted on loopback. */
export type RelayOrder =
  { kind: "connect"; machine: string; address: string; port: number } | { kind: "hang-up"; machine: string };

/**
 * The process that owns the fabric's namespace. A socket stays in the namespace where it was made, so the relay can
 * join one from the host's loopback to one of its own.
 */
export function runRelay(): void {
  const machineOf = new Map<Socket, string>();
  process.on("message", (order: RelayOrder, client?: Socket) => {
    if (order.kind === "hang-up") {
      for (const [socket, machine] of machineOf) if (machine === order.machine) socket.destroy();
    } else if (client) {
      machineOf.set(client, order.machine);
      client.on("close", () => machineOf.delete(client));
      splice(client, connect({ host: order.address, port: order.port, allowHalfOpen: true, noDelay: true }));
    }
  });
  process.on("disconnect", () => process.exit(0));
  process.send?.("ready");
}

function splice(client: Socket, machine: Socket): void {
  client.allowHalfOpen = true;
  client.setNoDelay();
  for (const [from, to] of [
    [client, machine],
    [machine, client],
  ] as const) {
    from.pipe(to);
    from.on("error", () => {});
    // After an orderly end, the other side may still have bytes to deliver.
    from.on("close", () => (from.readableEnded ? to.destroySoon() : to.destroy()));
  }
}
