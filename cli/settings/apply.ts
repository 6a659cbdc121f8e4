// Plans and applies a cluster file, for apply, diff and "local up".

import { formatLimit } from "../../lib/files/user-file.ts";
import { MAX_REQUEST_BYTES } from "../../lib/rpc/method.ts";
import { type ApplyClusterResponse, type ClusterChange, SettingsRpc } from "../../proto/generated/index.ts";
import { confirm, explainingInterrupt, progress } from "../output/terminal.ts";
import type { Session } from "../session/session.ts";
import { changesText, showWarnings } from "./changes.ts";
import { type ParsedFile, readClusterFile } from "./cluster-file.ts";
import { requireDeclarations } from "./declarations.ts";
import { prepareClusterFile } from "./preparation.ts";
import { followingTrial } from "./trials.ts";

/** Leaves room for the request's other fields. */
const MAX_DOCUMENT_BYTES = MAX_REQUEST_BYTES - 1024;

const INTERRUPTED = "The cluster has taken all of the file or none of it. Run the same command again to be sure.";

export interface PlannedApply {
  readonly changes: readonly ClusterChange[];
  /** The IDs of the nodes whose roles the file decides. */
  readonly nodesWithRoleRules: readonly string[];
  /** Asks first if a role is taken away. Throws if the cluster has changed since the plan was made. */
  carryOut(yes: boolean | undefined): Promise<void>;
}

async function confirmRoles(changes: readonly ClusterChange[], yes: boolean | undefined): Promise<void> {
  const losing = changes.filter(({ rolesTaken }) => rolesTaken.length > 0);
  if (losing.length === 0) return;
  if (!yes) progress(changesText(changes));
  const named = losing.slice(0, 5).map(({ hostname, rolesTaken }) => `${rolesTaken.join(" and ")} from ${hostname}`);
  const more = losing.length > named.length ? `, and roles from ${losing.length - named.length} more nodes` : "";
  await confirm(`Take ${named.join(", ")}${more}?`, yes);
}

/** Has the leader check the whole file. Throws its faults, each with its line. */
export async function planApply(session: Session, parsed: ParsedFile): Promise<PlannedApply> {
  const { client } = session;
  const root = await requireDeclarations(client, "cluster files");
  const file = await readClusterFile(parsed, root);
  const document = JSON.stringify(file.document);
  if (Buffer.byteLength(document) > MAX_DOCUMENT_BYTES) {
    const cause = `with what it refers to, it is over the limit of ${formatLimit(MAX_REQUEST_BYTES)}`;
    throw file.errorFor([{ path: "", cause }]);
  }
  const send = async (request: { dryRun: true } | { planId: string }): Promise<ApplyClusterResponse> => {
    const response = await client.unary(SettingsRpc.applyCluster, { document, ...request });
    if (response.faults.length > 0) throw file.errorFor(response.faults);
    return response;
  };
  const { changes, warnings, nodesWithRoleRules, planId } = await send({ dryRun: true });
  showWarnings(warnings);
  return {
    changes,
    nodesWithRoleRules,
    async carryOut(yes) {
      await confirmRoles(changes, yes);
      await prepareClusterFile(session, file.document);
      const paths = changes.flatMap(({ path }) => /^settings\.(.+)/.exec(path)?.[1] ?? []);
      const change = () => explainingInterrupt(INTERRUPTED, () => send({ planId }));
      const { unfinished } = await followingTrial(session, root, paths, change);
      if (unfinished.length === 0) return;
      const next = 'The rest is applied. The cluster keeps trying, and "cairnctl cluster health" shows what is left.';
      throw new Error([...unfinished.slice(0, 20), next].join("\n"));
    },
  };
}
