import { type Init, sameMessage } from "../../lib/formats/protobuf.ts";
import {
  type ClusterView,
  CuratorRpc,
  type HeartbeatRequest,
  type NodeReport,
  NodeStatus,
} from "../../proto/generated/index.ts";
import type { CuratorConnection } from "../api/control-plane.ts";
import { linked, sleep } from "../runtime/clock.ts";
import type { Scope } from "../runtime/scope.ts";
import { changes, nextChange, type Watchable } from "../runtime/value.ts";
import type { Connection } from "./leader/connection.ts";
import { persist } from "./persistence.ts";

const STATUS_DEADLINE_MS = 20_000;
const BEAT_EVERY_MS = 5000;
const LEAST_GAP_MS = 100;
/** This is short enough for the node to find a new leader well before that leader would call it dead. */
const ANSWER_DEADLINE_MS = 3000;
/**
 * The node dials again after this much silence, because a leader that loses power closes no connection. A new
 * connection gets longer, since it may be one of thousands.
 */
const SILENCE_MS = { answeredBefore: 10_000, new: 30_000 };

/** Stores the node's status in the cluster whenever the two differ. */
export function reportStatus(
  scope: Scope,
  nodeId: string,
  curator: CuratorConnection,
  status: Watchable<NodeStatus>,
  view: Watchable<ClusterView | null>,
): Promise<never> {
  const { signal } = scope;
  return persist(scope, curator, async (succeeded) => {
    for await (const _ of changes(signal, status, view)) {
      const stored = view.get()?.node;
      if (stored && status.get().externalAddress && !sameMessage(NodeStatus, status.get(), stored.status ?? {})) {
        const request = { nodeId, status: status.get() };
        await curator.unary(CuratorRpc.updateNodeStatus, request, { signal, timeoutMs: STATUS_DEADLINE_MS });
      }
      succeeded();
    }
  });
}

/**
 * Sends heartbeats, and has the resolver look for another leader while they go unanswered. A node of a large cluster,
 * where `spreadMs` is not zero, drops a leader that it has tried in vain. Otherwise thousands would keep dialling a former
 * leader, and all reach it in the moment of its return.
 */
export function sendHeartbeats(
  scope: Scope,
  connection: Connection,
  report: Watchable<NodeReport>,
  spreadMs: () => number,
): Promise<never> {
  const beat = async (succeeded: () => void): Promise<void> => {
    const call = linked(scope.signal);
    const { signal } = call;
    let overdue: NodeJS.Timeout | undefined;
    const tried = connection.leader.get();
    let isAnswered = false;
    const doubt = (): void => {
      const silenceMs = isAnswered ? SILENCE_MS.answeredBefore : SILENCE_MS.new;
      // All nodes lose a leader in the same moment, so those of a large cluster dial it again at different times.
      const jitterMs = (Math.random() * spreadMs()) / 4;
      overdue = setTimeout(() => connection.reconnect(), silenceMs - ANSWER_DEADLINE_MS + jitterMs);
      connection.confirmed.set(false);
    };
    async function* beats(): AsyncGenerator<Init<HeartbeatRequest>> {
      for (let sent: NodeReport | undefined; ; ) {
        const changed = report.get() !== sent;
        sent = report.get();
        overdue ??= setTimeout(doubt, ANSWER_DEADLINE_MS);
        yield changed ? { report: sent } : {};
        await sleep(signal, LEAST_GAP_MS);
        if (report.get() === sent) await nextChange(signal, [report], BEAT_EVERY_MS - LEAST_GAP_MS);
      }
    }
    try {
      for await (const { searchSpreadMs } of connection.stream(CuratorRpc.heartbeat, beats(), { signal })) {
        clearTimeout(overdue);
        overdue = undefined;
        isAnswered = true;
        connection.searchSpreadMs = searchSpreadMs;
        connection.answeredHeartbeats++;
        connection.confirmed.set(true);
        succeeded();
      }
    } finally {
      call.abort();
      clearTimeout(overdue);
      connection.confirmed.set(false);
      if (!isAnswered && tried && tried === connection.leader.get() && spreadMs() > 0) connection.drop(spreadMs());
    }
  };
  return persist(scope, connection, beat, { reportsOutages: true });
}
