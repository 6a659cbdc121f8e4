import { linked, Mutex, type Scope } from "cairn-os/plugin";
import { calling, type PrivilegedNode, requireControlPlane } from "cairn-os/plugin/control-plane";
import { RolloutBundlesRpc, type RolloutRecord } from "cairn-os/plugin/messages";
import { Code, type Handlers, RpcError } from "cairn-os/plugin/rpc";
import { messageOf } from "cairn-os/plugin/text";
import {
  type Bundle,
  dataOf,
  hasCopy,
  joinUpload,
  openBundle,
  readCopy,
  removeCopies,
  removeCopy,
  writeCopy,
} from "cairn-os/plugin/updates";
import type { Store } from "../consensus/api.ts";
import { decodeRollout, hasEnded, KEYS } from "./rollout-store.ts";

/** This node's copies of bundles, by rollout ID: that of the recorded rollout, and one that is about to replace it. */
export class BundleStore {
  readonly #directory: string;
  readonly #node: PrivilegedNode;
  readonly #writing = new Mutex();
  #recorded: RolloutRecord | undefined;

  constructor(directory: string, node: PrivilegedNode) {
    this.#directory = directory;
    this.#node = node;
  }

  /** The latest rollout, as this node's etcd has it. */
  get recorded(): RolloutRecord | undefined {
    return this.#recorded;
  }

  /** The runnable that removes a bundle once its rollout has ended or been replaced. */
  async tidy(scope: Scope, store: Store): Promise<void> {
    scope.healthy();
    for await (const { put } of store.follow(scope.signal, KEYS.record)) {
      for (const record of put.map(({ value }) => decodeRollout(value))) {
        const replaced = this.#recorded?.id;
        this.#recorded = record;
        if (replaced && replaced !== record.id) await removeCopy(this.#directory, replaced);
        if (hasEnded(record)) await removeCopy(this.#directory, record.id);
      }
    }
  }

  /** Resolves once the whole bundle has passed its checks and is on the disk. */
  keep(id: string, bundle: Bundle): Promise<void> {
    return this.#writing.run(() => this.#write(id, bundle));
  }

  /** Fetches a copy from another control-plane node, unless there is one here. */
  obtain(id: string, signal: AbortSignal): Promise<void> {
    return this.#writing.run(async () => {
      if (hasCopy(this.#directory, id)) return;
      const peers = this.#node.view.get()?.directory?.nodes.filter((peer) => peer.id !== this.#node.id) ?? [];
      const failures: string[] = [];
      for (const peer of peers) {
        try {
          return await calling(this.#node, peer, async (channel) => {
            const copy = channel.stream(RolloutBundlesRpc.readBundle, { rolloutId: id }, { signal });
            await this.#write(id, await openBundle(dataOf(copy)));
          });
        } catch (error) {
          signal.throwIfAborted();
          failures.push(`${peer.id}: ${messageOf(error)}`);
        }
      }
      throw new RpcError(Code.UNAVAILABLE, `no copy of the bundle can be had: ${failures.join("; ") || "it is gone"}`);
    });
  }

  /** What precedes the bundle's chunks. */
  async describe(id: string, signal: AbortSignal): Promise<Pick<Bundle, "header" | "manifest">> {
    await this.obtain(id, signal);
    const reading = linked(signal);
    return openBundle(this.read(id, reading.signal)).finally(() => reading.abort());
  }

  read(id: string, signal: AbortSignal): AsyncIterable<Uint8Array> {
    return readCopy(this.#directory, id, signal);
  }

  handlers(scope: Scope): Handlers<typeof RolloutBundlesRpc> {
    const node = this.#node;
    return {
      holdBundle: async ({ rolloutId }, call) => {
        requireControlPlane(call, node.view.get()?.directory);
        await this.obtain(rolloutId, call.signal);
        return {};
      },
      readBundle: ({ rolloutId }, call) => {
        requireControlPlane(call, node.view.get()?.directory);
        return joinUpload({}, this.read(rolloutId, call.signal));
      },
      stageHeldBundle: async ({ rolloutId, bootId }, call) => {
        requireControlPlane(call, node.view.get()?.directory);
        await this.obtain(rolloutId, call.signal);
        await node.stageUpdate(scope, { ticket: rolloutId, bootId }, this.read(rolloutId, call.signal));
        return {};
      },
    };
  }

  async #write(id: string, bundle: Bundle): Promise<void> {
    await removeCopies(this.#directory, this.#recorded?.id);
    await writeCopy(this.#directory, id, bundle);
  }
}
