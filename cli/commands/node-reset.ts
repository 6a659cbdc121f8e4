import type { Endpoint } from "../../lib/endpoint.ts";
import { messageOf } from "../../lib/errors.ts";
import { Code, failedWith } from "../../lib/rpc/status.ts";
import { ManagementRpc, type Node, NodeServiceRpc, NodeState } from "../../proto/generated/index.ts";
import { dialNode, reachNode, type Target } from "../node-access.ts";
import { nameOf, nodeWithId, unsettledRole, waitForNode } from "../nodes.ts";
import { invite } from "../registration.ts";
import type { Session } from "../session.ts";
import { confirm, progress } from "../terminal.ts";
import { LOOK_MS, NotYet, type Patience, waitUntil } from "../waiting.ts";

interface ResetFlags {
  endpoint?: Endpoint;
  wait: number;
  yes?: boolean;
}

async function checkReachable(target: Target): Promise<void> {
  const call = { timeoutMs: Math.min(target.timeoutMs, LOOK_MS) };
  await target.caller.unary(NodeServiceRpc.getStatus, { nodeId: target.id }, call).catch((error) => {
    throw new Error(`${nameOf(target)} cannot be reached, so nothing was changed: ${messageOf(error)}
Give its address with --endpoint. If it is gone for good, use "node decommission" and "node delete".`);
  });
}

async function windDownRoles({ client }: Session, node: Node, patience: Patience): Promise<void> {
  const names = Object.keys(node.roles);
  if (names.length > 0) {
    const roles = Object.fromEntries(names.map((name) => [name, false]));
    await client.unary(ManagementRpc.updateNodeRoles, { id: node.id, roles });
    progress(`Winding down ${names.join(", ")}`);
  }
  await waitForNode(client, node, patience, (now) =>
    Object.keys(now.retiringRoles)
      .map((name) => unsettledRole(now, name))
      .find(Boolean),
  );
}

/** The node may still be stopping what the cluster has already written off. */
async function wipe({ client }: Session, target: Target, force: boolean, patience: Patience): Promise<void> {
  const request = { nodeId: target.id, parameters: { register: (await invite(client)).register }, force };
  await waitUntil(`${target.hostname} to stop its roles`, patience, () =>
    target.caller.unary(NodeServiceRpc.reset, request, { timeoutMs: target.timeoutMs }).catch((error) => {
      throw failedWith(error, Code.FAILED_PRECONDITION) ? new NotYet(error.message) : new Error(messageOf(error));
    }),
  );
}

export async function reset(session: Session, name: string, { endpoint, wait, yes }: ResetFlags): Promise<void> {
  const { client, context, timeoutMs } = session;
  const target = endpoint ? await dialNode(endpoint, name, context, timeoutMs) : await reachNode(session, name);
  const { id } = target;
  const record = await nodeWithId(client, id);
  await checkReachable(target);
  await confirm(`Reset ${nameOf(target)}? It loses its roles, its keys and all its data.`, yes);
  const patience = { ms: wait, onProgress: progress };
  if (record) await windDownRoles(session, record, patience);
  // A node that the cluster has disowned never hears that its roles are gone.
  const disowned = record?.state === NodeState.NODE_STATE_DECOMMISSIONED;
  await wipe(session, target, disowned || !record, patience);
  if (record) {
    progress(`${nameOf(target)} is being wiped; removing its record`);
    if (record.state !== NodeState.NODE_STATE_NEW) await client.unary(ManagementRpc.decommissionNode, { id });
    await client.unary(ManagementRpc.deleteNode, { id });
  } else progress("The cluster has no record by this ID. Decommission and delete any older one of this machine.");
  console.log(`${nameOf(target)} is reset. It will register under a new ID, for "cairnctl node approve".`);
}
