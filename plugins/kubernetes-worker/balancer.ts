import { once } from "node:events";
import { connect, createServer, type Socket } from "node:net";
import {
  linked,
  Notifier,
  nextChange,
  type Scope,
  until,
  Value,
  type Watchable,
  waitingPause,
  withDeadline,
} from "cairn-os/plugin";
import { type Endpoint, formatEndpoint } from "cairn-os/plugin/network";
import { messageOf } from "cairn-os/plugin/text";
import { CONTROLLER_ROLE } from "../kubernetes-names/api.ts";

const PROBE_DEADLINE_MS = 5000;
/** The only API server gets a longer deadline, because giving up on it would just cost it another handshake. */
const LAST_RESORT_DEADLINE_MS = 20_000;
const WHILE_READY_MS = 5000;
const CONNECT_MS = 3000;
/**
 * A watch sends nothing, so without keep-alives it would not notice that the only API server has lost power and
 * returned.
 */
const KEEP_ALIVE = { keepAlive: true, keepAliveInitialDelay: 10_000 };

export interface BalancerOptions {
  readonly listen: Endpoint;
  readonly servers: Watchable<readonly Endpoint[]>;
  /** Throws unless the server is ready. */
  probe(signal: AbortSignal, server: Endpoint): Promise<void>;
}

/** Passes TCP connections on to the API servers that are ready, each to the one that has the fewest. */
export class Balancer {
  readonly #options: BalancerOptions;
  readonly #ready = new Value<readonly Endpoint[]>([]);
  /** Notified when a server refuses a connection, which calls for a probe at once. */
  readonly #doubts = new Notifier();
  readonly #upstreams = new Map<Socket, string>();

  constructor(options: BalancerOptions) {
    this.#options = options;
  }

  async untilReady(signal: AbortSignal): Promise<void> {
    await until(signal, this.#ready, (ready) => ready.length > 0);
  }

  async run(scope: Scope): Promise<never> {
    const { signal } = scope;
    const { listen, servers } = this.#options;
    const listener = createServer({ noDelay: true }, (client) => void this.#pass(signal, client));
    scope.defer(() => void listener.close());
    await once(listener.listen(listen.port, listen.host), "listening");
    for (let readyAt = performance.now(); ; ) {
      const lookedAt = performance.now();
      const faults = await Promise.all(servers.get().map((server) => this.#probe(signal, server)));
      this.#dropStale();
      if (this.#ready.get().length > 0) {
        readyAt = performance.now();
        scope.healthy();
      } else if (faults.length === 0) scope.problem(`no node runs the role ${CONTROLLER_ROLE}`);
      else scope.problem(`no API server is ready: ${faults[0]}`);
      const now = performance.now();
      const pause = this.#ready.get().length > 0 ? WHILE_READY_MS : waitingPause(now - readyAt, now - lookedAt);
      await nextChange(signal, [servers, this.#doubts], pause);
    }
  }

  async #probe(signal: AbortSignal, server: Endpoint): Promise<string | undefined> {
    const probe = (limited: AbortSignal): Promise<void> => this.#options.probe(limited, server);
    const deadlineMs = this.#options.servers.get().length > 1 ? PROBE_DEADLINE_MS : LAST_RESORT_DEADLINE_MS;
    const fault = await withDeadline(signal, deadlineMs, server.host, probe).then(() => undefined, messageOf);
    signal.throwIfAborted();
    this.#mark(server, fault === undefined);
    return fault;
  }

  #mark(server: Endpoint, isReady: boolean): void {
    const others = this.#ready.get().filter((other) => formatEndpoint(other) !== formatEndpoint(server));
    this.#ready.set(isReady ? [...others, server] : others);
  }

  /**
   * Closes the connections to servers that are not ready, because a server that has lost power closes nothing. A server
   * that is merely slow keeps its clients while no other is ready.
   */
  #dropStale(): void {
    const known = this.#options.servers.get().map(formatEndpoint);
    this.#ready.update((servers) => servers.filter((server) => known.includes(formatEndpoint(server))));
    const ready = this.#ready.get().map(formatEndpoint);
    if (ready.length === 0) return;
    for (const [socket, server] of this.#upstreams) if (!ready.includes(server)) socket.destroy();
  }

  #leastBusy(ready: readonly Endpoint[]): Endpoint | undefined {
    const inUse = [...this.#upstreams.values()];
    // The random part spreads the first connections of many workers.
    const load = (server: Endpoint): number =>
      inUse.filter((used) => used === formatEndpoint(server)).length + Math.random();
    return ready.map((server) => ({ server, load: load(server) })).sort((a, b) => a.load - b.load)[0]?.server;
  }

  /** Holds a client's connection until some server takes it, because the client's own backoff would be longer. */
  async #pass(running: AbortSignal, client: Socket): Promise<void> {
    const open = linked(running);
    const { signal } = open;
    client.on("error", () => {}).on("close", () => open.abort());
    signal.addEventListener("abort", () => client.destroy(), { once: true });
    while (!signal.aborted) {
      const server = await until(signal, this.#ready, (ready) => this.#leastBusy(ready)).catch(() => undefined);
      if (!server) return;
      const upstream = connect({ ...server, ...KEEP_ALIVE, noDelay: true, signal });
      this.#upstreams.set(upstream, formatEndpoint(server));
      upstream.on("error", () => {}).on("close", () => this.#upstreams.delete(upstream));
      try {
        await withDeadline(signal, CONNECT_MS, server.host, () => once(upstream, "connect"));
        upstream.on("close", () => (upstream.readableEnded ? client.destroySoon() : client.destroy()));
        client.pipe(upstream).pipe(client);
        return;
      } catch {
        upstream.destroy();
        if (signal.aborted) return;
        this.#mark(server, false);
        this.#doubts.notify();
      }
    }
  }
}
