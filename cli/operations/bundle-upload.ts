import { existsSync } from "node:fs";
import { stat } from "node:fs/promises";
import type { Components } from "../../lib/bundle/components.ts";
import { readPieces } from "../../lib/bundle/pieces.ts";
import { openBundle } from "../../lib/bundle/reader.ts";
import { Code, failedWith } from "../../lib/rpc/status.ts";
import { hasCode, messageOf } from "../../lib/text/errors.ts";
import { progressBar } from "../output/progress-bar.ts";
import { progress } from "../output/terminal.ts";

export interface CheckedBundle {
  readonly path: string;
  readonly version: string;
  readonly components: Components;
  readonly bytes: number;
  /** The version that a node must run, if this is a delta. */
  readonly deltaFrom?: string | undefined;
}

/** Reads a bundle to its end, so that a damaged one costs no node its idle slot. The cluster checks who signed it. */
export async function checkBundle(path: string, outcome = "Nothing was sent."): Promise<CheckedBundle> {
  const reading = new AbortController();
  try {
    const status = await stat(path);
    if (!status.isFile()) throw new Error("it is not a plain file; name the .bundle file");
    const bundle = await openBundle(readPieces(path, reading.signal));
    for await (const _ of bundle.chunks());
    const { version, components, base } = bundle.manifest;
    return { path, version, components, bytes: status.size, deltaFrom: base?.version };
  } catch (error) {
    const cause = hasCode(error, "ENOENT")
      ? 'there is no such file; "cairnctl image build" makes bundles'
      : messageOf(error);
    throw new Error(`${path}: ${cause}. ${outcome}`);
  } finally {
    reading.abort();
  }
}

/** Checks a bundle or a delta and runs `install` with it. If a delta is refused, runs it again with the bundle beside that. */
export async function withBundle<T>(path: string, install: (bundle: CheckedBundle) => Promise<T>): Promise<T> {
  const given = await checkBundle(path);
  try {
    return await install(given);
  } catch (error) {
    const beside = `${path.replace(/\.delta$/, "")}.bundle`;
    if (!given.deltaFrom || !failedWith(error, Code.INVALID_ARGUMENT) || !existsSync(beside)) throw error;
    const whole = await checkBundle(beside);
    if (whole.version !== given.version) throw error;
    progress(`Sending ${beside} instead, because ${messageOf(error)}.`);
    return install(whole);
  }
}

/** Runs `send` with the bundle's pieces, showing how many it has taken. `afterwards` is said once it has them all. */
export async function uploading<T>(
  { path, version, bytes }: CheckedBundle,
  afterwards: string,
  send: (pieces: AsyncIterable<Uint8Array>) => Promise<T>,
): Promise<T> {
  const reading = new AbortController();
  const bar = progressBar(`Sending version ${version}`, bytes);
  let sent = 0;
  async function* pieces(): AsyncGenerator<Uint8Array> {
    for await (const piece of readPieces(path, reading.signal)) {
      yield piece;
      if (reading.signal.aborted) return;
      sent += piece.length;
      bar.show(sent);
    }
    bar.end();
    if (!reading.signal.aborted) progress(afterwards);
  }
  try {
    return await send(pieces());
  } finally {
    reading.abort();
    bar.end();
  }
}
