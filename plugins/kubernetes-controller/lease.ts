// The lease that decides which of the controllers' controller managers, or which of their schedulers, is active.
import { ignoring, type KubernetesClient } from "../kubernetes-client/api.ts";

/**
 * These are twice the defaults, because a holder that misses its deadline exits, and a busy machine misses 10 s. The
 * scheduler keeps the default period, so that its silence is noticed soon.
 */
export const LEASE_SECONDS = {
  duration: 30,
  renewDeadline: 20,
  retryPeriod: { "controller-manager": 4, scheduler: 2 },
} as const;
export const LEASES_PATH = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases";

interface LeaseObject {
  readonly metadata: { readonly resourceVersion: string };
  readonly spec: { readonly holderIdentity?: string; readonly renewTime?: string };
}

export class Lease {
  readonly #name: string;
  readonly #api: Pick<KubernetesClient, "get" | "merge">;
  #seen: { readonly renewTime: string | undefined } | undefined;
  /** When a renewal was last noticed, on this node's own clock. The holder's clock may differ. */
  #renewedAt = Number.NEGATIVE_INFINITY;

  constructor(name: string, api: Pick<KubernetesClient, "get" | "merge">) {
    this.#name = name;
    this.#api = api;
  }

  get #path(): string {
    return `${LEASES_PATH}/${this.#name}`;
  }

  /** Forgets the renewals seen so far. A new run of the program calls this, as they may have been the last run's. */
  forget(): void {
    this.#seen = undefined;
    this.#renewedAt = Number.NEGATIVE_INFINITY;
  }

  /** Empty if there is none. */
  async holder(signal: AbortSignal): Promise<string> {
    return (await this.#read(signal))?.spec.holderIdentity ?? "";
  }

  /** Throws unless some program holds the lease and has been seen to renew it. */
  async check(signal: AbortSignal): Promise<void> {
    const holder = await this.holder(signal);
    if (!holder) throw new Error("no controller holds its lease; one should take it within 10 s");
    if (performance.now() - this.#renewedAt > LEASE_SECONDS.renewDeadline * 1000) {
      throw new Error(
        `${holder} does not renew its lease; another takes it after ${LEASE_SECONDS.duration} s without a renewal`,
      );
    }
  }

  /** Lets the next program take the lease at once. The program that is `holder` must have exited. */
  async release(signal: AbortSignal, holder: string): Promise<void> {
    for (
      let lease = await this.#read(signal);
      lease?.spec.holderIdentity === holder;
      lease = await this.#read(signal)
    ) {
      const { resourceVersion } = lease.metadata;
      const patch = { metadata: { resourceVersion }, spec: { holderIdentity: "" } };
      await this.#api.merge(signal, this.#path, patch).catch(ignoring(409));
    }
  }

  async #read(signal: AbortSignal): Promise<LeaseObject | undefined> {
    const lease = await this.#api.get<LeaseObject>(signal, this.#path).catch(ignoring(404));
    const renewTime = lease?.spec.renewTime;
    if (this.#seen && renewTime !== this.#seen.renewTime) this.#renewedAt = performance.now();
    this.#seen = { renewTime };
    return lease;
  }
}
