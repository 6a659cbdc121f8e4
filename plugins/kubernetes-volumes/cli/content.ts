// Exports a volume's content, and imports it.
import { createReadStream } from "node:fs";
import { open, stat } from "node:fs/promises";
import { pipeline } from "node:stream";
import { createGunzip } from "node:zlib";
import {
  checkUserFile,
  confirm,
  download,
  interruptibly,
  NotYet,
  type OutputOptions,
  progress,
  progressBar,
  refuseSharedOutput,
  resolveNode,
  type Session,
  STANDARD_STREAM,
  show,
  toJson,
  waitUntil,
} from "cairn-os/plugin/commands";
import { ownerFor, ownersIn } from "cairn-os/plugin/contexts";
import { Volume, VolumeDataRpc, VolumesRpc } from "cairn-os/plugin/messages";
import { MAX_REQUEST_BYTES } from "cairn-os/plugin/rpc";
import { messageOf, printable } from "cairn-os/plugin/text";
import { type Bytes, loadDecryption } from "../../backup-format/api.ts";
import { MAX_VOLUME_BYTES } from "../names.ts";
import { checkClaim, findVolume, volumesOf } from "./volumes.ts";

const PIECE_BYTES = MAX_REQUEST_BYTES / 2;
const PREPARE_MS = 180_000;

export interface ImportFlags extends OutputOptions {
  node?: string;
  owner?: string;
  yes?: boolean;
}

const isInUse = ({ state }: Volume): boolean => state === "bound" || state === "moving";

export async function exportVolume(
  session: Session,
  claim: string,
  file: string,
  flags: OutputOptions & { yes?: boolean },
) {
  refuseSharedOutput(file, flags.output);
  const { id, nodeId } = await findVolume(session, claim, isInUse);
  const read = (signal: AbortSignal) =>
    session.client.stream(VolumeDataRpc.exportVolume, { id, nodeId }, { signal, isDownload: true });
  await download(file, read, { ...flags, what: "A volume" });
}

async function isBackup(path: string): Promise<boolean> {
  const [{ AGE_MAGIC }, file] = await Promise.all([loadDecryption(), open(path)]);
  const { buffer } = await file.read({ buffer: Buffer.alloc(AGE_MAGIC.length) }).finally(() => file.close());
  return buffer.toString() === AGE_MAGIC;
}

async function* withProgress(path: string, totalBytes: number): Bytes {
  const [bar, stream] = [progressBar("Sending", totalBytes), createReadStream(path, { highWaterMark: PIECE_BYTES })];
  try {
    for await (const data of stream) {
      yield data;
      bar.show(stream.bytesRead);
    }
  } finally {
    bar.end();
  }
}

/** Checks what can be checked before anything is changed, and returns how to read the content. */
async function contentOf({ context }: Session, path: string, { owner }: ImportFlags): Promise<() => Bytes> {
  if (path !== STANDARD_STREAM) await checkUserFile(path, MAX_VOLUME_BYTES);
  const isEncrypted = path !== STANDARD_STREAM && (await isBackup(path));
  if (owner !== undefined && !isEncrypted) throw new Error("--owner is only for a file that is a backup.");
  if (path === STANDARD_STREAM) return () => process.stdin;
  const { size } = await stat(path);
  if (size === 0) throw new Error(`${path} is empty. Nothing was changed.`);
  if (!isEncrypted) return () => withProgress(path, size);
  const [{ decrypt }, held] = await Promise.all([loadDecryption(), ownerFor(owner, context)]);
  const keys = ownersIn(held).map((each) => each.keys);
  try {
    for await (const _ of decrypt(createReadStream(path), ...keys)) break;
  } catch (error) {
    throw new Error(`${path} ${messageOf(error)}. Nothing was changed.`);
  }
  return () => pipeline(decrypt(withProgress(path, size), ...keys), createGunzip({ chunkSize: PIECE_BYTES }), () => {});
}

/** Nothing else shows that a pipe's writer has failed. */
async function* ofSize(content: Bytes, sizeBytes: number): Bytes {
  let bytes = 0;
  for await (const data of content) {
    bytes += data.length;
    yield data;
  }
  if (bytes < sizeBytes)
    throw new Error(`it ends after ${bytes} of the volume's ${sizeBytes} bytes; give a smaller one as a file`);
}

async function send({ client }: Session, { id, nodeId }: Volume, content: Bytes, signal: AbortSignal): Promise<void> {
  let unreadable: unknown;
  async function* requests() {
    yield { id, nodeId };
    try {
      for await (const data of content) yield { data };
      yield { end: true };
    } catch (error) {
      // Without the last message the node keeps nothing.
      unreadable = error;
    }
  }
  try {
    for await (const _ of client.stream(VolumeDataRpc.importVolume, requests(), { signal }));
  } catch (error) {
    throw unreadable ? new Error(`the file cannot be read: ${messageOf(unreadable)}`) : error;
  }
}

export async function importVolume(session: Session, claim: string, file: string, flags: ImportFlags): Promise<void> {
  const { client } = session;
  checkClaim(claim);
  const content = await contentOf(session, file, flags);
  const targetNodeId = flags.node === undefined ? "" : (await resolveNode(client, flags.node)).id;
  const volume = await client.unary(VolumesRpc.beginImport, { claim, targetNodeId }, { timeoutMs: PREPARE_MS });
  const isNew = volume.state === "importing";
  if (!isNew) await confirm(`Replace everything in the volume of ${claim}?`, flags.yes);
  const read = (): Bytes =>
    volume.block && file === STANDARD_STREAM ? ofSize(content(), volume.capacityBytes) : content();
  await interruptibly((signal) => send(session, volume, read(), signal)).catch((error) => {
    const outcome = isNew
      ? `No pod gets the claim until an import succeeds, or you run "cairnctl volume delete ${claim}".`
      : "The volume is as it was.";
    throw new Error(`The import failed: ${printable(messageOf(error))}\n${outcome}`);
  });
  await client.unary(VolumesRpc.finishImport, { id: volume.id }, { timeoutMs: PREPARE_MS });
  const filled = await waitUntil("the claim to be bound", { ms: PREPARE_MS, onProgress: progress }, async () => {
    const [now] = await volumesOf(session, volume.id);
    if (!now) throw new Error(`The claim ${claim} has been deleted meanwhile.`);
    if (!isInUse(now)) throw new NotYet(now.detail || `the volume is ${now.state}`);
    return now;
  });
  show(flags.output, toJson(Volume, filled), () => `Imported into the volume of ${claim}.`);
}
