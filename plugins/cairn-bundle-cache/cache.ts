import { hash } from "node:crypto";
import { statfs } from "node:fs/promises";
import { Mutex, Notifier, nextChange } from "cairn-os/plugin";
import { Code, RpcError } from "cairn-os/plugin/rpc";
import { type Bundle, hasCopy, lengthOf, readCopy, removeCopies, writeCopy } from "cairn-os/plugin/updates";

/** A kubelet begins to evict pods when less than 15% of the disk is free. */
const MIN_FREE_SHARE = 0.2;

/** The one bundle that this node keeps. */
export class BundleCache {
  readonly #directory: string;
  readonly #writing = new Mutex();
  readonly #used = new Notifier();
  #uses = 0;

  constructor(directory: string) {
    this.#directory = directory;
  }

  /** Replaces the copy with the bundle that `open` gives, unless that rollout's is here already. */
  keep(rolloutId: string, headerSha256: Uint8Array, open: () => Promise<Bundle>): Promise<void> {
    return this.#writing.run(async () => {
      this.#noteUse();
      if (hasCopy(this.#directory, rolloutId)) return;
      const bundle = await open();
      if (!hash("sha256", bundle.header, "buffer").equals(headerSha256)) {
        throw new RpcError(Code.INVALID_ARGUMENT, "it is not the rollout's bundle");
      }
      await removeCopies(this.#directory);
      const { blocks, bavail, bsize } = await statfs(this.#directory);
      if (bavail - lengthOf(bundle) / bsize < blocks * MIN_FREE_SHARE) {
        throw new RpcError(Code.RESOURCE_EXHAUSTED, "a copy would leave less than a fifth of the data partition free");
      }
      await writeCopy(this.#directory, rolloutId, bundle);
      this.#noteUse();
    });
  }

  read(rolloutId: string, signal: AbortSignal): AsyncIterable<Uint8Array> {
    const pieces = readCopy(this.#directory, rolloutId, signal);
    this.#noteUse();
    return pieces;
  }

  /** Removes the copy whenever it has not been used for `unusedMs`, since the node is not told when a rollout ends. */
  async expire(signal: AbortSignal, unusedMs: number): Promise<never> {
    for (;;) {
      const uses = this.#uses;
      await nextChange(signal, [this.#used], unusedMs);
      await this.#writing.run(async () => {
        if (this.#uses === uses) await removeCopies(this.#directory);
      });
    }
  }

  #noteUse(): void {
    this.#uses++;
    this.#used.notify();
  }
}
