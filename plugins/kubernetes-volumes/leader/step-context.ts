import type { LeaderContext } from "cairn-os/plugin";
import { type Event, type KubernetesClient, recordEvent } from "../../kubernetes-client/api.ts";
import type { Leadership } from "../../kubernetes-cluster/api.ts";
import type { VolumeSettings } from "../settings.ts";
import type { Claim } from "./objects.ts";
import type { Workers } from "./workers.ts";

/** Formatting or deleting a large volume takes a while. */
export const CALL_MS = 120_000;

/** What a step is doing or has run into, for `volume list`. */
export interface Progress {
  detail: string;
  copiedBytes: number;
}

/** What a step works with. */
export interface StepContext {
  readonly signal: AbortSignal;
  readonly leader: LeaderContext<VolumeSettings>;
  readonly api: KubernetesClient;
  readonly names: Pick<Leadership, "nameOf" | "workerNamed">;
  readonly workers: Workers;
  readonly progress: Progress;
}

/** An event that cannot be recorded is no reason to repeat a step. */
export async function tell(
  { signal, api }: Pick<StepContext, "signal" | "api">,
  claim: Claim | undefined,
  event: Event,
) {
  if (!claim) return;
  const subject = { apiVersion: "v1", kind: "PersistentVolumeClaim", metadata: claim.metadata };
  await recordEvent(signal, api, subject, event).catch(() => {});
}
