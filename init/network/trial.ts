import { isDeepStrictEqual } from "node:util";
import { fromMillis, type Init } from "../../lib/protobuf.ts";
import { Code, RpcError } from "../../lib/rpc/status.ts";
import type { Network, NetworkState } from "../../proto/generated/index.ts";
import { sleep } from "../runtime/clock.ts";
import { Mutex } from "../runtime/mutex.ts";
import type { Scope } from "../runtime/scope.ts";
import { nextChange, Value } from "../runtime/value.ts";
import type { NetworkHandle } from "./network.ts";

/** Time for an answer to reach the caller, before the way to the caller may be gone. */
const ANSWER_MS = 300;

export interface StoredSettings {
  get(): Network;
  /** Resolves once they would survive a power cut. */
  set(network: Network): Promise<void>;
}

interface Trial {
  readonly id: string;
  readonly network: Network;
  /** On the monotonic clock, like the connections' times. */
  readonly deadline: number;
  readonly outcome?: "confirmed" | "reverted";
  /** Why it was reverted. */
  readonly cause?: string;
}

/** Network settings on trial. They are in memory only until confirmed, so any restart is a way back. */
export class NetworkTrials {
  readonly #network: Pick<NetworkHandle, "replace" | "applied">;
  readonly #stored: StoredSettings;
  /** Kept after its end, so that a repeated call gets the same answer. */
  readonly #latest = new Value<Trial | undefined>(undefined);
  /** A confirmation that is being stored cannot be overtaken by the deadline. */
  readonly #ending = new Mutex();

  constructor(network: Pick<NetworkHandle, "replace" | "applied">, stored: StoredSettings) {
    this.#network = network;
    this.#stored = stored;
  }

  state(): Init<NetworkState> {
    const open = this.#open();
    const timeLeft = fromMillis(Math.max(0, (open?.deadline ?? 0) - performance.now()));
    return { stored: this.#stored.get(), trial: open && { id: open.id, network: open.network, timeLeft } };
  }

  begin(id: string, network: Network, ms: number): void {
    if (this.#latest.get()?.id === id) return;
    if (this.#open()) {
      throw new RpcError(Code.FAILED_PRECONDITION, "other network settings are on trial; confirm or revert them first");
    }
    this.#latest.set({ id, network, deadline: performance.now() + ms });
  }

  /** `connectedAt` is when the caller's connection was made. */
  confirm(id: string, connectedAt: number): Promise<void> {
    return this.#ending.run(async () => {
      const trial = this.#find(id);
      if (trial.outcome === "confirmed") return;
      if (trial.outcome) throw new RpcError(Code.FAILED_PRECONDITION, `the settings were reverted: ${trial.cause}`);
      const applied = this.#network.applied.get();
      if (!applied || !isDeepStrictEqual(applied.network, trial.network) || connectedAt < applied.since) {
        throw new RpcError(Code.ABORTED, "this connection is older than the settings on trial; connect again");
      }
      if (applied.refusal) throw new RpcError(Code.ABORTED, `the settings are not in effect: ${applied.refusal}`);
      await this.#stored.set(trial.network);
      this.#latest.set({ ...trial, outcome: "confirmed" });
    });
  }

  revert(id: string, cause: string): Promise<void> {
    return this.#ending.run(async () => {
      const trial = this.#find(id);
      if (trial.outcome === "confirmed") throw new RpcError(Code.FAILED_PRECONDITION, "the settings were confirmed");
      if (!trial.outcome) this.#latest.set({ ...trial, outcome: "reverted", cause });
    });
  }

  /** The runnable: puts each trial into effect, and takes it back. */
  async run(scope: Scope): Promise<never> {
    const { signal, log } = scope;
    for (;;) {
      scope.healthy();
      while (!this.#open()) await nextChange(signal, [this.#latest]);
      await sleep(signal, ANSWER_MS);
      const trial = this.#open();
      if (!trial) continue;
      log.info({ trial: trial.id }, "trying new network settings");
      scope.problem("new network settings are on trial, and revert unless they are confirmed");
      this.#network.replace(trial.network);
      const isOpen = (): boolean => this.#open() === trial;
      while (isOpen() && performance.now() < trial.deadline) {
        await nextChange(signal, [this.#latest], trial.deadline - performance.now());
      }
      await this.#ending.run(async () => {
        if (isOpen()) this.#latest.set({ ...trial, outcome: "reverted", cause: "nobody confirmed them in time" });
      });
      const confirmed = this.#latest.get()?.outcome === "confirmed";
      log.info({ trial: trial.id }, confirmed ? "the network settings are stored" : "back to the stored settings");
      await sleep(signal, ANSWER_MS);
      this.#network.replace(this.#stored.get());
    }
  }

  #open(): Trial | undefined {
    const trial = this.#latest.get();
    return trial?.outcome ? undefined : trial;
  }

  #find(id: string): Trial {
    const trial = this.#latest.get();
    if (trial?.id === id) return trial;
    throw new RpcError(Code.FAILED_PRECONDITION, "these settings are not on trial; a restart of the node ends a trial");
  }
}
