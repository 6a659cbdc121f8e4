// The Kubernetes Leases under which addresses are held. No two clocks are compared. A holder counts from before it sent
// a renewal, and the others from when they saw it, so the holder's time always runs out first.
import { linked, Notifier, sleep, withDeadline } from "cairn-os/plugin";
import { familyOf, formatAddress, parseAddress } from "cairn-os/plugin/network";
import { Collection, hasStatus, type KubernetesClient, type Metadata } from "../kubernetes-client/api.ts";

export const LEASE_SECONDS = 4;
/** A call that has no answer by then is also sent to the next API server. */
const NEXT_SERVER_MS = 350;
const LABEL = "cairn.dev/address";

interface ApiLease {
  readonly metadata: Metadata;
  readonly spec: { readonly holderIdentity?: string };
}

interface Lease {
  readonly address: string;
  readonly holder: string;
  readonly version: string | undefined;
}

/** A lease as it was last seen, and since when it has been so, on the monotonic clock. */
export interface Sighting extends Lease {
  readonly since: number;
}

/** Stands for the holder of a lease that was deleted, who may not know of that yet. */
const UNKNOWN = "?";

/** A name or a label cannot hold ":", so an IPv6 address stands there as 32 hexadecimal digits. */
const labelOf = (text: string): string =>
  familyOf(text) === 4 ? text : (parseAddress(text)?.value ?? 0n).toString(16).padStart(32, "0");
const addressIn = (label: string): string =>
  /^[\da-f]{32}$/.test(label) ? formatAddress(BigInt(`0x${label}`), 6) : label;

const leaseOf = ({ metadata, spec }: ApiLease): Lease => ({
  address: addressIn(metadata.labels?.[LABEL] ?? ""),
  holder: spec.holderIdentity ?? "",
  version: metadata.resourceVersion,
});

const renewTime = (): string => new Date().toISOString().replace("Z", "000Z");

export class Leases {
  /** Notifies when a lease gets another holder. */
  readonly changed = new Notifier();
  readonly #path: string;
  readonly #nodeId: string;
  readonly #clients: () => readonly KubernetesClient[];
  readonly #seen = new Map<string, Sighting>();
  #isListed = false;
  #watching: AbortController | undefined;
  #preferred: KubernetesClient | undefined;

  constructor(namespace: string, nodeId: string, clients: () => readonly KubernetesClient[]) {
    this.#path = `/apis/coordination.k8s.io/v1/namespaces/${namespace}/leases`;
    this.#nodeId = nodeId;
    this.#clients = clients;
  }

  /** Undefined until the leases have been listed. An address that never had a lease is free. */
  sighting(address: string): Sighting | undefined {
    const free = { address, holder: "", version: undefined, since: 0 };
    return this.#isListed ? (this.#seen.get(address) ?? free) : undefined;
  }

  /** Follows the leases until the signal aborts. */
  async follow(signal: AbortSignal, onFailure: (error: unknown) => void): Promise<never> {
    for (;;) {
      this.#watching = linked(signal);
      const watching = this.#watching.signal;
      const leases = new Collection(`${this.#path}?labelSelector=${LABEL}`, leaseOf);
      try {
        const client = await this.#call(watching, (api, own) => api.get(own, `${this.#path}?limit=1`).then(() => api));
        for await (const _ of leases.follow(watching, client)) this.#note(leases.values());
      } catch (error) {
        signal.throwIfAborted();
        if (watching.aborted) continue;
        onFailure(error);
      } finally {
        this.#watching.abort();
      }
      await sleep(signal, NEXT_SERVER_MS);
    }
  }

  /** Takes a lease, unless it has changed since the sighting. */
  async acquire(signal: AbortSignal, { address, version }: Sighting): Promise<boolean> {
    const spec = { holderIdentity: this.#nodeId, leaseDurationSeconds: LEASE_SECONDS, renewTime: renewTime() };
    const created = { metadata: { name: this.#nameOf(address), labels: { [LABEL]: labelOf(address) } }, spec };
    return this.#attempt(signal, (api, own) =>
      version === undefined
        ? api.post(own, this.#path, created)
        : api.merge(own, this.#pathOf(address), { metadata: { resourceVersion: version }, spec }),
    );
  }

  /** Resolves to false if the lease is not this node's. */
  renew(signal: AbortSignal, address: string): Promise<boolean> {
    return this.#changeOwn(signal, address, "renewTime", renewTime());
  }

  release(signal: AbortSignal, address: string): Promise<boolean> {
    return this.#changeOwn(signal, address, "holderIdentity", "");
  }

  #nameOf(address: string): string {
    return `cairn-address-${labelOf(address)}`;
  }

  #pathOf(address: string): string {
    return `${this.#path}/${this.#nameOf(address)}`;
  }

  #note(leases: readonly Lease[]): void {
    const present = new Map(leases.map((lease) => [lease.address, lease]));
    let isNews = !this.#isListed;
    this.#isListed = true;
    for (const address of new Set([...present.keys(), ...this.#seen.keys()])) {
      const lease = present.get(address) ?? { address, holder: UNKNOWN, version: undefined };
      const before = this.#seen.get(address);
      if (!before || before.version !== lease.version) this.#seen.set(address, { ...lease, since: performance.now() });
      isNews ||= before?.holder !== lease.holder;
    }
    if (isNews) this.changed.notify();
  }

  #changeOwn(signal: AbortSignal, address: string, field: string, value: string): Promise<boolean> {
    const operations = [
      { op: "test", path: "/spec/holderIdentity", value: this.#nodeId },
      { op: "replace", path: `/spec/${field}`, value },
    ];
    return this.#attempt(signal, (api, own) => api.patch(own, this.#pathOf(address), operations));
  }

  /** A refusal means that the leases are not as they were seen, perhaps because the watch's server is dead. */
  async #attempt(signal: AbortSignal, call: (api: KubernetesClient, signal: AbortSignal) => Promise<unknown>) {
    const isDone = await this.#call(signal, (api, own) =>
      call(api, own).then(
        () => true,
        (error) => (hasStatus(error, 404, 409, 422) ? false : Promise.reject(error)),
      ),
    );
    if (!isDone) this.#watching?.abort();
    return isDone;
  }

  /** Gives the first answer of any API server. The one that answered last is asked first. */
  #call<T>(signal: AbortSignal, call: (api: KubernetesClient, signal: AbortSignal) => Promise<T>): Promise<T> {
    const clients = this.#clients().toSorted((a, b) => Number(b === this.#preferred) - Number(a === this.#preferred));
    return withDeadline(signal, (LEASE_SECONDS - 1) * 1000, "an API server", async (own) => {
      const answers = clients.map(async (api, index) => {
        if (index > 0) await sleep(own, index * NEXT_SERVER_MS);
        return { api, result: await call(api, own) };
      });
      const { api, result } = await Promise.any(answers).catch(({ errors }: AggregateError) => {
        throw errors[0] ?? new Error("there is no API server");
      });
      this.#preferred = api;
      return result;
    });
  }
}
