import { createHash } from "node:crypto";
import { isDeepStrictEqual } from "node:util";
import { type LocalNode, Mutex, nextChange, type Scope, until, Value, type Watchable } from "cairn-os/plugin";
import { messageOf } from "cairn-os/plugin/text";
import type { KubernetesClient } from "../kubernetes-client/api.ts";
import { Announcer, type AnnouncerOptions } from "./announcer.ts";
import { LEASE_SECONDS, Leases } from "./leases.ts";

/** Each node waits up to this long for a free lease, by a hash of itself and the address. That spreads the addresses. */
const SPREAD_MS = 150;
const RETRY_MS = 250;
/** A broadcast may be lost, so it is repeated after these many seconds, and then regularly. */
const BROADCAST = { atSeconds: [0, 1, 3], everySeconds: 30 };
/** An API server's restart takes this long without anything being wrong. */
const PATIENCE_MS = 10_000;

export interface HolderOptions extends AnnouncerOptions {
  readonly node: LocalNode;
  /** Where the leases are. */
  readonly namespace: string;
  clients(): readonly KubernetesClient[];
  /** The addresses that this node could serve now. */
  readonly eligible: Watchable<readonly string[]>;
  onAcquired?(address: string): void;
}

interface Tenure {
  /** In seconds since 1970. */
  readonly deadline: number;
  /**
   * Counts the renewals since the address came here. A late one does not begin the count again: no other node has had
   * the address meanwhile, and the further broadcasts would keep a busy node late.
   */
  readonly renewals: number;
}

/** The kernel compares whole seconds, so renewals are sent just after a second has begun. */
const deadlineFromNow = (): number => Math.floor(Date.now() / 1000) + LEASE_SECONDS;
const untilNextSecond = (): number => 1005 - (Date.now() % 1000);

/** Holds those of the eligible addresses whose leases this node can get. */
export class AddressHolder {
  readonly #options: HolderOptions;
  readonly #tenures = new Map<string, Tenure>();
  readonly #isLeaving = new Value(false);
  readonly #keepers = new Value(0);
  readonly #kernel = new Mutex();
  readonly #failingSince = new Map<string, number>();
  readonly #toBroadcast = new Set<string>();
  /** What the kernel has. */
  #deadlines = new Map<string, number>();

  constructor(options: HolderOptions) {
    this.#options = options;
  }

  /** The addresses that are answered for at this moment. */
  get held(): string[] {
    return [...this.#tenures].flatMap(([address, { deadline }]) => (deadline * 1000 > Date.now() ? address : []));
  }

  /** Gives every address up, so that other nodes take them without waiting for the leases to run out. */
  async handOver(signal: AbortSignal): Promise<void> {
    this.#isLeaving.set(true);
    await until(signal, this.#keepers, (count) => count === 0);
  }

  /** A runnable. When it stops, the kernel goes on answering until the deadlines. */
  async run(scope: Scope): Promise<never> {
    const { node, namespace, clients, eligible } = this.#options;
    const { signal } = scope;
    const [leases, announcer] = [new Leases(namespace, node.id, clients), new Announcer(scope, this.#options)];
    scope.defer(() => this.#tenures.clear());
    await announcer.clear();
    this.#deadlines = new Map();
    scope.healthy();
    await until(signal, eligible, (addresses) => addresses.length > 0);
    const kept = new Set<string>();
    return new Promise((_resolve, reject) => {
      const keepAll = (): void => {
        for (const address of eligible.get().filter((each) => !kept.has(each) && this.#isWanted(each))) {
          this.#keepers.set(kept.add(address).size);
          this.#keep(scope, address, leases, announcer)
            .finally(() => {
              kept.delete(address);
              this.#keepers.set(kept.size);
            })
            .then(keepAll, reject);
        }
      };
      eligible.subscribe(signal, keepAll);
      keepAll();
      const onFailure = (error: unknown): void => {
        for (const address of kept) this.#report(scope, address, messageOf(error));
      };
      leases.follow(signal, onFailure).catch(reject);
    });
  }

  #isWanted(address: string): boolean {
    return !this.#isLeaving.get() && this.#options.eligible.get().includes(address);
  }

  /** Takes and renews one address's lease for as long as the address is wanted, and then releases it. */
  async #keep(scope: Scope, address: string, leases: Leases, announcer: Announcer): Promise<void> {
    const { signal } = scope;
    const sources = [this.#options.eligible, this.#isLeaving];
    while (this.#isWanted(address)) {
      const waitMs = this.#waitFor(address, leases);
      if (waitMs > 0) {
        if (leases.sighting(address)) this.#report(scope, address, undefined);
        await nextChange(signal, [...sources, leases.changed], waitMs);
        continue;
      }
      const sentAt = performance.now();
      const [dueMs, fault] = [untilNextSecond(), await this.#claim(scope, address, leases).catch(messageOf)];
      signal.throwIfAborted();
      this.#report(scope, address, fault);
      await this.#apply(announcer);
      const pauseMs = this.#tenures.has(address) && !fault ? sentAt + dueMs - performance.now() : RETRY_MS;
      if (this.#isWanted(address)) await nextChange(signal, sources, Math.max(0, pauseMs));
    }
    this.#report(scope, address, undefined);
    if (!this.#tenures.delete(address)) return;
    await this.#apply(announcer);
    scope.log.info("released %s", address);
    await leases.release(signal, address).catch((error) => scope.log.warn("%s: %s", address, messageOf(error)));
  }

  /** How long it is until this node may claim an address. */
  #waitFor(address: string, leases: Leases): number {
    const { id } = this.#options.node;
    const seen = leases.sighting(address);
    if (this.#tenures.has(address) || seen?.holder === id) return 0;
    if (!seen) return LEASE_SECONDS * 1000;
    const share = createHash("sha256").update(`${id} ${address}`).digest().readUInt8() / 256;
    return seen.since + (seen.holder ? LEASE_SECONDS * 1000 : 0) + share * SPREAD_MS - performance.now();
  }

  async #claim(scope: Scope, address: string, leases: Leases): Promise<undefined> {
    const { signal, log } = scope;
    const [deadline, before, seen] = [deadlineFromNow(), this.#tenures.get(address), leases.sighting(address)];
    const isNew = !before && seen && seen.holder !== this.#options.node.id;
    if (!(await (isNew ? leases.acquire(signal, seen) : leases.renew(signal, address)))) {
      if (this.#tenures.delete(address)) log.warn("lost %s to another node", address);
      return;
    }
    const renewals = before ? before.renewals + 1 : 0;
    this.#tenures.set(address, { deadline, renewals });
    if (BROADCAST.atSeconds.includes(renewals) || renewals % BROADCAST.everySeconds === 0)
      this.#toBroadcast.add(address);
    if (before) return;
    log.info("holding %s", address);
    this.#options.onAcquired?.(address);
  }

  /** Brings the kernel in line with the tenures. Renewals that end while it is busy are applied together. */
  #apply(announcer: Announcer): Promise<void> {
    return this.#kernel.run(async () => {
      const deadlines = new Map([...this.#tenures].map(([address, { deadline }]) => [address, deadline]));
      const due = [...this.#toBroadcast].filter((address) => deadlines.has(address));
      this.#toBroadcast.clear();
      if (due.length === 0 && isDeepStrictEqual(deadlines, this.#deadlines)) return;
      const gone = [...this.#deadlines.keys()].filter((address) => !deadlines.has(address));
      await announcer.setDeadlines(new Map([...deadlines, ...gone.map((address) => [address, 1] as const)]));
      this.#deadlines = deadlines;
      // The kernel forgets a proxy whose link goes down, so the addresses are set again before each broadcast.
      if (due.length === 0 && gone.length === 0) return;
      const links = await announcer.setAddresses(
        [...deadlines.keys()],
        this.#options.node.status.get().externalAddress,
      );
      for (const [address, link] of links) if (due.includes(address)) announcer.broadcast(address, link);
    });
  }

  #report(scope: Scope, address: string, fault: string | undefined): void {
    if (fault === undefined) {
      if (this.#failingSince.delete(address) && this.#failingSince.size === 0) scope.healthy();
      return;
    }
    const since = this.#failingSince.get(address) ?? performance.now();
    this.#failingSince.set(address, since);
    if (performance.now() - since < PATIENCE_MS) return;
    scope.problem(
      `cannot reach the lease of ${address}: ${fault}`,
      "an address needs a Kubernetes API server that is ready",
    );
  }
}
