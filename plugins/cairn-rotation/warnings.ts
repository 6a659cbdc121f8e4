import type { RotationStatus } from "cairn-os/plugin/messages";
import { toMillis } from "cairn-os/plugin/rpc";

const WARN_BEFORE_MS = 90 * 86_400_000;

/** What `cluster health` says of the cluster's keys. */
export function warningsOf(status: RotationStatus, nowMs: number): string[] {
  const { running, key, step, waitingFor, keys, formerMembers } = status;
  const expiring = keys.flatMap(({ name, expires }) => {
    if (!expires || toMillis(expires) - nowMs > WARN_BEFORE_MS) return [];
    const day = new Date(toMillis(expires)).toISOString().slice(0, 10);
    return `${name} expires on ${day}, and nothing that it signed works after that: run "cairnctl cluster rotate ${name}"`;
  });
  const exposed = formerMembers.map(({ hostname, keys: known }) => {
    const wanted = known.length === 1 ? known[0] : "all";
    return `${hostname} left the control plane without being wiped, so its disk may hold the cluster's keys: run "cairnctl cluster rotate ${wanted}" or, if it was wiped, "cairnctl cluster rotate wiped ${hostname}"`;
  });
  const underWay = `${key} is being rotated: ${step}${waitingFor && `, waiting for ${waitingFor}`}`;
  return [...(running ? [underWay] : []), ...expiring, ...exposed];
}
