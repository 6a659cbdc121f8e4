// Stops every pod on the node as the kubelet would: its preStop hooks, its stop signal, and its grace period. The
// kubelet's own graceful shutdown needs systemd's logind, so the worker asks the container runtime instead.
import { existsSync } from "node:fs";
import { type ShutdownReporter, withDeadline } from "cairn-os/plugin";
import { messageOf } from "cairn-os/plugin/text";
import { type KubernetesClient, namesOfSome, type Pod, podPath, podsOn } from "../../kubernetes-client/api.ts";
import { CONTAINERD_NAMESPACE, CONTAINERD_STATE } from "../paths.ts";
import { type Container, ContainerRuntime } from "./cri.ts";
import { runPreStop } from "./pre-stop.ts";
import { containerName, type PodStop, type PodTraits, stopOrder, traitsOf } from "./stop-order.ts";

/** containerd makes this directory for the first container of a boot. */
const TASKS = `${CONTAINERD_STATE}/io.containerd.runtime.v2.task/${CONTAINERD_NAMESPACE}`;
const API_MS = 3000;
const RUNTIME_MS = 15_000;
/** The kubelet too gives a container this long after its stop signal, even if its hook took the whole period. */
const LEAST_SECONDS = 2;

export interface PodStopRequest extends ShutdownReporter {
  readonly api: KubernetesClient | undefined;
  readonly nodeName: string;
  readonly nodeAddress: string;
  readonly traits: ReadonlyMap<string, PodTraits>;
  readonly limitMs: number;
}

export const hasRunContainers = (): boolean => existsSync(TASKS);

/** Takes the pod out of its Services, as far as the API answers. The kubelet corrects the status when it is back. */
function markNotReady(signal: AbortSignal, api: KubernetesClient, pod: Pod): void {
  const notReady = { status: "False", reason: "NodeShutdown", lastTransitionTime: new Date().toISOString() };
  const conditions = (pod.status.conditions ?? []).map((each) =>
    each.type === "Ready" ? { ...each, ...notReady } : each,
  );
  api.merge(signal, `${podPath(pod)}/status`, { status: { conditions } }).catch(() => {});
}

/** `groupEndsAt` is by `performance.now()`. */
async function stopPod(
  signal: AbortSignal,
  runtime: ContainerRuntime,
  { name, graceMs, stages }: PodStop,
  groupEndsAt: number,
  { nodeAddress, limitMs, warn }: PodStopRequest,
): Promise<void> {
  const graceEndsAt = performance.now() + graceMs;
  const endsAt = Math.min(graceEndsAt, groupEndsAt);
  const hook = async (container: Container): Promise<void> => {
    const ms = Math.round(endsAt - performance.now());
    if (graceMs === 0) return;
    await runPreStop(signal, runtime, container, { ms: Math.max(ms, LEAST_SECONDS * 1000), nodeAddress }).catch(
      (error) => warn(`the preStop hook of ${containerName(container)} in ${name} failed: ${messageOf(error)}`),
    );
  };
  // Every hook starts at once, a sidecar's too. Only the stop signals wait for the stage before.
  const hooks = new Map(stages.flat().map((container) => [container, hook(container)]));
  let wasKilled = false;
  const stop = async (container: Container): Promise<void> => {
    await hooks.get(container);
    const signalledAt = performance.now();
    const seconds = Math.max(LEAST_SECONDS, Math.ceil((endsAt - signalledAt) / 1000));
    await runtime
      .stop(signal, container.id, seconds)
      .catch((error) => warn(`${containerName(container)} in ${name} could not be stopped: ${messageOf(error)}`));
    wasKilled ||= performance.now() - signalledAt >= seconds * 1000;
  };
  for (const stage of stages) await Promise.all(stage.map(stop));
  if (wasKilled && endsAt < graceEndsAt) {
    const limit = `kubernetes_config.shutdown_grace_seconds is ${limitMs / 1000}`;
    warn(`${name} was killed before its grace period of ${graceMs / 1000} s was over, because ${limit}`);
  }
}

/** The kubelet must have stopped, or it would start the containers again. */
export async function stopPods(signal: AbortSignal, request: PodStopRequest): Promise<void> {
  if (!hasRunContainers()) return;
  const { api, nodeName, limitMs, waitFor } = request;
  const runtime = new ContainerRuntime();
  try {
    const containers = await withDeadline(signal, RUNTIME_MS, "containerd", (limited) =>
      runtime.runningContainers(limited),
    );
    if (containers.length === 0) return;
    const listed = await withDeadline(signal, API_MS, "the API", async (limited) =>
      api ? podsOn(limited, api, nodeName) : [],
    ).catch(() => []);
    const objects = new Map(listed.map((pod) => [pod.metadata.uid ?? "", pod]));
    const traits = new Map([...request.traits, ...[...objects].map(([uid, pod]) => [uid, traitsOf(pod)] as const)]);
    const startedAt = performance.now();
    for (const { pods, untilMs } of stopOrder(containers, traits, limitMs)) {
      const running = new Set(pods);
      const tell = (): void => waitFor(`${namesOfSome([...running].map(({ name }) => name))} to stop`);
      tell();
      const stopping = pods.map(async (pod) => {
        const object = objects.get(pod.uid);
        if (api && object) markNotReady(signal, api, object);
        await stopPod(signal, runtime, pod, startedAt + untilMs, request);
        running.delete(pod);
        if (running.size > 0) tell();
      });
      await Promise.all(stopping);
    }
  } finally {
    runtime.close();
  }
}
