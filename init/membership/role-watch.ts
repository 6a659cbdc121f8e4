import { Code, failedWith } from "../../lib/rpc/status.ts";
import { ClusterView, CuratorRpc, NodeState, type WatchEvent } from "../../proto/generated/index.ts";
import type { CuratorConnection } from "../api/control-plane.ts";
import type { Scope } from "../runtime/scope.ts";
import { isExpelled } from "./facts.ts";
import { prunedSeeds } from "./leader/contacts.ts";
import type { NodeStateStore } from "./node-state.ts";
import { persist } from "./persistence.ts";

type Heard = Partial<Pick<ClusterView, "node" | "configuration" | "directory" | "access" | "settingsDigest">>;

/** Ignores a record that says that the node is decommissioned, because only a signed statement may say that. */
function heardIn(self: string, { nodes, configuration, directory, access, settingsDigest }: WatchEvent): Heard {
  const node = nodes.find(({ id, state }) => id === self && state !== NodeState.NODE_STATE_DECOMMISSIONED);
  return {
    ...(node && { node }),
    ...(configuration && { configuration }),
    ...(directory && { directory }),
    ...(access && { access }),
    ...(settingsDigest && { settingsDigest }),
  };
}

/** Stores what the cluster says of this node. Plugins act on the stored copy, so a reboot starts where they were. */
export function watchRoles(
  scope: Scope,
  id: string,
  curator: CuratorConnection,
  store: NodeStateStore,
  onRefusal: () => void,
): Promise<never> {
  return persist(scope, curator, async (succeeded) => {
    let heard: Heard = {};
    let whole = false;
    try {
      for await (const event of curator.stream(CuratorRpc.watch, { nodeId: id }, { signal: scope.signal })) {
        heard = { ...(event.reset ? {} : heard), ...heardIn(id, event) };
        whole = event.snapshotComplete || (whole && !event.reset);
        if (!whole) continue;
        await store.update((state) => {
          // The node may have been redirected while this event was on its way.
          if ((heard.directory?.epoch ?? 0) < (state.view?.directory?.epoch ?? 0)) return;
          if (isExpelled(state)) return;
          state.view = Object.assign(state.view ?? ClusterView.create(), heard);
          state.view.seeds = prunedSeeds(state.view);
          state.ownerPublicKey = heard.access?.ownerPublicKeys[0] ?? state.ownerPublicKey;
        });
        succeeded();
      }
    } catch (error) {
      if (failedWith(error, Code.UNAUTHENTICATED)) onRefusal();
      throw error;
    }
  });
}
