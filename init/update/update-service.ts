import { randomUUID } from "node:crypto";
import { splitUpload } from "../../lib/bundle/pieces.ts";
import type { VersionRule } from "../../lib/bundle/version-skew.ts";
import { STAGED_UPDATE_AUTHOR, StagedUpdateRpc, ticketOf } from "../../lib/compatibility/staged-updates.ts";
import type { SlotName } from "../../lib/formats/slot-entries.ts";
import { NodeUpdateRpc } from "../../proto/generated/index.ts";
import { requireControlPlane } from "../api/admission.ts";
import type { Call } from "../api/call.ts";
import { byTarget } from "../api/node-forwarding.ts";
import type { Routes } from "../api/routes.ts";
import type { Machine } from "../machine/machine.ts";
import type { Membership } from "../membership/membership.ts";
import type { Scope } from "../runtime/scope.ts";
import type { Supervisor } from "../runtime/supervisor.ts";
import type { Shutdown } from "../shutdown/shutdown.ts";
import type { Disk } from "../storage/disk.ts";
import { slotDevice } from "../storage/partition-table.ts";
import type { BootSlots } from "./boot-slots.ts";
import { componentsOnDevice, whyIncompatible } from "./compatibility.ts";
import type { SignedSystem } from "./secure-boot.ts";
import { unpackZstandard } from "./slot-writer.ts";
import { Updater } from "./updater.ts";

export interface UpdateParts {
  readonly machine: Machine;
  readonly disk: Pick<Disk, "system">;
  readonly signed: SignedSystem | undefined;
  readonly slots: BootSlots | undefined;
  readonly shutdown: Shutdown;
  readonly supervisor: Supervisor;
}

const callerName = ({ caller }: Call): string => (caller.kind === "stranger" ? "a stranger" : caller.name);

export function createUpdater(
  { machine, disk, signed, slots, shutdown, supervisor }: UpdateParts,
  membership: Membership | undefined,
  versionRules: () => Promise<VersionRule[]> = async () => [],
): Updater {
  const deviceOf = (slot: SlotName): string => slotDevice(disk.system?.get() ?? "", slot);
  return new Updater({
    slots,
    signed,
    shutdown,
    bootId: machine.bootId,
    unpack: unpackZstandard,
    deviceOf,
    componentsIn: (slot) => componentsOnDevice(machine, deviceOf(slot)),
    whyIncompatible: async (components) =>
      whyIncompatible(supervisor.root, machine, membership, await versionRules(), components),
    trustedKeys() {
      const configuration = membership?.view.get()?.configuration;
      return configuration ? (configuration.updateConfig?.trustedKeys ?? []) : undefined;
    },
  });
}

export interface UpdateApi {
  readonly id: string;
  readonly routes: Routes;
  readonly updater: Updater;
  readonly membership: Membership | undefined;
}

/** Serves updates to operators, and to the leader of a rolling update, until the scope stops. */
export function serveUpdates(scope: Scope, { id, routes, updater, membership }: UpdateApi): void {
  routes.serve(
    scope,
    NodeUpdateRpc,
    byTarget(NodeUpdateRpc, id, membership, {
      async installUpdate(requests, call) {
        const ticket = randomUUID();
        await updater.stage(scope, ticket, (await splitUpload(requests, call.signal)).pieces);
        call.signal.throwIfAborted();
        return updater.activate(ticket, callerName(call));
      },
      rollback: ({ bootId }, call) => updater.rollBack(callerName(call), bootId),
    }),
  );
  routes.serve(scope, StagedUpdateRpc, {
    async stageUpdate(requests, call) {
      requireControlPlane(call, membership?.view.get()?.directory);
      const { first, pieces } = await splitUpload(requests, call.signal);
      await updater.stageForLeader(scope, { ticket: ticketOf(first), bootId: first.bootId }, pieces);
      return {};
    },
    activateUpdate(request, call) {
      requireControlPlane(call, membership?.view.get()?.directory);
      return updater.activate(ticketOf(request), STAGED_UPDATE_AUTHOR);
    },
  });
}
