import { connect, type Socket } from "node:net";

/** What the daemon asks of the relay. `connect` comes with a connection that the daemon accepted on loopback. */
export type RelayOrder =
  { kind: "connect"; candidates: Candidate[]; port: number } | { kind: "hang-up"; machine: string };

export interface Candidate {
  machine: string;
  address: string;
}

/**
 * The process that owns the fabric's namespace. A socket stays in the namespace where it was made, so the relay can
 * join one from the host's loopback to one of its own.
 */
export function runRelay(): void {
  const machineOf = new Map<Socket, string>();
  /** Joins the client to the first candidate that does not refuse it. */
  const dial = (client: Socket, [first, ...others]: Candidate[], port: number): void => {
    if (!first || client.destroyed) {
      client.destroy();
      return;
    }
    machineOf.set(client, first.machine);
    const machine = connect({ host: first.address, port, allowHalfOpen: true, noDelay: true });
    const abandon = (): void => void machine.destroy();
    const tryNext = (): void => {
      client.off("close", abandon);
      dial(client, others, port);
    };
    client.once("close", abandon);
    machine.once("error", tryNext);
    machine.once("connect", () => splice(client.off("close", abandon), machine.off("error", tryNext)));
  };
  process.on("message", (order: RelayOrder, client?: Socket) => {
    if (order.kind === "hang-up") {
      for (const [socket, machine] of machineOf) if (machine === order.machine) socket.destroy();
    } else if (client) {
      client.on("error", () => {}).on("close", () => machineOf.delete(client));
      dial(client, order.candidates, order.port);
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
