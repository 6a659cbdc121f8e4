// How the rest of init reaches the control plane, wherever that runs.
import type { Caller } from "../../lib/rpc/channel.ts";
import type { Leader } from "../../proto/generated/index.ts";
import type { Watchable } from "../runtime/value.ts";
import type { Roster } from "./admission.ts";

/**
 * The node's one connection to the curator. Calls fail with UNAVAILABLE while there is no leader, or when it changes.
 */
export interface CuratorConnection extends Caller {
  /** The leader that calls go to. */
  readonly leader: Watchable<Leader | undefined>;
  /** Whether it answers heartbeats. This is false for a while between two terms, even of the same leader. */
  readonly confirmed: Watchable<boolean>;
}

/** What a node that runs a control plane can tell without asking another. */
export interface ControlPlane {
  readonly leader: Watchable<Leader | undefined>;
  /** Set while this node leads. This roster is exact, whereas the node's stored view may be a moment behind. */
  readonly roster: Watchable<Roster | undefined>;
  /** Returns the address of a node's API. Throws an RpcError if calls cannot be passed on to that node. */
  addressOf(nodeId: string, signal: AbortSignal): Promise<string>;
}
