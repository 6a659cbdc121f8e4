import { changes, Notifier } from "cairn-os/plugin";
import type { ClusterConfiguration, Node, WatchEvent } from "cairn-os/plugin/messages";
import type { Init } from "cairn-os/plugin/rpc";
import { settingsDigestOf } from "cairn-os/plugin/settings";
import type { ClusterState, NodeFeed } from "../api.ts";

/** Keeps an event under the 4 MiB that gRPC clients accept by default, even if each node has the most labels. */
const NODES_PER_EVENT = 64;

export interface Selection {
  /** Empty for all nodes. */
  readonly nodeId: string;
  /** The access list is for nodes alone. */
  readonly withAccess?: boolean;
  /** For a node's own watch. The default is the configuration that anyone may see. */
  readonly configurationOf?: (() => ClusterConfiguration) | undefined;
  readonly feeds: readonly NodeFeed[];
  /** The node as the watcher should see it, or undefined to hide it from the watcher. */
  pick(node: Node): Node | undefined;
}

function* inChunks(nodes: Node[], first: Init<WatchEvent>, last: Init<WatchEvent>): Generator<Init<WatchEvent>> {
  let start = 0;
  do {
    const end = start + NODES_PER_EVENT;
    yield { nodes: nodes.slice(start, end), ...(start === 0 && first), ...(end >= nodes.length && last) };
    start = end;
  } while (start < nodes.length);
}

/**
 * Yields a snapshot, then changes. Both come from the leader's memory, so etcd's compaction cannot break the watch, and
 * a slow reader costs only a set of IDs.
 */
export async function* watchState(
  signal: AbortSignal,
  state: ClusterState,
  { nodeId, withAccess, configurationOf, feeds, pick }: Selection,
): AsyncGenerator<Init<WatchEvent>> {
  await state.confirm();
  const dirty = new Set(nodeId ? [nodeId] : state.records.keys());
  const touches = new Notifier();
  const touch = (id: string): void => {
    dirty.add(id);
    touches.notify();
  };
  for (const feed of feeds) feed.subscribe(signal, nodeId, touch);
  const shown = new Set<string>();
  let sent: Pick<Init<WatchEvent>, "configuration" | "directory" | "access" | "settingsDigest"> | undefined;
  for await (const _ of changes(
    signal,
    touches,
    state.secretConfiguration,
    state.configuration,
    state.directory,
    state.access,
  )) {
    const nodes: Node[] = [];
    const deletedNodeIds: string[] = [];
    for (const id of [...dirty].sort()) {
      const stored = state.node(id);
      const node = stored && pick(stored);
      if (node) {
        nodes.push(node);
        shown.add(id);
      } else if (shown.delete(id)) deletedNodeIds.push(id);
    }
    dirty.clear();
    const own = configurationOf && state.records.get(nodeId);
    const now = {
      settingsDigest: own && settingsDigestOf(state.cluster, own),
      configuration: configurationOf?.() ?? state.configuration.get(),
      directory: state.directory.get(),
      access: state.access.get(),
    };
    const configuration = now.configuration === sent?.configuration ? undefined : now.configuration;
    const directory = now.directory === sent?.directory ? undefined : now.directory;
    const access = withAccess && now.access !== sent?.access ? now.access : undefined;
    const settingsDigest = now.settingsDigest === sent?.settingsDigest ? undefined : now.settingsDigest;
    const snapshot = sent === undefined;
    sent = now;
    if (nodes.length + deletedNodeIds.length === 0 && !configuration && !directory && !access && !settingsDigest)
      continue;
    yield* inChunks(
      nodes,
      { reset: snapshot, configuration, directory, access, settingsDigest, deletedNodeIds },
      { snapshotComplete: snapshot },
    );
  }
}
