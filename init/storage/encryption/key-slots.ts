import { type KeySlot, KeySlotKind } from "../../../proto/generated/index.ts";

export const {
  KEY_SLOT_KIND_LOCAL: LOCAL,
  KEY_SLOT_KIND_CLUSTER: CLUSTER,
  KEY_SLOT_KIND_RECOVERY: RECOVERY,
} = KeySlotKind;

export interface Situation {
  /** The slots in the header. */
  readonly present: readonly number[];
  /** The slots in the record. A boot uses only those that are in both. */
  readonly recorded: readonly Pick<KeySlot, "number" | "kind">[];
  /** The state of the machine secret. "exposed" means that it must move: into the TPM, or under Secure Boot. */
  readonly secret: "kept" | "exposed" | "lost";
  /** Whether the record says all that the node would need in order to ask its cluster. */
  readonly recordIsCurrent: boolean;
  readonly wantsLocal: boolean;
  readonly expelled: boolean;
  readonly knowsOwner: boolean;
  /** Whether the recovery key has been used or is a former owner's, and so is not known only to the owner. */
  readonly recoveryIsStale: boolean;
  /** Whether the cluster has released its part of the key in this boot. */
  readonly hasClusterKey: boolean;
}

export type Step =
  /** Stores the machine secret. If it had to be made anew, the slots that rested on the old one leave the record. */
  | { readonly action: "seal" }
  /** Writes the slot, and then records it in place of any other of its kind. */
  | { readonly action: "add"; readonly kind: KeySlotKind; readonly number: number }
  | { readonly action: "erase"; readonly number: number }
  /** Erases every slot but the recovery key's, which only an operator's reset may erase, and the secret in the TPM. */
  | { readonly action: "decommission" }
  /** Brings the record up to date, without the slots that are gone. */
  | { readonly action: "record" };

/**
 * The next change to an open disk's keys, or undefined if none can or need be made. The power may fail within any step
 * or between two: a way to open the disk is given up only once the way that follows it is recorded.
 */
export function nextStep(situation: Situation): Step | undefined {
  const { present, recorded, wantsLocal, hasClusterKey } = situation;
  const slotOf = (wanted: KeySlotKind) => recorded.find(({ kind }) => kind === wanted);
  const add = (kind: KeySlotKind): Step => {
    let number = 0;
    while (present.includes(number)) number++;
    return { action: "add", kind, number };
  };

  // This comes first, so that a slot's number is never reused while the record still has its old meaning.
  if (recorded.some(({ number }) => !present.includes(number))) return { action: "record" };
  if (situation.expelled && !wantsLocal) {
    return present.some((number) => number !== slotOf(RECOVERY)?.number) ? { action: "decommission" } : undefined;
  }
  const stray = present.find((found) => !recorded.some(({ number }) => number === found));
  if (stray !== undefined) return { action: "erase", number: stray };
  if (situation.secret !== "kept") return { action: "seal" };

  const local = slotOf(LOCAL);
  if (wantsLocal && !local) return add(LOCAL);
  if (hasClusterKey && !slotOf(CLUSTER)) return add(CLUSTER);
  if (situation.knowsOwner && (!slotOf(RECOVERY) || situation.recoveryIsStale)) return add(RECOVERY);
  if (!situation.recordIsCurrent) return { action: "record" };
  return local && !wantsLocal && hasClusterKey ? { action: "erase", number: local.number } : undefined;
}
