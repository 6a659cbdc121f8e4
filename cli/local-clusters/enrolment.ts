// Turning a local cluster's machines into Cairn nodes, through the same API as for any other machine.

import type { Init } from "../../lib/formats/protobuf.ts";
import { parseEndpoint } from "../../lib/network/endpoint.ts";
import { renderParameters } from "../../lib/parameters/parse.ts";
import { isInMaintenance } from "../../lib/pki/pairing.ts";
import { peekCertificates } from "../../lib/rpc/first-contact.ts";
import type { LocalCluster, Machine, MachineOptions } from "../../local/cluster.ts";
import { InstallParameters, ManagementRpc, NodeParameters, NodeServiceRpc } from "../../proto/generated/index.ts";
import { LOOK_MS, NotYet, type Patience, waitUntil } from "../output/waiting.ts";
import { dialNode, presentedId } from "../session/node-access.ts";
import { nodeWithId, unreadiness, waitForNode } from "../session/nodes.ts";
import type { Session } from "../session/session.ts";

/** The first of a local machine's disks. */
export const OWN_DISK = 'disk.serial == "boot"';

/** A machine whose node is known. */
export type LocalNode = Machine & { nodeId: string; hostname: string };

/** Powers a new machine on. Unless its parameters say otherwise, it is named like the machine and asks no time server. */
export async function bootMachine(
  cluster: LocalCluster,
  wished: Init<NodeParameters>,
  options: MachineOptions = {},
): Promise<Machine & { hostname: string }> {
  const machine = await cluster.addMachine({ ...options, start: false });
  const parameters = NodeParameters.create(wished);
  parameters.hostname ||= machine.name;
  parameters.time ??= { servers: [] };
  if (options.medium) parameters.install ??= InstallParameters.create({ disk: OWN_DISK });
  try {
    await cluster.setParameters(machine.name, renderParameters(parameters), options.parametersSource);
    await cluster.start(machine.name);
  } catch (error) {
    await cluster.removeMachine(machine.name);
    throw error;
  }
  return { ...(await cluster.machine(machine.name)), hostname: parameters.hostname };
}

/**
 * Waits for a machine's API, and records which node it is. The ID is trusted, because the forwarded port leads only to
 * that machine.
 */
export async function identify(
  cluster: LocalCluster,
  machine: Machine & { hostname: string },
  patience: Patience,
): Promise<LocalNode> {
  const nodeId = await waitUntil(`${machine.name} to boot`, patience, async ({ timeoutMs }) => {
    const presented = await peekCertificates(parseEndpoint(machine.endpoint), timeoutMs).catch(() => undefined);
    // A machine passes through maintenance mode if it installs itself, or finds its parameters late.
    if (presented && !isInMaintenance(presented.leaf)) return presentedId(presented);
    if ((await cluster.machine(machine.name)).power === "off") throw new Error(`${machine.name} has lost power.`);
    throw new NotYet(`"cairnctl local console ${machine.name}" shows how far it is`);
  });
  await cluster.recordNode(machine.name, { nodeId, hostname: machine.hostname });
  return { ...machine, nodeId };
}

async function problemsOf({ context }: Session, { endpoint, nodeId }: LocalNode): Promise<string> {
  const { caller } = await dialNode(parseEndpoint(endpoint), nodeId, context, LOOK_MS);
  const status = caller.unary(NodeServiceRpc.getStatus, {}, { timeoutMs: LOOK_MS });
  return (await status.finally(() => caller.close())).problems.join("; ");
}

export function waitForRegistration(session: Session, node: LocalNode, patience: Patience): Promise<void> {
  return waitUntil(`${node.name} to register`, patience, async (call) => {
    if (await nodeWithId(session.client, node.nodeId, call)) return;
    const problems = await problemsOf(session, node).catch(() => "");
    throw new NotYet(problems || `"cairnctl local console ${node.name}" shows how far it is`);
  });
}

/** Approves a registered node, and waits until it is a healthy member. */
export async function admit(
  { client }: Session,
  { nodeId: id, hostname }: LocalNode,
  patience: Patience,
): Promise<void> {
  await client.unary(ManagementRpc.approveNode, { id }, { signal: patience.signal });
  await waitForNode(client, { id, hostname }, patience, unreadiness);
}
