// What the entries on the ESP mean. Nothing here touches a disk.

import type { EntryKind, SlotEntry, SlotName } from "../../lib/formats/slot-entries.ts";
import { Code, RpcError } from "../../lib/rpc/status.ts";
import { type Slot, SlotState } from "../../proto/generated/index.ts";

/** An entry as it was found. `file` may differ from its usual name in the boot counter. */
export interface FoundEntry extends SlotEntry {
  readonly file: string;
  /** The text of a "failed" entry. */
  readonly failure: string;
}

/** A power cut in the middle of a change can leave a slot two entries. The one that came later counts. */
const PROGRESS: readonly EntryKind[] = ["incomplete", "untried", "tried", "good", "failed"];

const STATES: Record<EntryKind, SlotState> = {
  incomplete: SlotState.SLOT_STATE_INCOMPLETE,
  untried: SlotState.SLOT_STATE_ON_TRIAL,
  tried: SlotState.SLOT_STATE_ON_TRIAL,
  good: SlotState.SLOT_STATE_GOOD,
  failed: SlotState.SLOT_STATE_FAILED,
};

export const otherSlot = (slot: SlotName): SlotName => (slot === "a" ? "b" : "a");

export const isOnTrial = (entry: SlotEntry | undefined): boolean =>
  entry?.kind === "untried" || entry?.kind === "tried";

export function entryOfSlot(entries: readonly FoundEntry[], slot: SlotName): FoundEntry | undefined {
  return entries
    .filter((entry) => entry.slot === slot)
    .sort((a, b) => a.generation - b.generation || PROGRESS.indexOf(a.kind) - PROGRESS.indexOf(b.kind))
    .at(-1);
}

export function nextGeneration(entries: readonly SlotEntry[]): number {
  return Math.max(0, ...entries.map(({ generation }) => generation)) + 1;
}

/** The entry that the boot loader would start next. Undefined if the running one is not good, and so is being left. */
export function entryAfterKexec(running: FoundEntry | undefined, idle: FoundEntry | undefined): FoundEntry | undefined {
  if (running?.kind !== "good") return undefined;
  const canBoot = idle?.kind === "good" || idle?.kind === "untried";
  return canBoot && idle.generation > running.generation ? idle : running;
}

export function describeSlots(entries: readonly FoundEntry[], runningSlot: SlotName): Slot[] {
  return (["a", "b"] as const).map((name) => {
    const entry = entryOfSlot(entries, name);
    const state = entry ? STATES[entry.kind] : SlotState.SLOT_STATE_EMPTY;
    return { name, state, version: entry?.version ?? "", running: name === runningSlot, failure: entry?.failure ?? "" };
  });
}

/** Why the idle slot must not be overwritten, if it must not: the running one has to be able to boot again. */
export function whyNoUpdate(running: FoundEntry | undefined): string | undefined {
  if (running?.kind === "good") return undefined;
  if (!running || !isOnTrial(running)) return "the running version has no boot entry; reboot the node first";
  return `version ${running.version} is still on trial, and the other slot is its way back; wait, or roll it back`;
}

/** Why the node cannot go back to the idle slot, if it cannot. */
export function whyNoRollback(idle: FoundEntry | undefined): string | undefined {
  const remedy = "to go back, update the node with the earlier version's bundle";
  if (!idle) return "the other slot is empty: this node has run no other version";
  if (idle.kind === "good") return undefined;
  if (idle.kind === "failed")
    return `the other slot holds version ${idle.version}, which failed (${idle.failure}); ${remedy}`;
  return `the other slot was overwritten by an unfinished update to version ${idle.version}; ${remedy}`;
}

export function noSlots(): RpcError {
  return new RpcError(
    Code.FAILED_PRECONDITION,
    "a sandbox has no A/B slots to update or roll back; use the qemu driver",
  );
}
