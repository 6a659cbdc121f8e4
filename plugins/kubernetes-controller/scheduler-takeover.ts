// Ends the scheduler's lease early when its holder's node has left etcd's quorum. That scheduler can bind nothing then,
// because it uses only its own node's API server, and that server only its own node's etcd.
import { Notifier, nextChange, type Scope, sleep, withDeadline } from "cairn-os/plugin";
import { messageOf } from "cairn-os/plugin/text";
import { Collection, ignoring, type KubernetesClient, type Metadata } from "../kubernetes-client/api.ts";
import { LEASE_SECONDS, LEASES_PATH } from "./lease.ts";

const NAME = "kube-scheduler";
/** Holds the holder's identity and its node's ID, because the identity has only a hostname, which nodes may share. */
const ANNOTATION = "cairn.dev/holder";
const OVERDUE_MS = LEASE_SECONDS.retryPeriod.scheduler * 1000 + 500;
const ANSWER_MS = 1500;
const CALL_MS = 5000;

interface ApiLease {
  readonly metadata: Metadata;
  readonly spec: { readonly holderIdentity?: string };
}

interface Sighting {
  readonly holder: string;
  /** Empty until the holder's node has named itself. */
  readonly nodeId: string;
  readonly resourceVersion: string | undefined;
}

export interface TakeoverParts {
  readonly nodeId: string;
  readonly api: KubernetesClient;
  /** The lease's holder if that is this node's scheduler, and otherwise empty. */
  holderIfOwn(signal: AbortSignal): Promise<string>;
  isInQuorum(nodeId: string): Promise<boolean>;
}

function sightingOf({ metadata: { annotations, resourceVersion }, spec }: ApiLease): Sighting {
  const holder = spec.holderIdentity ?? "";
  const [named, nodeId = ""] = annotations?.[ANNOTATION]?.split(" ") ?? [];
  return { holder, nodeId: holder && named === holder ? nodeId : "", resourceVersion };
}

/** Runs beside one run of the scheduler. It resolves to the new holder if another takes that run's lease. */
export async function watchSchedulerLease({ signal, log }: Scope, parts: TakeoverParts): Promise<string> {
  const leases = new Collection(`${LEASES_PATH}?fieldSelector=metadata.name=${NAME}`, sightingOf);
  const changed = new Notifier();
  const latest = (): Sighting | undefined => leases.values()[0];
  const merge = (limited: AbortSignal, patch: object): Promise<unknown> =>
    parts.api.merge(limited, `${LEASES_PATH}/${NAME}`, patch);
  let own = "";

  async function nameOwnNode(limited: AbortSignal): Promise<void> {
    own ||= await parts.holderIfOwn(limited);
    if (own) await merge(limited, { metadata: { annotations: { [ANNOTATION]: `${own} ${parts.nodeId}` } } });
  }

  async function releaseIfLost(limited: AbortSignal, { nodeId, resourceVersion }: Sighting): Promise<void> {
    if (await Promise.race([parts.isInQuorum(nodeId), sleep(limited, ANSWER_MS)])) return;
    // The version makes this fail if the holder has renewed its lease after all.
    const patch = { metadata: { resourceVersion }, spec: { holderIdentity: "" } };
    if (await merge(limited, patch).catch(ignoring(409)))
      log.warn(`ended the lease of ${nodeId}, which does not answer`);
  }

  const attempt = (work: (limited: AbortSignal) => Promise<void>): Promise<void> =>
    withDeadline(signal, CALL_MS, "the scheduler's lease", work).catch((error) => log.debug(messageOf(error)));

  void leases.keepFollowing(
    signal,
    () => parts.api,
    () => changed.notify(),
    (error) => log.debug(messageOf(error)),
  );
  for (;;) {
    const lease = latest();
    if (own && lease?.holder && lease.holder !== own) return lease.holder;
    if (lease?.holder && !lease.nodeId) await attempt(nameOwnNode);
    if (latest() === lease) await nextChange(signal, [changed], OVERDUE_MS);
    const isOverdue = latest() === lease && lease?.nodeId && lease.nodeId !== parts.nodeId;
    if (isOverdue) await attempt((limited) => releaseIfLost(limited, lease));
  }
}
