import type { Socket } from "node:net";
import type { Logger } from "pino";
import type { Principal } from "../../../lib/pki/certificates.ts";
import { AnonymousConnections } from "./anonymous.ts";
import { HANDSHAKE_RATE, MAX_CONNECTIONS_OF, MAX_HANDSHAKES, MAX_STRANGERS } from "./limits.ts";
import { Pacer } from "./pacer.ts";
import { keyOf, Quota } from "./quota.ts";

const TELL_EVERY_MS = 60_000;

/** Identifies a connection. The result is the same for its TCP socket and its TLS socket. */
const endsOf = (socket: Socket): string => `${socket.remoteAddress} ${socket.remotePort} ${socket.localAddress}`;

/** Decides which connections to one port are kept. One that is over a limit is closed, and only the log says why. */
export class ConnectionLimiter {
  readonly #log: Logger;
  readonly #handshakes = new AnonymousConnections(MAX_HANDSHAKES);
  readonly #strangers = new AnonymousConnections(MAX_STRANGERS);
  readonly #known = new Quota();
  readonly #byAddress = new Pacer(HANDSHAKE_RATE);
  readonly #byKey = new Pacer(HANDSHAKE_RATE);
  readonly #handshaking = new Map<string, () => void>();
  readonly #toldAt = new Map<string, number>();

  constructor(log: Logger) {
    this.#log = log;
  }

  /** Calls `begin` when a new connection may begin its handshake, if ever. */
  admit(socket: Socket, begin: () => void): void {
    const [ends, address] = [endsOf(socket), socket.remoteAddress ?? ""];
    const waitMs = this.#byAddress.book(address);
    if (waitMs === undefined)
      return void this.#refuse(socket, "rate", `it begins more than ${HANDSHAKE_RATE.perSecond} handshakes a second`);
    const leave = this.#handshakes.enter(address, () => socket.destroy());
    if (!leave) return void this.#refuse(socket, "handshake", `${MAX_HANDSHAKES} handshakes are under way`);
    this.#handshaking.set(ends, leave);
    const timer = waitMs > 0 ? setTimeout(() => socket.destroyed || begin(), waitMs) : undefined;
    socket.once("close", () => {
      clearTimeout(timer);
      leave();
      if (this.#handshaking.get(ends) === leave) this.#handshaking.delete(ends);
    });
    if (!timer) begin();
  }

  /** Whether a connection may stay, now that its handshake has shown who holds it. */
  mayStay(socket: Socket, holder: Principal): boolean {
    this.#handshaking.get(endsOf(socket))?.();
    const [leave, full] = this.#placeFor(socket, holder);
    if (!leave) return this.#refuse(socket, holder.kind, full);
    socket.once("close", leave);
    if (holder.kind !== "stranger" && this.#byKey.book(keyOf(holder), 0) === 0)
      this.#byAddress.refund(socket.remoteAddress ?? "");
    return true;
  }

  #placeFor(socket: Socket, holder: Principal): [leave: (() => void) | undefined, full: string] {
    if (holder.kind === "stranger") {
      const leave = this.#strangers.enter(socket.remoteAddress ?? "", () => socket.destroy());
      return [leave, `callers without a certificate of the cluster have ${MAX_STRANGERS} connections`];
    }
    const limit = MAX_CONNECTIONS_OF[holder.kind];
    return [this.#known.take(keyOf(holder), limit), `${holder.name} has ${limit} connections`];
  }

  #refuse(socket: Socket, kind: string, full: string): false {
    const now = performance.now();
    if (now - (this.#toldAt.get(kind) ?? -TELL_EVERY_MS) >= TELL_EVERY_MS) {
      this.#toldAt.set(kind, now);
      this.#log.warn("refused a connection from %s: %s, which is the limit", socket.remoteAddress, full);
    }
    socket.destroy();
    return false;
  }
}
