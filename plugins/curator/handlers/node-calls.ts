import { sleep } from "cairn-os/plugin";
import { type ControlPlaneHost, Pacer } from "cairn-os/plugin/control-plane";
import { CuratorRpc } from "cairn-os/plugin/messages";
import { isNodeId } from "cairn-os/plugin/pki";
import { type Call, Code, type Handlers, RpcError, refuseFaults } from "cairn-os/plugin/rpc";
import { excerpt } from "cairn-os/plugin/text";
import { authorOf } from "../api.ts";
import type { LeaderTerm } from "../leadership/term.ts";
import { findRecord, reportFaults, statusFaults } from "../nodes/node-checks.ts";
import { configurationFor } from "../nodes/node-configuration.ts";
import { checkedEvent } from "../state/reported-events.ts";
import { watchState } from "./watch.ts";

const { watch, updateNodeStatus, reportEvent, heartbeat } = CuratorRpc;
export const NodeCallsRpc = { watch, updateNodeStatus, reportEvent, heartbeat };

/** Roughly how long a new leader spends on the handshakes and first calls of one node. */
const ARRIVAL_MS = 12;
/** For each node, over all its streams. A node sends at most ten a second. */
const HEARTBEAT_RATE = { burst: 1000, perSecond: 100 };

/** These calls need PERMISSION_NODE, so the caller's name is its node ID. */
const callerId = (call: Call): string => authorOf(call).actor;

/** The calls of enrolled nodes. */
export function nodeCallHandlers(
  { state, presence, statuses }: LeaderTerm,
  host: Pick<ControlPlaneHost, "settings" | "runsOn">,
): Handlers<typeof NodeCallsRpc> {
  const beats = new Pacer(HEARTBEAT_RATE);
  return {
    watch({ nodeId }, call) {
      if (nodeId && !isNodeId(nodeId)) refuseFaults([`"${excerpt(nodeId)}" is not a node ID`]);
      const configurationOf = nodeId === callerId(call) ? configurationFor(state, host, nodeId) : undefined;
      return watchState(call.signal, state, {
        nodeId,
        withAccess: true,
        configurationOf,
        feeds: [state.feed],
        pick: (node) => node,
      });
    },

    async updateNodeStatus({ nodeId, status }, call) {
      if (nodeId !== callerId(call))
        throw new RpcError(Code.PERMISSION_DENIED, "a node may report only its own status");
      if (!status) throw new RpcError(Code.INVALID_ARGUMENT, "status is missing");
      refuseFaults(statusFaults(status));
      await state.change({ actor: nodeId }, () =>
        statuses.accept(findRecord(state, { id: nodeId, publicKey: null }), status),
      );
      return {};
    },

    async reportEvent({ event }, call) {
      if (!event) throw new RpcError(Code.INVALID_ARGUMENT, "event is missing");
      await state.addReportedEvent(checkedEvent(callerId(call), event));
      return {};
    },

    async *heartbeat(requests, call) {
      const nodeId = callerId(call);
      for await (const { report } of requests) {
        if (report) refuseFaults(reportFaults(report));
        presence.beat(nodeId, report);
        const waitMs = beats.book(nodeId, Number.POSITIVE_INFINITY);
        if (waitMs) await sleep(call.signal, waitMs);
        yield { searchSpreadMs: state.records.size * ARRIVAL_MS };
      }
    },
  };
}
