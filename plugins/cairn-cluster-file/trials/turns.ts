// Decides whose turn it is to try new settings, and when they are proven or must be taken back. It is a pure function.
import { SettingsTrialState } from "cairn-os/plugin/messages";

const { STATE_WAITING, STATE_TRYING, STATE_PASSED, STATE_REFUSED } = SettingsTrialState;

/** A member of the cluster whose version has trials, or that has not been heard from. */
export interface Participant {
  readonly id: string;
  readonly name: string;
  /** Whether it has the consensus role. */
  readonly isVoter: boolean;
  readonly isDown: boolean;
  /** Whether its report is of the tried values that the cluster has for it now. */
  readonly isCurrent: boolean;
  readonly state: SettingsTrialState | undefined;
  readonly paths: readonly string[];
  readonly reboots: boolean;
  readonly cause: string;
  /** The settings whose values for it, the cluster's or its own, are not proven. */
  readonly unproven: readonly string[];
}

export interface Situation {
  readonly nodes: readonly Participant[];
  /** The ID of the node whose turn it is, or "". */
  readonly turn: string;
  /** Whether that node has been down for longer than any trial takes. */
  readonly isOverdue: boolean;
  readonly hasUnproven: boolean;
  /** The name of a node that is up, and has not reported the latest change of any setting. */
  readonly lagging?: string | undefined;
}

export type Step = { readonly waitingFor: string } & (
  | { readonly action: "give" | "begin" | "confirm"; readonly node: Participant }
  | { readonly action: "take-back"; readonly cause: string }
  | { readonly action: "end-turn" | "prove" | "wait" }
);

const wait = (waitingFor: string): Step => ({ action: "wait", waitingFor });
const takeBack = (cause: string): Step => ({ action: "take-back", cause, waitingFor: "the settings to be taken back" });
const toTry = ({ name, paths }: Participant): string => `${name} to try ${paths.join(", ") || "them"}`;

function stepOfTurn(node: Participant | undefined, { isOverdue, hasUnproven }: Situation): Step {
  const end: Step = { action: "end-turn", waitingFor: "the next node's turn" };
  if (!node) return end;
  if (isOverdue) return hasUnproven ? takeBack(`${node.name} did not come back from its trial`) : end;
  if (node.isDown || node.state === undefined) return wait(`${node.name} to come back`);
  if (node.state === STATE_PASSED) return { action: "confirm", node, waitingFor: toTry(node) };
  if (node.state === STATE_WAITING && node.isCurrent) return { action: "begin", node, waitingFor: toTry(node) };
  return node.state === STATE_TRYING ? wait(toTry(node)) : end;
}

/** A control plane of one or two has no voter to spare, so it goes on when all are up. */
function voterNeededBy(node: Participant, nodes: readonly Participant[]): Participant | undefined {
  if (!node.reboots || !node.isVoter) return undefined;
  const voters = nodes.filter(({ isVoter }) => isVoter);
  const down = voters.filter(({ isDown }) => isDown);
  return voters.length - down.length - 1 > voters.length / 2 ? undefined : down[0];
}

export function nextStep(situation: Situation): Step {
  const { nodes, turn, hasUnproven } = situation;
  const up = nodes.filter(({ isDown }) => !isDown);
  // A node that refuses values which the others have proven says so itself, and changes nothing for them.
  const refusing = up.find(
    ({ state, isCurrent, paths, unproven }) =>
      state === STATE_REFUSED && isCurrent && paths.some((path) => unproven.includes(path)),
  );
  if (refusing) return takeBack(`${refusing.name} refused ${refusing.paths.join(", ")}: ${refusing.cause}`);
  const busy = up.find(({ state }) => state === STATE_TRYING || state === STATE_PASSED);
  if (turn || busy) return stepOfTurn(turn ? nodes.find(({ id }) => id === turn) : busy, situation);
  // Nodes outside the control plane go first, because their failure costs least.
  const [next] = up
    .filter(({ state, isCurrent }) => state === STATE_WAITING && isCurrent)
    .sort((a, b) => Number(a.isVoter) - Number(b.isVoter) || a.name.localeCompare(b.name, "en", { numeric: true }));
  if (next) {
    const needed = voterNeededBy(next, nodes);
    if (needed) return wait(`${needed.name} to be up, because the reboot of ${next.name} would cost the quorum`);
    return { action: "give", node: next, waitingFor: toTry(next) };
  }
  const behind = up.find(({ isCurrent }) => !isCurrent);
  if (behind && hasUnproven) return wait(`${behind.name} to hear of the settings`);
  if (hasUnproven) return { action: "prove", waitingFor: "the settings to be recorded as proven" };
  const name = behind?.name ?? situation.lagging;
  return wait(name ? `${name} to hear of the settings` : "");
}
