import type { Init } from "../../../lib/formats/protobuf.ts";
import { parametersFaults } from "../../../lib/parameters/checks.ts";
import { Code, RpcError, refuseFaults } from "../../../lib/rpc/status.ts";
import type { SettingsSchema } from "../../../lib/settings/schema.ts";
import {
  type Disk,
  type Hardware,
  type MachineStatus,
  NodeParameters,
  type NodeServiceRpc,
  type PowerResponse,
  type SupportFile,
} from "../../../proto/generated/index.ts";
import type { Call, Handlers } from "../../api/call.ts";
import type { PowerAction } from "../../machine/machine.ts";
import type { LogArchive } from "../../observability/log-archive.ts";
import type { LogTree } from "../../runtime/log-tree.ts";
import type { Supervisor } from "../../runtime/supervisor.ts";
import type { ShutdownOptions } from "../../shutdown/shutdown.ts";
import { describeRunnables, streamLogs, streamPreviousLogs } from "./inspection.ts";
import { goDown, type PowerControl, refuseOtherAction, shutDown } from "./power.ts";

export interface NodeServiceParts {
  readonly supervisor: Pick<Supervisor, "tree">;
  readonly logs: LogTree;
  readonly archive: LogArchive | undefined;
  readonly bootId: string;
  readonly shutdown: PowerControl;
  hardware(): Promise<Hardware>;
  disks(): Promise<Disk[]>;
  supportFiles(signal: AbortSignal): AsyncIterable<SupportFile> | Iterable<SupportFile>;
  status(): Init<MachineStatus> & Pick<MachineStatus, "roles">;
  /** The parameters in force. */
  parameters(): NodeParameters | undefined;
  /** The settings by which new parameters are checked. */
  settings(): Promise<SettingsSchema>;
  /** Makes the next boot wipe the node and start from these parameters. */
  wipe(parameters: Uint8Array): Promise<void>;
  unlock(recoveryKey: Uint8Array): Promise<void>;
}

/** What a node is to start from after a reset: the given parameters, with its present settings where they have none. */
function carryOver(given: NodeParameters, present: NodeParameters | undefined): NodeParameters {
  const next = NodeParameters.create(given);
  next.hostname ||= present?.hostname ?? "";
  next.network ??= present?.network ?? null;
  next.time ??= present?.time ?? null;
  if (Object.keys(next.labels).length === 0) next.labels = { ...present?.labels };
  return next;
}

export function nodeService(parts: NodeServiceParts): Handlers<typeof NodeServiceRpc> {
  const { supervisor, logs, bootId, shutdown } = parts;
  const power = (action: PowerAction, why: string, call: Call, options?: ShutdownOptions): PowerResponse => {
    goDown(shutdown, action, why, call, options);
    return { bootId };
  };
  return {
    getStatus: () => parts.status(),
    getHardware: () => parts.hardware(),
    getDisks: async () => ({ disks: await parts.disks() }),
    async *getSupportFiles(_, { signal }) {
      yield* parts.supportFiles(signal);
    },
    getRunnables: () => ({ runnables: describeRunnables(supervisor.tree(), performance.now()) }),
    getLogs(request, { signal }) {
      if (request.previous) return streamPreviousLogs(parts.archive, request);
      const running = supervisor.tree().map(({ name }) => name);
      return streamLogs(logs, running, request, signal);
    },
    reboot: ({ skipDrain }, call) => power("reboot", "asked", call, { skipDrain, planned: true }),
    powerOff: ({ skipDrain }, call) => power("poweroff", "asked", call, { skipDrain }),
    async *shutDown(request, call) {
      for await (const progress of shutDown(shutdown, request, call)) yield { ...progress, bootId };
    },
    unlock: ({ recoveryKey }) => parts.unlock(recoveryKey).then(() => ({})),
    async reset({ parameters: given, force }, call) {
      if (!given)
        throw new RpcError(Code.INVALID_ARGUMENT, "parameters: missing; a blank node needs some to start from");
      const parameters = carryOver(given, parts.parameters());
      const faults = parametersFaults(parameters, await parts.settings());
      refuseFaults(faults.map(({ field, cause }) => `parameters.${field}: ${cause}`));
      const { roles } = parts.status();
      if (roles.length > 0 && !force) {
        throw new RpcError(Code.FAILED_PRECONDITION, `the node still runs ${roles.join(", ")}; take its roles first`);
      }
      refuseOtherAction(shutdown, "reboot");
      await parts.wipe(NodeParameters.encode(parameters));
      return power("reboot", "reset", call);
    },
  };
}
