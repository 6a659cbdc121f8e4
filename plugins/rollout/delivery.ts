import { hash } from "node:crypto";
import { linked } from "cairn-os/plugin";
import type { Peer } from "cairn-os/plugin/control-plane";
import { BundleCacheRpc, RolloutBundlesRpc, RolloutTargetRpc } from "cairn-os/plugin/messages";
import { type Channel, Code, failedWith, upload } from "cairn-os/plugin/rpc";
import { messageOf } from "cairn-os/plugin/text";
import { joinUpload } from "cairn-os/plugin/updates";
import type { BundleStore } from "./bundle-store.ts";
import type { Participant } from "./plan.ts";

export interface DeliveryParts {
  readonly rolloutId: string;
  readonly bundles: Pick<BundleStore, "describe" | "read">;
  /** The nodes that are back in service with the new version, and so will not be rebooted again. */
  updated(): readonly Peer[];
  warn(message: string): void;
}

/** Has one rollout's bundle written to each node's idle slot. The leader sends it only if no other node can. */
export class Delivery {
  readonly #parts: DeliveryParts;
  /** The nodes that have a copy, the latest last, each with the number that are fetching from it. */
  readonly #readers = new Map<string, number>();

  constructor(parts: DeliveryParts) {
    this.#parts = parts;
  }

  async write(
    channel: Channel,
    node: Pick<Participant, "id" | "name" | "bootId" | "member">,
    signal: AbortSignal,
  ): Promise<void> {
    const request = { rolloutId: this.#parts.rolloutId, bootId: node.bootId };
    if (node.member) {
      await channel.unary(RolloutBundlesRpc.stageHeldBundle, request, { signal });
    } else if (await this.#cache(channel, node.name, signal)) {
      this.#readers.set(node.id, this.#readers.get(node.id) ?? 0);
      await channel.unary(BundleCacheRpc.stageCachedBundle, request, { signal });
    } else {
      await this.#sending(signal, (pieces) =>
        upload(channel, RolloutTargetRpc.stageUpdate, joinUpload(request, pieces), { signal }),
      );
    }
  }

  /** Resolves to false if the node keeps no copy, as one of an older version or with a full disk does not. */
  async #cache(channel: Channel, name: string, signal: AbortSignal): Promise<boolean> {
    const { rolloutId, bundles, warn } = this.#parts;
    const { header } = await bundles.describe(rolloutId, signal);
    const request = { rolloutId, headerSha256: hash("sha256", header, "buffer") };
    const send = (pieces: AsyncIterable<Uint8Array>): Promise<unknown> =>
      upload(channel, BundleCacheRpc.cacheBundle, joinUpload(request, pieces), { signal });
    try {
      if (!(await this.#cacheFromPeer(channel, request, signal))) await this.#sending(signal, send);
      return true;
    } catch (error) {
      signal.throwIfAborted();
      if (!failedWith(error, Code.UNIMPLEMENTED)) warn(`${name} keeps no copy of the bundle: ${messageOf(error)}`);
      return false;
    }
  }

  async #cacheFromPeer(
    channel: Channel,
    request: { rolloutId: string; headerSha256: Uint8Array },
    signal: AbortSignal,
  ): Promise<boolean> {
    const source = this.#leastBusySource();
    if (!source) return false;
    async function* requests(from: Peer): AsyncGenerator<typeof request & { sourceId: string; sourceAddress: string }> {
      yield { ...request, sourceId: from.id, sourceAddress: from.address ?? "" };
    }
    this.#countReader(source.id, 1);
    try {
      await upload(channel, BundleCacheRpc.cacheBundle, requests(source), { signal });
      return true;
    } catch (error) {
      if (!failedWith(error, Code.NOT_FOUND)) throw error;
      this.#readers.delete(source.id);
      this.#parts.warn(messageOf(error));
      return false;
    } finally {
      this.#countReader(source.id, -1);
    }
  }

  /** Among equals the latest is chosen, because its copy is the least likely to have expired. */
  #leastBusySource(): Peer | undefined {
    const updated = new Map(this.#parts.updated().map((peer) => [peer.id, peer]));
    const latestFirst = [...this.#readers].filter(([id]) => updated.has(id)).reverse();
    const [id = ""] = latestFirst.sort(([, a], [, b]) => a - b)[0] ?? [];
    return updated.get(id);
  }

  #countReader(id: string, change: number): void {
    const readers = this.#readers.get(id);
    if (readers !== undefined) this.#readers.set(id, readers + change);
  }

  async #sending(signal: AbortSignal, send: (pieces: AsyncIterable<Uint8Array>) => Promise<unknown>): Promise<void> {
    const reading = linked(signal);
    await send(this.#parts.bundles.read(this.#parts.rolloutId, reading.signal)).finally(() => reading.abort());
  }
}
