import { shortName, toMillis } from "../../lib/formats/protobuf.ts";
import { printable } from "../../lib/text/text.ts";
import {
  type Hardware,
  Health,
  KeySlotKind,
  type LogEntry,
  LogLevel,
  MachineState,
  type MachineStatus,
  Node,
  NodeState,
  type Role,
  RolePhase,
  type Runnable,
  RunnableState,
  type SecureBootStatus,
  type Slot,
  SlotState,
  type StorageSecurity,
} from "../../proto/generated/index.ts";
import { formatDuration } from "./duration.ts";
import { hardwareFacts, linkLine } from "./hardware-views.ts";
import { formatTime, type Json, toJson } from "./messages.ts";
import { table } from "./output.ts";

/** Canonical JSON leaves out what is empty. Scripts are promised these fields all the same. */
export function nodeJson(node: Node): Json {
  const json = toJson(Node, node);
  const status = { externalAddress: "", version: "", bootId: "", ...(json.status as Json | undefined) };
  return {
    id: "",
    hostname: "",
    state: NodeState[0],
    health: "HEALTH_UNKNOWN",
    roles: {},
    labels: {},
    ...json,
    status,
  };
}

export function roleList({ roles, retiringRoles }: Node, withCauses = false): string[] {
  const entry = (name: string, phase: string, { waitingFor }: Role): string => {
    const notes = [phase === "active" ? "" : phase, withCauses && waitingFor ? `waiting for ${waitingFor}` : ""];
    return notes.some(Boolean) ? `${name}(${notes.filter(Boolean).join(", ")})` : name;
  };
  return [
    ...Object.entries(roles).map(([name, role]) => entry(name, shortName(RolePhase, role.phase).toLowerCase(), role)),
    ...Object.entries(retiringRoles).map(([name, role]) => entry(name, "retiring", role)),
  ].sort();
}

const labelList = ({ labels }: Node): string[] =>
  Object.entries(labels)
    .map(([key, value]) => `${key}=${value}`)
    .sort();

export const NODE_HEADER = ["ID", "HOSTNAME", "STATE", "HEALTH", "ADDRESS", "VERSION", "ROLES", "LABELS"];

export function nodeRow(node: Node): string[] {
  const { id, hostname, state, health, status } = node;
  const condition = [shortName(NodeState, state), shortName(Health, health)];
  const lists = [roleList(node).join(","), labelList(node).join(",")];
  return [id, hostname, ...condition, status?.externalAddress, status?.version, ...lists].map((cell) => cell || "-");
}

export function nodeTable(nodes: readonly Node[]): string {
  const sorted = nodes.toSorted((a, b) => a.hostname.localeCompare(b.hostname, "en", { numeric: true }));
  return table([NODE_HEADER, ...sorted.map(nodeRow)]);
}

/** Named facts, one value to a line. A fact that is undefined is left out. */
export function factSheet(facts: Readonly<Record<string, string | readonly string[] | undefined>>): string {
  return table(
    Object.entries(facts).flatMap(([name, value]) => {
      const lines = value === undefined ? [] : [value].flat();
      if (value?.length === 0) return [[`${name}:`, "-"]];
      return lines.map((line, index) => [index === 0 ? `${name}:` : "", line]);
    }),
  );
}

function describeSlot({ state, version, running, failure }: Slot): string {
  const condition = shortName(SlotState, state).toLowerCase().replace("_", " ");
  return [version, running && "running", failure ? `${condition}: ${failure}` : condition].filter(Boolean).join(", ");
}

function storageFacts({ encrypted, sealedInTpm, keySlots }: StorageSecurity, locked: boolean): Record<string, string> {
  const opensWith = keySlots.map((kind) => shortName(KeySlotKind, kind).toLowerCase()).join(", ");
  return {
    Storage: encrypted ? `encrypted (LUKS2)${locked ? ", locked" : ""}` : "not encrypted",
    TPM: sealedInTpm ? "seals the node's key" : `not used${encrypted ? "; the node's key is on the disk" : ""}`,
    ...(encrypted && { "Key slots": opensWith || "none" }),
  };
}

function describeSecureBoot({ enforced, signed, keyBound, obstacle }: SecureBootStatus): string {
  const state = `${enforced ? "enforced" : "off"}; the image is ${signed ? "signed" : "not signed"}`;
  if (keyBound) return `${state}; the disk's key is bound to it`;
  return enforced ? `${state}; the disk's key is not bound to it${obstacle && `, because ${obstacle}`}` : state;
}

/** What the cluster has on record and what the node says of itself. Either may be missing. */
export function describeNode(
  record: Node | undefined,
  machine: MachineStatus | undefined,
  hardware?: Hardware,
): string {
  const status = machine?.status ?? record?.status;
  const heard = record?.timeSinceHeartbeat;
  return factSheet({
    ID: record?.id ?? machine?.id,
    Hostname: record?.hostname ?? machine?.hostname,
    State: record ? shortName(NodeState, record.state) : machine && shortName(MachineState, machine.state),
    "Waits because": record?.waitingFor || undefined,
    Health: record && shortName(Health, record.health),
    Heartbeat: heard ? `${formatDuration(toMillis(heard))} ago` : undefined,
    Roles: record ? roleList(record, true) : machine?.roles,
    Labels: record && labelList(record),
    Address: status?.externalAddress,
    Version: status?.version,
    Components:
      Object.entries(status?.components ?? {})
        .map(([name, version]) => `${name} ${version}`)
        .sort()
        .join(", ") || undefined,
    ...Object.fromEntries(status?.slots.map((slot) => [`Slot ${slot.name}`, describeSlot(slot)]) ?? []),
    "Boot ID": status?.bootId,
    ...(status?.storage && storageFacts(status.storage, machine?.state === MachineState.MACHINE_STATE_LOCKED)),
    "Secure Boot": status?.secureBoot ? describeSecureBoot(status.secureBoot) : undefined,
    "TPM fingerprint": record?.tpmFingerprint || status?.tpmFingerprint || undefined,
    Uptime: machine?.uptime ? formatDuration(toMillis(machine.uptime)) : undefined,
    "Init memory": machine && `${Math.round(machine.initMemoryBytes / 2 ** 20)} MiB`,
    Leader: machine?.leaderId,
    ...(hardware && hardwareFacts(hardware)),
    Links: machine?.links.map((link) => linkLine(link, hardware)),
    Plugins: machine?.plugins.flatMap(({ name, state, waitingFor, ports, details }) => [
      `${name}: ${state}${waitingFor && ` (${waitingFor})`}${ports.length > 0 ? `, on ${ports.join(" ")}` : ""}`,
      ...Object.entries(details).map(([key, value]) => `  ${key}: ${value}`),
    ]),
    Problems: machine?.problems ?? record?.report?.problems,
  });
}

export interface Branch {
  readonly runnable: Runnable;
  readonly parent: Runnable | undefined;
  /** The lines that lead to it. */
  readonly prefix: string;
}

/** The supervision tree from top to bottom. A runnable hangs from the longest name that its own begins with. */
export function branchesOf(runnables: readonly Runnable[]): Branch[] {
  const parentOf = ({ name }: Runnable): Runnable | undefined =>
    runnables.findLast((other) => name.startsWith(`${other.name}.`));
  const children = new Map<Runnable | undefined, Runnable[]>();
  for (const runnable of runnables) {
    const parent = parentOf(runnable);
    children.set(parent, [...(children.get(parent) ?? []), runnable]);
  }
  const under = (parent: Runnable | undefined, indent: string): Branch[] =>
    (children.get(parent) ?? []).flatMap((runnable, index, { length }) => {
      const [branch, trunk] = !parent ? ["", ""] : index === length - 1 ? ["└─ ", "   "] : ["├─ ", "│  "];
      return [{ runnable, parent, prefix: indent + branch }, ...under(runnable, indent + trunk)];
    });
  return under(undefined, "");
}

export function runnableTree(runnables: readonly Runnable[]): string {
  const rows = branchesOf(runnables).map(({ runnable, prefix }) => {
    const { name, state, timeInState, restarts, pids, problem, lastError } = runnable;
    return [
      prefix + name,
      shortName(RunnableState, state),
      formatDuration(timeInState ? toMillis(timeInState) : 0),
      String(restarts),
      pids.join(",") || "-",
      problem || (lastError && `last error: ${lastError}`),
    ];
  });
  return table([["NAME", "STATE", "FOR", "RESTARTS", "PIDS", "NOTE"], ...rows]);
}

export function logLine({ time, level, name, message, fields }: LogEntry): string {
  const words = [formatTime(time), shortName(LogLevel, level).padEnd(5), `${name}:`, message, fields];
  return printable(words.join(" ").trimEnd());
}
