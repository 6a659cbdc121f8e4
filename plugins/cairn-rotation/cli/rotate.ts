import { randomUUID } from "node:crypto";
import {
  confirm,
  explainingInterrupt,
  formatTime,
  NotYet,
  type OutputOptions,
  progress,
  type Session,
  show,
  table,
  toJson,
  waitUntil,
} from "cairn-os/plugin/commands";
import { addOwnerKey, usualOwnerPath } from "cairn-os/plugin/contexts";
import { RotationStatus, RotationsRpc, UsersRpc } from "cairn-os/plugin/messages";
import { CA_KEY, OWNER_KEY } from "cairn-os/plugin/pki";
import { fromMillis } from "cairn-os/plugin/rpc";

/** A rotation waits for a node that is away for as long as that takes. */
const PATIENCE_MS = 24 * 86_400_000;
const INTERRUPTED = "The rotation goes on. The same command follows it again.";

export interface RotateFlags extends OutputOptions {
  lifetime?: number;
  owner?: string;
  skipAway?: boolean;
  yes?: boolean;
}

const WHAT_IS_LEFT: Readonly<Record<string, string>> = {
  [CA_KEY]:
    'Contexts follow by themselves. Files from "context export-tls" and tickets that have not been used must be made again.',
  [OWNER_KEY]: "Copy the owner key's file to wherever you keep it safe. It also holds the old key, for older backups.",
};

function stateOf({ key, step, waitingFor, awayNodes, skipsAwayNodes }: RotationStatus): string {
  const advice = awayNodes.length > 0 && !skipsAwayNodes ? " (--skip-away goes on without)" : "";
  return `${key}: ${step || "beginning"}${waitingFor && `, waiting for ${waitingFor}`}${advice}`;
}

async function start(session: Session, key: string, before: RotationStatus, flags: RotateFlags): Promise<string> {
  const { client, context } = session;
  const names = before.keys.map(({ name }) => name);
  if (key !== "all" && !names.includes(key)) throw new Error(`This cluster has no ${key}. It has ${names.join(", ")}.`);
  const ownerFile = ["all", OWNER_KEY].includes(key) ? (flags.owner ?? usualOwnerPath(context)) : undefined;
  const what = key === "all" ? names.join(", ") : key;
  const where = ownerFile === undefined ? "" : ` The new owner key goes into ${ownerFile}.`;
  await confirm(`Replace ${what} of ${context.name}? What was replaced is then refused for good.${where}`, flags.yes);
  const owner = ownerFile === undefined ? undefined : await addOwnerKey(ownerFile);
  const request = {
    id: randomUUID(),
    keys: [key],
    skipAwayNodes: flags.skipAway,
    caLifetime: flags.lifetime === undefined ? undefined : fromMillis(flags.lifetime),
    ownerPublicKey: owner?.keys.publicKey,
    claimSecret: owner?.claimSecret,
  };
  return (await client.unary(RotationsRpc.startRotation, request)).id;
}

async function resume({ client }: Session, key: string, running: RotationStatus, flags: RotateFlags): Promise<string> {
  const { rotating, keys } = running;
  if (key === "all" ? rotating.length < keys.length : rotating.join() !== key) {
    const same = rotating.length === 1 ? rotating[0] : "all";
    throw new Error(`Another rotation is under way (${stateOf(running)}). "cluster rotate ${same}" follows it.`);
  }
  if (flags.lifetime !== undefined || flags.owner !== undefined) {
    throw new Error(
      "The rotation is under way, and keeps the --lifetime and --owner that it began with. Leave them out.",
    );
  }
  if (flags.skipAway) await client.unary(RotationsRpc.skipAwayNodes, {});
  progress("Following the rotation that is under way.");
  return running.id;
}

export async function rotate(session: Session, key: string, flags: RotateFlags): Promise<void> {
  const { client } = session;
  const before = await client.unary(RotationsRpc.getRotation, {});
  const id = await (before.running ? resume : start)(session, key, before, flags);
  const after = await explainingInterrupt(INTERRUPTED, () =>
    waitUntil("the rotation", { ms: PATIENCE_MS, onProgress: progress }, async (call) => {
      const now = await client.unary(RotationsRpc.getRotation, {}, call);
      if (now.running && now.id === id) throw new NotYet(stateOf(now));
      return now;
    }),
  );
  // This call is refused with the old keys, and so has the context follow before the command ends.
  await client.unary(UsersRpc.listUsers, {});
  show(flags.output, toJson(RotationStatus, after), () => `Rotated ${after.rotating.join(", ")}.`);
  for (const name of after.rotating) if (WHAT_IS_LEFT[name]) progress(WHAT_IS_LEFT[name]);
  if (after.skippedNodes.length > 0) {
    progress(`It went on without ${after.skippedNodes.join(", ")}. A node follows by itself when it returns.`);
  }
}

export async function status({ client }: Session, { output }: OutputOptions): Promise<void> {
  const now = await client.unary(RotationsRpc.getRotation, {});
  const rows = now.keys.map(({ name, rotatedAt, expires, description }) => [
    name,
    rotatedAt ? formatTime(rotatedAt) : "never",
    expires ? formatTime(expires) : "never",
    description,
  ]);
  const notes = [
    now.running ? `Under way: ${stateOf(now)}` : "No rotation is under way.",
    ...now.formerMembers.map(({ hostname, keys }) => `${hostname} was not wiped, and may know ${keys.join(", ")}.`),
  ];
  const text = (): string =>
    `${table([["KEY", "ROTATED", "EXPIRES", "WHAT IT IS"], ...rows])}\n\n${table(notes.map((line) => [line]))}`;
  show(output, toJson(RotationStatus, now), text);
}

export async function wiped({ client }: Session, node: string, { output }: OutputOptions): Promise<void> {
  await client.unary(RotationsRpc.confirmWiped, { node });
  show(output, { node, outcome: "wiped" }, () => "The cluster takes its disk for wiped.");
}
