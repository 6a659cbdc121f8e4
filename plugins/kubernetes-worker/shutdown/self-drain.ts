// The worker moves its own pods away before a shutdown. It uses the kubelet's certificate, so it needs no curator.
import { type DrainRequest, sleep } from "cairn-os/plugin";
import type { PodNetworkMember } from "cairn-os/plugin/messages";
import { cordon, describeRemaining, evict, type KubernetesClient, StatusError } from "../../kubernetes-client/api.ts";

const LOOK_AGAIN_MS = 500;
/** Without a cordon an evicted pod may come straight back, so evictions are asked for less often. */
const UNCORDONED_LOOK_MS = 3000;
/** This outlasts an API server's restart, but does not delay for long a cluster that is being turned off. */
const API_PATIENCE_MS = 30_000;
/** A first look that takes longer than this is reported. */
const QUIET_MS = 2000;
const AN_ANSWER = "a Kubernetes API server to answer";

export interface DrainedNode {
  readonly id: string;
  /** Of its Node object. */
  readonly name: string;
  /** Undefined until the worker has its certificates. */
  api(): KubernetesClient | undefined;
  members(): readonly PodNetworkMember[];
}

interface Look {
  /** Undefined once no pod has to leave. */
  readonly awaited: string | undefined;
  readonly cordonFault?: string | undefined;
  /** Whether only refusals remain. */
  readonly isHeld?: boolean;
}

async function look(signal: AbortSignal, node: DrainedNode, needsCordon: boolean): Promise<Look> {
  const api = node.api();
  if (!api) throw new Error("the worker has no certificate yet");
  const { cordonFault } = await cordon(signal, api, node.name, "shutdown");
  if (cordonFault && needsCordon) return { awaited: cordonFault, cordonFault };
  const remaining = await evict(signal, api, node.name, "shutdown");
  const pods = describeRemaining(remaining);
  const awaited = pods && cordonFault ? `${pods}, and for ${cordonFault}` : pods;
  return { awaited, cordonFault, isHeld: remaining.stopping.length === 0 };
}

/** Throws if there is no use in waiting for an API server. */
function checkPatience(node: DrainedNode, silentMs: number): void {
  if (!node.members().some(({ controller }) => controller)) throw new Error("the cluster has no Kubernetes API server");
  if (silentMs > API_PATIENCE_MS)
    throw new Error(`no Kubernetes API server has answered for ${API_PATIENCE_MS / 1000} s`);
}

/**
 * Repeats the cordon and the evictions until no pod has to leave. Unless the drain is required, a cordon that still
 * fails after half of the time is given up on, and the pods are evicted without it.
 */
export async function drainSelf(signal: AbortSignal, node: DrainedNode, request: DrainRequest): Promise<void> {
  const { required, timeoutMs, waitFor, warn } = request;
  const startedAt = performance.now();
  const slow = setTimeout(() => waitFor(AN_ANSWER), Math.min(QUIET_MS, timeoutMs / 2));
  for (let answeredAt = startedAt; ; ) {
    const needsCordon = required || performance.now() - startedAt < timeoutMs / 2;
    const found = await look(signal, node, needsCordon).catch((error): Look | undefined => {
      signal.throwIfAborted();
      return error instanceof StatusError ? { awaited: `the Kubernetes API: ${error.message}` } : undefined;
    });
    clearTimeout(slow);
    if (found) answeredAt = performance.now();
    else if (!required) checkPatience(node, performance.now() - answeredAt);
    const { awaited, cordonFault, isHeld }: Look = found ?? { awaited: AN_ANSWER };
    if (!awaited) {
      if (cordonFault) warn(`its pods were evicted without ${cordonFault}`);
      return;
    }
    // With no other worker, no replacement will ever satisfy a budget.
    if (isHeld && !required && !node.members().some(({ nodeId, worker }) => worker && nodeId !== node.id)) {
      throw new Error(`there is no other worker, so it did not wait for ${awaited}`);
    }
    waitFor(awaited);
    await sleep(signal, cordonFault ? Math.min(UNCORDONED_LOOK_MS, timeoutMs / 8) : LOOK_AGAIN_MS);
  }
}
