import { nextChange, type Scope, Value, type Watchable } from "cairn-os/plugin";
import { RpcError } from "cairn-os/plugin/rpc";
import type { Entry, Member, Store } from "../api.ts";

/** Members of the first release check this key before they defragment, so they respect a turn for any purpose. */
const TURN_KEY = "defragmenting";
const TRY_AGAIN_MS = 500;

const ACTIVITIES = {
  defragment: "is defragmenting",
  network: "is changing its network",
  keys: "is restarting with new keys",
} as const;
export type Purpose = keyof typeof ACTIVITIES;

export interface TurnHolder {
  readonly nodeId: string;
  /** What the holder is doing, as words that follow its name. */
  readonly activity: string;
  /** When the turn ends, by the holder's clock. Without a quorum no lease runs out, so only this shows the end. */
  readonly untilMs: number;
  readonly revision: bigint;
}

/** The value is "NODE-ID PURPOSE UNTIL". The first release wrote the ID alone. */
export function holderOf({ value, revision }: Entry): TurnHolder {
  const [nodeId = "", purpose = "defragment", until = "0"] = value.toString().split(" ");
  return { nodeId, activity: ACTIVITIES[purpose as Purpose] ?? "is busy", untilMs: Number(until), revision };
}

export const describeHolder = ({ nodeId, activity }: Pick<TurnHolder, "nodeId" | "activity">): string =>
  `the consensus member ${nodeId} ${activity}`;

/** The right to leave the quorum on purpose, to move, to defragment or to restart. One member at a time has it. */
export class UpkeepTurn {
  readonly #store: Store;
  readonly #nodeId: string;
  readonly #members: () => Promise<Member[]>;
  readonly #holder = new Value<TurnHolder | undefined>(undefined);
  /** Set from before the turn is taken until it is released. */
  readonly #purpose = new Value<Purpose | undefined>(undefined);

  constructor(store: Store, nodeId: string, members: () => Promise<Member[]>) {
    this.#members = members;
    this.#store = store;
    this.#nodeId = nodeId;
  }

  /** The holder, according to this member's own copy of the key. */
  get holder(): Watchable<TurnHolder | undefined> {
    return this.#holder;
  }

  /** The holder, unless it has been removed from etcd, or left behind by a rebuild, before it could end its turn. */
  async activeHolder(): Promise<TurnHolder | undefined> {
    const holder = this.#holder.get();
    return holder && (await this.#members()).some(({ nodeId }) => nodeId === holder.nodeId) ? holder : undefined;
  }

  /** Takes the turn for `ms` at most. Resolves to the reason if it cannot. Otherwise the caller must call `release`. */
  async take(purpose: Purpose, ms: number): Promise<string | undefined> {
    const [holder, active] = [this.#holder.get(), await this.activeHolder()];
    const own = this.#purpose.get();
    if (own) return describeHolder({ nodeId: this.#nodeId, activity: ACTIVITIES[own] });
    if (active && active.nodeId !== this.#nodeId) return describeHolder(active);
    this.#purpose.set(purpose);
    let taken = false;
    try {
      const lease = await this.#store.grantLease(Math.ceil(ms / 1000));
      const value = Buffer.from(`${this.#nodeId} ${purpose} ${Date.now() + ms}`);
      const free = { key: TURN_KEY, revision: holder?.revision ?? 0n };
      taken = (await this.#store.transact([free], [{ put: TURN_KEY, value, lease }])).succeeded;
      return taken ? undefined : "another consensus member has just taken its turn";
    } finally {
      if (!taken) this.release();
    }
  }

  /** Ends the turn. The next one can begin once this member is in the quorum, as only then can it remove the key. */
  release(): void {
    this.#purpose.set(undefined);
  }

  /**
   * The runnable that follows the key, and removes it when it names this member although this member is not using the
   * turn, as after a restart.
   */
  async run(scope: Scope): Promise<never> {
    scope.run("holder", async (own) => {
      own.healthy();
      for await (const { put } of this.#store.follow(own.signal, TURN_KEY))
        this.#holder.set(put[0] && holderOf(put[0]));
    });
    scope.healthy();
    for (;;) {
      const holder = this.#holder.get();
      const isStale = holder?.nodeId === this.#nodeId && !this.#purpose.get();
      if (isStale) {
        const unchanged = { key: TURN_KEY, revision: holder.revision };
        await this.#store.transact([unchanged], [{ remove: TURN_KEY }]).catch((error: unknown) => {
          if (!(error instanceof RpcError)) throw error;
        });
      }
      await nextChange(scope.signal, [this.#holder, this.#purpose], isStale ? TRY_AGAIN_MS : undefined);
    }
  }
}
