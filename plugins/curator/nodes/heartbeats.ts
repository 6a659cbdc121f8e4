import { type Scope, sleep } from "cairn-os/plugin";
import { Health, type Node, type NodeReport, NodeState } from "cairn-os/plugin/messages";
import type { Presence } from "../api.ts";
import { NodeListeners } from "../state/node-listeners.ts";
import { arrivalSpreadMs } from "../state/records.ts";

export const HEARTBEAT_TIMEOUT_MS = 15_000;
const SWEEP_EVERY_MS = 1000;

interface LastHeartbeat {
  /** The latest heartbeat or, before any, the moment from which this leader has expected one. */
  at: number;
  heard: boolean;
  overdue: boolean;
  report: NodeReport | null;
}

/**
 * Records which nodes have been heard from, and when. Thousands of nodes take longer than one timeout to find a new
 * leader, and their handshakes delay the heartbeats of those that have found it. So no node times out while the awaited
 * nodes keep arriving, or while one may still be waiting for its turn.
 */
export class Heartbeats implements Presence {
  readonly feed = new NodeListeners();
  readonly #pulses = new Map<string, LastHeartbeat>();
  readonly #now: () => number;
  /** The nodes that were UP when the term began and have not been heard from yet, and the time of the last arrival. */
  readonly #awaited: Set<string>;
  #lastArrival: number;
  readonly #spreadEnd: number;

  constructor(upNodes: readonly string[], now: () => number = () => performance.now()) {
    this.#now = now;
    this.#awaited = new Set(upNodes);
    this.#lastArrival = now();
    this.#spreadEnd = now() + arrivalSpreadMs(upNodes.length);
    for (const nodeId of upNodes) this.expect(nodeId, true);
  }

  /** Says whether heartbeats are due from a node. */
  expect(nodeId: string, due: boolean): void {
    if (!due) this.#pulses.delete(nodeId);
    else if (!this.#pulses.has(nodeId)) {
      this.#pulses.set(nodeId, { at: this.#now(), heard: false, overdue: false, report: null });
    }
  }

  beat(nodeId: string, report: NodeReport | null): void {
    const pulse = this.#pulses.get(nodeId);
    if (!pulse) return;
    if (this.#awaited.delete(nodeId)) this.#lastArrival = this.#now();
    const changed = report !== null || !pulse.heard || pulse.overdue;
    Object.assign(pulse, { at: this.#now(), heard: true, overdue: false, report: report ?? pulse.report });
    if (changed) this.feed.touch(nodeId);
  }

  healthOf({ id, state }: Pick<Node, "id" | "state">): Health {
    const pulse = state === NodeState.NODE_STATE_UP ? this.#pulses.get(id) : undefined;
    if (pulse && this.#isOverdue(pulse)) return Health.HEARTBEAT_TIMEOUT;
    return pulse?.heard ? Health.HEALTHY : Health.HEALTH_UNKNOWN;
  }

  /** Undefined if this leader has not heard from the node. */
  latest(nodeId: string): { ageMs: number; report: NodeReport | null } | undefined {
    const pulse = this.#pulses.get(nodeId);
    return pulse?.heard ? { ageMs: this.#now() - pulse.at, report: pulse.report } : undefined;
  }

  /** Checks for overdue heartbeats and tells the watchers, because a missing heartbeat raises no event. */
  async sweep(scope: Scope): Promise<never> {
    scope.healthy();
    for (;;) {
      await sleep(scope.signal, SWEEP_EVERY_MS);
      for (const [nodeId, pulse] of this.#pulses) {
        if (pulse.overdue || !this.#isOverdue(pulse)) continue;
        pulse.overdue = true;
        this.feed.touch(nodeId);
      }
    }
  }

  #isOverdue({ at, overdue }: LastHeartbeat): boolean {
    const lastTurn = this.#awaited.size > 0 ? this.#spreadEnd : 0;
    return overdue || this.#now() - Math.max(at, this.#lastArrival, lastTurn) > HEARTBEAT_TIMEOUT_MS;
  }
}
