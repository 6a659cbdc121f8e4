import type { NodeParameters } from "../../proto/generated/index.ts";
import { type NodeState, nodeIdOf } from "../membership/node-state.ts";
import type { Summary } from "../observability/console/layout.ts";
import type { BootProgress } from "../storage/storage.ts";

export type Progress = BootProgress<NodeState>;

const STATES: Record<Progress["phase"], string> = {
  opening: "opening storage",
  unlocking: "unlocking storage",
  locked: "locked",
  "waiting-for-parameters": "waiting for parameters",
  "waiting-for-install": "waiting to be installed",
  "first-boot": "preparing storage",
  damaged: "storage is damaged",
  ready: "running",
};

/** How the node presents itself on the network. */
export interface NodeSettings extends Pick<NodeParameters, "network" | "time"> {
  readonly hostname: string;
}

/** The network stays down until this is true, because DHCP on every link could be wrong for a node that has settings. */
export function knowsItsNetwork({ phase }: Progress): boolean {
  return phase !== "opening";
}

/** The parameters in force: the stored ones once there are any. */
export function parametersOf(progress: Progress): NodeParameters | undefined {
  if (progress.phase === "ready") return progress.state.parameters ?? undefined;
  return "parameters" in progress ? progress.parameters : undefined;
}

function idOf(progress: Progress): string | undefined {
  if (progress.phase === "ready") return nodeIdOf(progress.state);
  return ("keyring" in progress && progress.keyring.node.id) || undefined;
}

export function settingsOf(progress: Progress): NodeSettings {
  const parameters = parametersOf(progress);
  return {
    hostname: parameters?.hostname || idOf(progress) || "cairn",
    network: parameters?.network ?? null,
    time: parameters?.time ?? null,
  };
}

/** The part of the console's summary that the boot alone can tell. */
export function describeProgress(progress: Progress): Pick<Summary, "id" | "hostname" | "state"> {
  const id = idOf(progress);
  return { id, hostname: parametersOf(progress)?.hostname || id, state: STATES[progress.phase] };
}
