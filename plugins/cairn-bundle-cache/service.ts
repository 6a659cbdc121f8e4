import { linked, type Scope } from "cairn-os/plugin";
import { calling, type PrivilegedNode, requireControlPlane } from "cairn-os/plugin/control-plane";
import { BundleCacheRpc, type CacheBundleRequest } from "cairn-os/plugin/messages";
import { Code, failedWith, RpcError } from "cairn-os/plugin/rpc";
import { messageOf } from "cairn-os/plugin/text";
import { dataOf, joinUpload, openBundle, splitUpload } from "cairn-os/plugin/updates";
import { BundleCache } from "./cache.ts";

const UNUSED_MS = 30 * 60_000;
/** This bounds the time for which a slow source can hold a rollout up. */
const FETCH_DEADLINE_MS = 10 * 60_000;

export function serveCache(scope: Scope, node: PrivilegedNode, directory: string): Promise<never> {
  const cache = new BundleCache(directory);

  async function fetchFromSource(request: CacheBundleRequest, signal: AbortSignal): Promise<void> {
    const { rolloutId, headerSha256, sourceId, sourceAddress } = request;
    const reading = linked(signal);
    const options = { signal: reading.signal, timeoutMs: FETCH_DEADLINE_MS };
    try {
      await calling(node, { id: sourceId, address: sourceAddress }, (channel) =>
        cache.keep(rolloutId, headerSha256, () =>
          openBundle(dataOf(channel.stream(BundleCacheRpc.readCachedBundle, { rolloutId }, options))),
        ),
      );
    } catch (error) {
      if (signal.aborted || failedWith(error, Code.RESOURCE_EXHAUSTED)) throw error;
      throw new RpcError(Code.NOT_FOUND, `${sourceId} gave no sound copy: ${messageOf(error)}`);
    } finally {
      reading.abort();
    }
  }

  node.serve(scope, BundleCacheRpc, {
    async cacheBundle(requests, call) {
      requireControlPlane(call, node.view.get()?.directory);
      const { first, pieces } = await splitUpload(requests, call.signal);
      if (first.sourceId) await fetchFromSource(first, call.signal);
      else await cache.keep(first.rolloutId, first.headerSha256, () => openBundle(pieces));
      scope.log.info(`has the rollout's bundle from ${first.sourceId || "the leader"}`);
      return {};
    },
    async stageCachedBundle({ rolloutId, bootId }, call) {
      requireControlPlane(call, node.view.get()?.directory);
      await node.stageUpdate(scope, { ticket: rolloutId, bootId }, cache.read(rolloutId, call.signal));
      return {};
    },
    readCachedBundle: ({ rolloutId }, call) => joinUpload({}, cache.read(rolloutId, call.signal)),
  });
  scope.healthy();
  return cache.expire(scope.signal, UNUSED_MS);
}
