// The IDs of a cluster's control-plane nodes, as its last statement gave them. They let cairnctl tell a control plane
// that was rolled back to the first release, which signs no statements, from a node that pretends to be one.
import { mkdir, readFile, rm } from "node:fs/promises";
import { dirname, join } from "node:path";
import { writeAtomically } from "../../lib/files/files.ts";
import { configDirectory } from "../../lib/files/user-directories.ts";
import { isNodeId } from "../../lib/pki/identity.ts";
import { originOf } from "../../lib/pki/lineage.ts";
import { speakersIn } from "../../lib/rpc/statement.ts";
import type { ClusterInfo } from "../../proto/generated/index.ts";
import type { Context } from "./context-file.ts";

export const speakersPath = ({ credentials }: Context): string =>
  join(configDirectory(), "control-planes", `${originOf(credentials.caCertificate)}.nodes.json`);

/** The stored IDs or, until the cluster has been reached from this computer, those that came with the context. */
export async function knownSpeakers(context: Context): Promise<readonly string[]> {
  try {
    const { format, nodes } = JSON.parse(await readFile(speakersPath(context), "utf8"));
    if (format === 1 && nodes.every(isNodeId)) return nodes;
  } catch {
    // A file that is missing or damaged is written again at the next statement.
  }
  return context.controlPlane ?? [];
}

/** `info` must come from a node that has been proven to be in the control plane. */
export async function rememberSpeakers(context: Context, info: ClusterInfo): Promise<void> {
  const [known, nodes] = [await knownSpeakers(context), speakersIn(info.directory)];
  if (nodes.join() === known.join() || nodes.length === 0 || (known.length === 0 && !info.statement)) return;
  await mkdir(dirname(speakersPath(context)), { recursive: true, mode: 0o700 });
  await writeAtomically(speakersPath(context), `${JSON.stringify({ format: 1, nodes })}\n`);
}

export const forgetSpeakers = (context: Context): Promise<void> => rm(speakersPath(context), { force: true });
