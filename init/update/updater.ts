// Updates and rolls back this machine's two slots. `update-service.ts` serves the RPCs, `slot-writer.ts` writes a
// bundle, and `boot-slots.ts` changes the boot entries. After the reboot, `trial.ts` decides whether the new version is
// kept.

import type { Components } from "../../lib/bundle/components.ts";
import { checkFit, hasDigest, openBundle, refusal } from "../../lib/bundle/reader.ts";
import { incompatible } from "../../lib/bundle/version-skew.ts";
import type { SlotName } from "../../lib/formats/slot-entries.ts";
import { credentialsInKernel } from "../../lib/pki/boot-policy.ts";
import { Code, RpcError } from "../../lib/rpc/status.ts";
import type { DeltaBase, SlotChange } from "../../proto/generated/index.ts";
import type { Scope } from "../runtime/scope.ts";
import type { Shutdown } from "../shutdown/shutdown.ts";
import type { BootSlots } from "./boot-slots.ts";
import type { SignedSystem } from "./secure-boot.ts";
import { isOnTrial, noSlots, whyNoRollback, whyNoUpdate } from "./slot-states.ts";
import { type RunningSystem, type Unpack, writeSlot } from "./slot-writer.ts";

export interface UpdaterParts {
  /** Undefined in a sandbox. */
  readonly slots: BootSlots | undefined;
  /** Undefined unless the running image is signed. */
  readonly signed?: SignedSystem | undefined;
  readonly bootId: string;
  readonly shutdown: Pick<Shutdown, "request" | "requested">;
  readonly unpack: Unpack;
  deviceOf(slot: SlotName): string;
  componentsIn(slot: SlotName): Promise<Components>;
  /** Why a plugin's programs would not survive this node's change to these components. */
  whyIncompatible(components: Components): Promise<string | undefined>;
  /** Undefined while the node does not know its cluster's configuration. */
  trustedKeys(): readonly Uint8Array[] | undefined;
}

export interface LeaderRequest {
  readonly ticket: string;
  readonly bootId: string;
}

function refuseIf(cause: string | undefined): void {
  if (cause) throw new RpcError(Code.FAILED_PRECONDITION, cause);
}

/** Changes the version that this node runs, one change at a time. */
export class Updater {
  readonly #parts: UpdaterParts;
  #busy = false;
  /** The ticket that the idle slot was last written for, if that write finished. */
  #stagedFor: string | undefined;
  #leaving: SlotChange | undefined;

  constructor(parts: UpdaterParts) {
    this.#parts = parts;
  }

  /** Writes a bundle to the idle slot, and leaves the next boot as it is. `ticket` is for `activate`. */
  stage(scope: Scope, ticket: string, pieces: AsyncIterable<Uint8Array>): Promise<void> {
    return this.#alone(async (slots) => {
      refuseIf(whyNoUpdate(slots.running));
      const trustedKeys = this.#parts.trustedKeys();
      refuseIf(trustedKeys ? undefined : "this node does not know its cluster's configuration, so it trusts no bundle");
      const bundle = await openBundle(pieces);
      checkFit(bundle, trustedKeys ?? []);
      const { version, components, secureBootCertificate } = bundle.manifest;
      refuseIf(this.#parts.signed?.whyRefused(version, secureBootCertificate));
      await this.#checkCompatible(version, components);
      const base = bundle.manifest.base ? await this.#checkBase(slots, bundle.manifest.base) : undefined;

      scope.log.info(`writing version ${version} to slot ${slots.idleSlot}`);
      this.#stagedFor = undefined;
      await slots.beginUpdate(scope, version);
      await slots.storeKernel(await writeSlot(bundle, this.#parts.deviceOf(slots.idleSlot), this.#parts.unpack, base));
      this.#stagedFor = ticket;
      scope.log.info(`version ${version} is written`);
    });
  }

  /**
   * Stages for the cluster's leader, which may not know of a reboot, or may be repeating an earlier leader's request.
   */
  async stageForLeader(
    scope: Scope,
    { ticket, bootId }: LeaderRequest,
    pieces: AsyncIterable<Uint8Array>,
  ): Promise<void> {
    this.#checkBoot(bootId);
    if (this.#stagedFor !== ticket) await this.stage(scope, ticket, pieces);
  }

  /** Reboots into what was staged, on trial. Safe to repeat. */
  async activate(ticket: string, by: string): Promise<SlotChange> {
    if (this.#leaving && this.#stagedFor === ticket) return this.#leaving;
    return this.#alone(async (slots) => {
      if (this.#stagedFor !== ticket)
        throw new RpcError(Code.NOT_FOUND, "that update has not been staged in this boot");
      await this.#prepareFirmware(slots);
      await slots.beginTrial();
      return this.#leave(slots, `an update by ${by}`);
    });
  }

  rollBack(by: string, bootId = ""): Promise<SlotChange> {
    return this.#alone(async (slots) => {
      if (bootId) this.#checkBoot(bootId);
      refuseIf(whyNoRollback(slots.idle));
      // A trial skips this check: any reboot would go back to the other slot, so a refusal would prevent nothing.
      if (!isOnTrial(slots.running)) {
        await this.#checkCompatible(slots.idle?.version ?? "", await this.#parts.componentsIn(slots.idleSlot));
      }
      await this.#prepareFirmware(slots);
      if (isOnTrial(slots.running)) await slots.fail(slots.runningSlot, `${by} rolled it back during its trial`);
      else await slots.preferIdle();
      return this.#leave(slots, `a rollback by ${by}`);
    });
  }

  async #checkCompatible(version: string, components: Components): Promise<void> {
    const problem = await this.#parts.whyIncompatible(components);
    if (problem) throw incompatible(version, problem);
  }

  async #checkBase(slots: BootSlots, { version, kernelSha256 }: DeltaBase): Promise<RunningSystem> {
    const kernel = await slots.kernelOf(slots.runningSlot);
    if (await hasDigest(kernel, kernelSha256)) return { kernel, device: this.#parts.deviceOf(slots.runningSlot) };
    const running = slots.running?.version === version ? "another build of it" : `version ${slots.running?.version}`;
    throw refusal(`it is a delta from version ${version}, and this node runs ${running}; use the .bundle file`);
  }

  /** Throws if Secure Boot would not start the idle slot. */
  async #prepareFirmware(slots: BootSlots): Promise<void> {
    const [{ signed }, { idle }] = [this.#parts, slots];
    if (!signed || !idle) return;
    const certificate = credentialsInKernel(await slots.kernelOf(slots.idleSlot))?.certificate;
    refuseIf(signed.whyRefused(idle.version, certificate));
    await signed.leaveFor(certificate);
  }

  #checkBoot(bootId: string): void {
    if (bootId !== this.#parts.bootId) throw new RpcError(Code.ABORTED, "the node has rebooted since it was asked");
  }

  #leave({ idleSlot: slot, idle }: BootSlots, why: string): SlotChange {
    const { bootId, shutdown } = this.#parts;
    const version = idle?.version ?? "";
    shutdown.request("reboot", `to version ${version}, for ${why}`, { planned: true });
    this.#leaving = { bootId, slot, version };
    return this.#leaving;
  }

  async #alone<T>(work: (slots: BootSlots) => Promise<T>): Promise<T> {
    const { slots, shutdown } = this.#parts;
    if (!slots) throw noSlots();
    if (this.#leaving || shutdown.requested.get()) throw new RpcError(Code.ABORTED, "the node is shutting down");
    if (this.#busy) throw new RpcError(Code.ABORTED, "another update is being written to this node");
    if (slots.status.get().length === 0) throw new RpcError(Code.ABORTED, "the node has not read its boot entries yet");
    this.#busy = true;
    try {
      return await work(slots);
    } finally {
      this.#busy = false;
    }
  }
}
