import { Code, RpcError } from "../../lib/rpc/status.ts";
import { mayForward, type Roster } from "./admission.ts";
import type { Call } from "./call.ts";
import { CALL_RATE, MAX_CALLS, MAX_FORWARDED_STRANGERS, STRANGER_CALL_RATE } from "./connections/limits.ts";
import type { Connection } from "./connections/listener.ts";
import { Pacer } from "./connections/pacer.ts";
import { keyOf, Quota } from "./connections/quota.ts";

/** Limits how many calls a caller begins in a second, and how many it has under way. */
export class CallLimiter {
  readonly #underWay = new Quota();
  readonly #known = new Pacer(CALL_RATE);
  readonly #strangers = new Pacer(STRANGER_CALL_RATE);

  /**
   * Gives the time that a new call must wait. Calls that are refused count too, and only a caller that keeps making
   * those gets so far ahead that its connection is closed.
   */
  book({ principal, address, close }: Connection, { directory }: Roster): number {
    if (principal.kind === "node" && mayForward(directory, principal.name)) return 0;
    const waitMs = principal.kind === "stranger" ? this.#strangers.book(address) : this.#known.book(keyOf(principal));
    if (waitMs !== undefined) return waitMs;
    close();
    throw new RpcError(Code.RESOURCE_EXHAUSTED, "the caller is far past its rate of calls");
  }

  /** Counts a call against its caller until the returned function is called, or refuses it. */
  takePlace({ caller, forwardedBy }: Call): () => void {
    const isPooled = caller.kind === "stranger" && forwardedBy !== undefined;
    const limit = isPooled ? MAX_FORWARDED_STRANGERS : MAX_CALLS;
    const release = this.#underWay.take(isPooled ? forwardedBy : keyOf(caller), limit);
    if (release) return release;
    const who = caller.kind === "stranger" ? "callers without a certificate" : caller.name;
    throw new RpcError(Code.RESOURCE_EXHAUSTED, `${limit} calls of ${who} are under way, which is the limit; end some`);
  }
}
