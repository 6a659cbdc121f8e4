// A kubelet makes its Node object only when it starts, so it must start again when someone has deleted that.

import { type Notifier, repeat, type Scope } from "cairn-os/plugin";
import type { PrivilegedNode } from "cairn-os/plugin/control-plane";
import type { KubernetesClient } from "../kubernetes-client/api.ts";
import { WORKER_ROLE } from "../kubernetes-names/api.ts";

const RETRY_MS = 3000;

/** Counts the deletions of this node's Node object, apart from the one that belongs to the removal of the role. */
export async function countDeletions(
  scope: Scope,
  node: PrivilegedNode,
  nodeName: string,
  api: KubernetesClient,
  deletions: Notifier,
): Promise<never> {
  const own = `/api/v1/nodes?fieldSelector=${encodeURIComponent(`metadata.name=${nodeName}`)}`;
  let existed = false;
  const note = (exists: boolean): void => {
    const isLeaving = Object.hasOwn(node.view.get()?.node?.retiringRoles ?? {}, WORKER_ROLE);
    if (existed && !exists && !isLeaving) {
      scope.log.warn("the Node object was deleted, and is made again; remove the role %s to be rid of it", WORKER_ROLE);
      deletions.notify();
    }
    existed = exists;
  };
  // An API outage is not this runnable's problem, because the balancer reports it.
  scope.healthy();
  return repeat(scope.signal, RETRY_MS, async () => {
    let isListed = false;
    try {
      for await (const { deleted } of api.follow(scope.signal, own, () => note(isListed))) {
        isListed = true;
        note(!deleted);
      }
    } catch {
      scope.signal.throwIfAborted();
    }
  });
}
