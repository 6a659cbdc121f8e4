// The calls that take a node down.

import { DRAIN_TIMEOUT_SECONDS } from "../../../lib/cluster/shutdown-limits.ts";
import { type Init, toMillis } from "../../../lib/formats/protobuf.ts";
import { Code, RpcError, refuseFaults } from "../../../lib/rpc/status.ts";
import { messageOf } from "../../../lib/text/errors.ts";
import { type ShutDownRequest, type ShutdownProgress, ShutdownStep } from "../../../proto/generated/index.ts";
import type { Call } from "../../api/call.ts";
import type { PowerAction } from "../../machine/machine.ts";
import { changes, Value } from "../../runtime/value.ts";
import type { Shutdown, ShutdownOptions } from "../../shutdown/shutdown.ts";
import { DEFAULT_DRAIN_MS } from "../../shutdown/workloads.ts";

export type PowerControl = Pick<Shutdown, "request" | "requested" | "workloads">;

const STEPS = {
  none: ShutdownStep.SHUTDOWN_STEP_DRAINING,
  draining: ShutdownStep.SHUTDOWN_STEP_DRAINING,
  stopping: ShutdownStep.SHUTDOWN_STEP_STOPPING_PODS,
  stopped: ShutdownStep.SHUTDOWN_STEP_STOPPING_SERVICES,
};

const refused = (why: string): RpcError => new RpcError(Code.FAILED_PRECONDITION, why);

/** The first request decides whether the machine comes back, so one for the other action cannot succeed. */
export function refuseOtherAction({ requested }: PowerControl, action: PowerAction): void {
  const begun = requested.get();
  if (!begun || begun === action) return;
  throw refused(`the node is already ${begun === "reboot" ? "rebooting" : "powering off"}; ask again when it is back`);
}

export function goDown(
  shutdown: PowerControl,
  action: PowerAction,
  why: string,
  { caller }: Call,
  options: ShutdownOptions = {},
): void {
  refuseOtherAction(shutdown, action);
  const by = caller.kind === "stranger" ? "" : ` by ${caller.name}`;
  shutdown.request(action, why + by, options);
}

function drainTimeoutOf({ skipDrain, requireDrain, drainTimeout }: ShutDownRequest): number {
  const ms = drainTimeout ? toMillis(drainTimeout) : DEFAULT_DRAIN_MS;
  const { most } = DRAIN_TIMEOUT_SECONDS;
  refuseFaults([
    ...(skipDrain && (requireDrain || drainTimeout) ? ["skip_drain excludes require_drain and drain_timeout"] : []),
    ...(ms >= 1 && ms <= most * 1000 ? [] : [`drain_timeout: it must be from 1 ms to ${most} s`]),
  ]);
  return ms;
}

/** The ShutDown call, apart from the boot ID in its responses. */
export async function* shutDown(
  shutdown: PowerControl,
  request: ShutDownRequest,
  call: Call,
): AsyncGenerator<Init<ShutdownProgress>> {
  const { requested, workloads } = shutdown;
  const { skipDrain, requireDrain } = request;
  const action = request.powerOff ? "poweroff" : "reboot";
  const drainTimeoutMs = drainTimeoutOf(request);
  refuseOtherAction(shutdown, action);
  if (requested.get() && (requireDrain || request.drainTimeout)) {
    throw refused("the node is already shutting down, and the terms of its drain can no longer be changed");
  }
  const failure = new Value<RpcError | undefined>(undefined);
  if (requireDrain) {
    if (workloads.progress.get().step !== "none") throw refused("another caller is draining the node; try again later");
    workloads
      .requireDrain(call.signal, drainTimeoutMs, () => requested.get() !== undefined)
      .then(() => goDown(shutdown, action, "asked", call, { drained: true, planned: true }))
      .catch((error) => {
        const outcome = requested.get() ? "the node is going down all the same" : "the node stays up";
        failure.set(refused(`the drain did not finish, and ${outcome}: ${messageOf(error)}`));
      });
  } else goDown(shutdown, action, "asked", call, { skipDrain, drainTimeoutMs, planned: true });

  let told = 0;
  for await (const _ of changes(call.signal, workloads.progress, requested, failure)) {
    if (failure.get()) throw failure.get();
    const { step, waitingFor, warnings } = workloads.progress.get();
    yield { begun: requested.get() !== undefined, step: STEPS[step], waitingFor, warnings: warnings.slice(told) };
    told = warnings.length;
    if (step === "stopped") return;
  }
}
