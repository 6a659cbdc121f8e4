// Lists, moves and deletes volumes.
import {
  confirm,
  explainingInterrupt,
  listNodes,
  NotYet,
  nameOf,
  type OutputOptions,
  progress,
  resolveNode,
  type Session,
  show,
  table,
  toJson,
  UsageError,
  waitUntil,
} from "cairn-os/plugin/commands";
import { Volume, VolumePool, VolumesRpc } from "cairn-os/plugin/messages";
import { excerpt, formatSize, printable } from "cairn-os/plugin/text";
import { isClaimName, isVolumeId } from "../names.ts";

/** The leader waits this long for a node that does not answer, and then a little. */
const LIST_MS = 30_000;

export function checkClaim(claim: string): void {
  if (!isClaimName(claim)) throw new UsageError(`Write the claim as NAMESPACE/NAME, not "${excerpt(claim)}".`);
}

export async function volumesOf({ client, timeoutMs }: Session, only: string): Promise<Volume[]> {
  return (await client.unary(VolumesRpc.listVolumes, { only }, { timeoutMs: Math.max(timeoutMs, LIST_MS) })).volumes;
}

/** The one volume that an ID or a claim means. A claim may also have left volumes behind. */
export async function findVolume(session: Session, name: string, prefer: (volume: Volume) => boolean): Promise<Volume> {
  if (!isVolumeId(name)) checkClaim(name);
  const all = (await volumesOf(session, name)).filter(({ state }) => state !== "deleting");
  const [volume, ...others] = all.some(prefer) ? all.filter(prefer) : all;
  if (!volume) throw new Error(`${name} has no local volume. "cairnctl volume list" shows them.`);
  if (others.length === 0) return volume;
  throw new Error(
    `${name} has several volumes. Name one by its ID: ${[volume, ...others].map(({ id }) => id).join(", ")}.`,
  );
}

async function hostnames({ client }: Session): Promise<(id: string) => string> {
  const names = new Map((await listNodes(client)).map(({ id, hostname }) => [id, hostname]));
  return (id) => names.get(id) || id;
}

const movedSoFar = ({ copiedBytes }: Volume): string => (copiedBytes > 0 ? ` (${formatSize(copiedBytes)} copied)` : "");

export async function list(session: Session, { output }: OutputOptions): Promise<void> {
  const [volumes, hostnameOf] = await Promise.all([volumesOf(session, ""), hostnames(session)]);
  const row = (volume: Volume): string[] => {
    const { claim, nodeId, pool, capacityBytes, usedBytes, state, targetNodeId, id } = volume;
    const used = volume.block ? "block" : typeof usedBytes === "number" ? formatSize(usedBytes) : "?";
    const whither = targetNodeId && ` to ${hostnameOf(targetNodeId)}${movedSoFar(volume)}`;
    return [claim, hostnameOf(nodeId), pool, formatSize(capacityBytes), used, state + whither, id];
  };
  const details = volumes.flatMap(({ claim, detail }) => (detail ? printable(`${claim}: ${detail}`) : []));
  const json = volumes.map((each) => toJson(Volume, each));
  const heading = ["CLAIM", "NODE", "POOL", "SIZE", "USED", "STATE", "ID"];
  show(output, json, () => [table([heading, ...volumes.map(row)]), ...details].join("\n"));
}

export async function pools(session: Session, { output }: OutputOptions): Promise<void> {
  const [{ pools: all }, hostnameOf] = await Promise.all([
    session.client.unary(VolumesRpc.listPools, {}),
    hostnames(session),
  ]);
  const row = ({ name, nodeId, totalBytes, freeBytes, largestBytes }: VolumePool): string[] => [
    ...[name, hostnameOf(nodeId)],
    ...[totalBytes, freeBytes, largestBytes].map(formatSize),
  ];
  const faults = all.flatMap(({ name, nodeId, faults: own }) =>
    own.map((fault) => printable(`${name} on ${hostnameOf(nodeId)}: ${fault}`)),
  );
  const json = all.map((each) => toJson(VolumePool, each));
  show(output, json, () =>
    [table([["POOL", "NODE", "SIZE", "FREE", "LARGEST"], ...all.map(row)]), ...faults].join("\n"),
  );
}

export async function move(session: Session, claim: string, name: string, flags: OutputOptions & { wait: number }) {
  checkClaim(claim);
  const node = await resolveNode(session.client, name);
  const begun = await session.client.unary(VolumesRpc.moveVolume, { claim, targetNodeId: node.id });
  const arrival = async (): Promise<Volume> => {
    const volume = (await volumesOf(session, claim)).find(
      (each) => each.name === begun.name && each.state !== "deleting",
    );
    if (!volume) throw new Error(`The volume of ${claim} has been deleted.`);
    if (volume.state === "moving") throw new NotYet(`it ${volume.detail || "is about to move"}${movedSoFar(volume)}`);
    if (volume.nodeId === node.id) return volume;
    throw new Error(`The volume of ${claim} stays where it was: ${printable(volume.detail)}`);
  };
  const moved = await explainingInterrupt('The move goes on; "cairnctl volume list" shows it.', () =>
    waitUntil("the move", { ms: flags.wait, onProgress: progress }, arrival),
  );
  show(flags.output, toJson(Volume, moved), () => `The volume of ${claim} is on ${nameOf(node)}.`);
}

export async function remove(session: Session, name: string, { output, yes }: OutputOptions & { yes?: boolean }) {
  const { id, claim } = await findVolume(session, name, ({ state }) => state === "unclaimed");
  await confirm(`Delete the volume ${id} of ${claim}, with all its data?`, yes);
  await session.client.unary(VolumesRpc.deleteVolume, { id });
  show(output, { id, claim, outcome: "deleted" }, () => `Deleted the volume ${id}.`);
}
