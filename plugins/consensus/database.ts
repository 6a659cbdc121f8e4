import type { ServiceError } from "@grpc/grpc-js";
import type { ISnapshotResponse, IStatusResponse } from "etcd3/lib/rpc.js";
import { sleep } from "../../init/plugin.ts";
import { messageOf } from "../../lib/errors.ts";
import type { Snapshot, Store } from "./api.ts";
import { EtcdClient, etcdFailure } from "./etcd-client.ts";
import type { SpaceAlarm } from "./space-alarm.ts";

/** etcd ends a snapshot with its SHA-256, which it leaves out of the size that it announces. */
const CHECKSUM_BYTES = 32;
export const REWRITE_DEADLINE_MS = 10 * 60_000;
/** etcd commits every 100 ms, and counts a page as free only some commits after its last use. */
const SETTLING = { commits: 3, pauseMs: 150 };

/** One member's database, as of one moment. */
export interface Usage {
  readonly memberId: string;
  readonly fileBytes: number;
  readonly usedBytes: number;
  readonly revision: bigint;
  readonly alarmed: boolean;
}

export function usageOf({ header, dbSize, dbSizeInUse, errors }: IStatusResponse): Usage {
  return {
    memberId: header.member_id,
    fileBytes: Number(dbSize),
    usedBytes: Number(dbSizeInUse),
    revision: BigInt(header.revision),
    alarmed: errors.some((error) => error.includes("NOSPACE")),
  };
}

/** Work on the whole of this member's database. Each job has its own connection: the shared one is dropped when slow. */
export class Database {
  readonly #url: string;
  readonly #scratch: Store;
  readonly #alarm: SpaceAlarm;

  constructor(url: string, scratch: Store, alarm: SpaceAlarm) {
    this.#url = url;
    this.#scratch = scratch;
    this.#alarm = alarm;
  }

  usage(): Promise<Usage> {
    return this.#job(async ({ maintenance }) => usageOf(await maintenance.status()));
  }

  /**
   * Drops all history, on every member. A watcher that has fallen behind must then list again. Resolves to the revision
   * that etcd is at if nobody else has written meanwhile.
   */
  async compact(signal: AbortSignal): Promise<bigint> {
    let reached = await this.#job(async ({ kv, maintenance }) => {
      const { revision } = (await maintenance.status()).header;
      await kv.compact({ revision, physical: true }, { deadline: Date.now() + REWRITE_DEADLINE_MS }).catch((error) => {
        if (!messageOf(error).includes("has been compacted")) throw error;
      });
      return BigInt(revision);
    });
    for (let commit = 0; commit < SETTLING.commits; commit++) {
      if (!(await this.#alarm.stir())) {
        await this.#scratch.transact([], [{ put: "compacted", value: new Uint8Array() }]);
        reached++;
      }
      await sleep(signal, SETTLING.pauseMs);
    }
    return reached;
  }

  async defragment(): Promise<void> {
    await this.#job(({ maintenance }) => maintenance.defragment({ deadline: Date.now() + REWRITE_DEADLINE_MS }));
  }

  /** Its connection is held until the chunks have been read or the signal aborts. */
  async snapshot(signal: AbortSignal): Promise<Snapshot> {
    signal.throwIfAborted();
    const client = new EtcdClient(this.#url);
    const call = client.receive<ISnapshotResponse>("Maintenance", "snapshot").on("error", () => {});
    const close = (): void => {
      signal.removeEventListener("abort", close);
      call.cancel();
      client.disconnect();
    };
    signal.addEventListener("abort", close);
    const responses: AsyncIterator<ISnapshotResponse> = call[Symbol.asyncIterator]();
    const next = (): Promise<IteratorResult<ISnapshotResponse>> =>
      responses.next().catch((error: ServiceError) => {
        close();
        throw etcdFailure(error);
      });
    const first = await next();
    async function* chunks(): AsyncGenerator<Uint8Array> {
      try {
        for (let response = first; !response.done; response = await next()) yield response.value.blob;
      } finally {
        close();
      }
    }
    return { bytes: first.value.blob.length + Number(first.value.remaining_bytes) + CHECKSUM_BYTES, chunks: chunks() };
  }

  async #job<T>(work: (client: EtcdClient) => Promise<T>): Promise<T> {
    const client = new EtcdClient(this.#url);
    return work(client).finally(() => client.disconnect());
  }
}
