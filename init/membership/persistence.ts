import { Code, RpcError } from "../../lib/rpc/status.ts";
import { messageOf } from "../../lib/text/errors.ts";
import type { CuratorConnection } from "../api/control-plane.ts";
import { backoffMs } from "../runtime/backoff.ts";
import type { Scope } from "../runtime/scope.ts";
import { nextChange } from "../runtime/value.ts";

/** A failure becomes a problem after this long, which is longer than a change of leader takes. */
const PATIENCE_MS = 8000;
const LONGEST_PAUSE_MS = 2000;

/**
 * Repeats work that talks to the curator, until the scope stops. Losing the leader is routine, so a failed call causes
 * no restart, and is a problem only once it has lasted. The work calls `succeeded` whenever it has got through. An
 * outage affects all such work alike, so only the caller that sets `reportsOutages` reports it.
 */
export async function persist(
  scope: Scope,
  { leader }: Pick<CuratorConnection, "leader">,
  work: (succeeded: () => void) => Promise<void>,
  { reportsOutages = false } = {},
): Promise<never> {
  let failures = 0;
  let failingSince: number | undefined;
  const succeeded = (): void => {
    failures = 0;
    failingSince = undefined;
    scope.healthy();
  };
  for (;;) {
    const tried = leader.get();
    try {
      await work(succeeded);
    } catch (error) {
      if (!(error instanceof RpcError)) throw error;
      failingSince ??= performance.now();
      const isOwnTrouble = reportsOutages || error.code !== Code.UNAVAILABLE;
      if (isOwnTrouble && performance.now() - failingSince > PATIENCE_MS)
        scope.problem(`cannot use the curator: ${messageOf(error)}`);
    }
    scope.signal.throwIfAborted();
    if (leader.get() !== tried) continue;
    // Without a leader the work cannot succeed, so it is repeated only to report the outage.
    const isReported = failingSince !== undefined && performance.now() - failingSince > PATIENCE_MS + LONGEST_PAUSE_MS;
    const pauseMs = Math.min(LONGEST_PAUSE_MS, backoffMs(failures++, Math.random()));
    await nextChange(scope.signal, [leader], !tried && (isReported || !reportsOutages) ? undefined : pauseMs);
    if (leader.get() !== tried) failures = 0;
  }
}
