// Founds a Cairn cluster on the machines that local/ provides. enrolment.ts boots and admits each node.

import { join } from "node:path";
import { readIfPresent, writeAtomically } from "../../lib/files/files.ts";
import type { Init } from "../../lib/formats/protobuf.ts";
import { parseEndpoint } from "../../lib/network/endpoint.ts";
import type { LocalCluster, MachineOptions } from "../../local/cluster.ts";
import { SPARE_ADDRESSES } from "../../local/record/address-plan.ts";
import { type ClusterConfiguration, ManagementRpc } from "../../proto/generated/index.ts";
import type { Context } from "../contexts/context-file.ts";
import { saveContext } from "../contexts/contexts.ts";
import { ensureOwner, ownerPath } from "../contexts/owner.ts";
import { trustingOwnKey } from "../contexts/signing-key.ts";
import { hooksNamed } from "../extensions/extensions.ts";
import type { LocalFeature } from "../extensions/hooks.ts";
import { type Patience, waitForHealth } from "../output/waiting.ts";
import { claimCluster } from "../session/claim.ts";
import { invite } from "../session/registration.ts";
import { openSession, type Session } from "../session/session.ts";
import { admit, bootMachine, identify, type LocalNode, waitForRegistration } from "./enrolment.ts";

/** What a local cluster is asked to be. It also has true or false under the name of each plugin's `LocalFeature`. */
export interface Shape {
  readonly controlPlanes: number;
  readonly workers: number;
  /** The built-in plugins that its image lacks. */
  readonly leftOut?: readonly string[] | undefined;
}

export interface Founding extends Shape {
  readonly configuration?: Init<ClusterConfiguration> | undefined;
  readonly machine?: MachineOptions | undefined;
  /** Runs once all nodes are members. It returns the IDs of those whose roles it decided; the others get the usual. */
  readonly configure?: ((session: Session) => Promise<readonly string[]>) | undefined;
}

/** The roles of each machine, in order. The first machine founds the cluster. */
function plannedRoles({ controlPlanes, workers }: Shape, features: readonly LocalFeature[]): string[][] {
  const worker = features.flatMap(({ workerRoles }) => workerRoles);
  const controlPlane = [
    "consensus",
    ...features.flatMap((each) => each.controlPlaneRoles),
    ...(workers === 0 ? worker : []),
  ];
  return Array.from({ length: controlPlanes + workers }, (_, index) => (index < controlPlanes ? controlPlane : worker));
}

async function configurationFor({ driver }: LocalCluster, founding: Founding, features: readonly LocalFeature[]) {
  let { configuration } = founding;
  const wanted = features.filter(({ name }) => Reflect.get(founding, name));
  const cluster = { roles: plannedRoles(founding, wanted).flat(), spareAddresses: SPARE_ADDRESSES };
  const hooks = founding.configure ? [] : await hooksNamed("configureLocal", founding.leftOut);
  for (const hook of hooks) configuration = hook(configuration, cluster);
  if (driver !== "sandbox") return configuration;
  for (const feature of features) configuration = (await feature.configureSandbox?.(configuration)) ?? configuration;
  return configuration;
}

const shapePath = (cluster: LocalCluster): string => join(cluster.directory, "shape.json");

/** Returns undefined unless the founding of the cluster has finished. */
export async function readShape(cluster: LocalCluster): Promise<Shape | undefined> {
  const bytes = await readIfPresent(shapePath(cluster));
  const stored = bytes && JSON.parse(bytes.toString());
  return stored?.format === 1 ? stored : undefined;
}

/** Claims a local cluster through one of its machines, and saves a context with the cluster's name. */
export async function claimLocalCluster(cluster: LocalCluster, endpoint: string, patience: Patience): Promise<Context> {
  const owner = await ensureOwner(ownerPath(cluster.directory));
  const credentials = await claimCluster(parseEndpoint(endpoint), [owner], {}, patience);
  const endpoints = (await cluster.machines()).map((machine) => parseEndpoint(machine.endpoint));
  const context = { name: cluster.name, endpoints, credentials, localCluster: cluster.name };
  await saveContext(context);
  return context;
}

async function enrolOthers(cluster: LocalCluster, session: Session, founding: Founding, patience: Patience) {
  const count = founding.controlPlanes + founding.workers - 1;
  if (count === 0) return [];
  const { signal, onProgress } = patience;
  await waitForHealth(session.client, patience);
  const { register } = await invite(session.client, {}, { signal });
  onProgress?.(`Booting ${count} more ${count === 1 ? "machine" : "machines"}`);
  const booting = [];
  while (booting.length < count)
    booting.push(await bootMachine(cluster, { register }, { ...founding.machine, signal }));
  const nodes: LocalNode[] = [];
  for (const machine of booting) {
    const node = await identify(cluster, machine, patience);
    await waitForRegistration(session, node, patience);
    await admit(session, node, patience);
    onProgress?.(`Approved ${node.name} as ${node.nodeId}`);
    nodes.push(node);
  }
  return nodes;
}

/** Waits for health, apart from what only the operator can bring about. Resolves to those problems. */
export async function waitUntilUsable({ client }: Session, patience: Patience): Promise<string[]> {
  const features = await hooksNamed("local");
  return waitForHealth(client, patience, (problem) => features.some((feature) => feature.isExpected?.(problem)));
}

/** Takes a cluster without machines to a healthy one of the given shape. The caller closes the session's client. */
export async function foundCluster(
  cluster: LocalCluster,
  founding: Founding,
  patience: Patience & { timeoutMs: number },
): Promise<{ session: Session; nodes: LocalNode[] }> {
  const { signal, onProgress } = patience;
  const { controlPlanes, workers, leftOut } = founding;
  const features = await hooksNamed("local", leftOut);
  const wanted = features.filter(({ name }) => Reflect.get(founding, name));
  const configuration = await trustingOwnKey(await configurationFor(cluster, founding, features));
  const { keys, claimSecret } = await ensureOwner(ownerPath(cluster.directory));
  onProgress?.("Booting the first machine");
  const bootstrap = { ownerPublicKey: keys.publicKey, claimSecret, configuration };
  const booting = await bootMachine(cluster, { bootstrap }, { ...founding.machine, signal });
  const first = await identify(cluster, booting, patience);
  const session = openSession(await claimLocalCluster(cluster, first.endpoint, patience), patience.timeoutMs);
  try {
    onProgress?.(`Claimed the cluster, founded by ${first.name} as ${first.nodeId}`);
    const nodes = [first, ...(await enrolOthers(cluster, session, founding, patience))];
    await saveContext({ ...session.context, endpoints: nodes.map(({ endpoint }) => parseEndpoint(endpoint)) });
    const decided = (await founding.configure?.(session)) ?? [];
    for (const [index, names] of plannedRoles(founding, wanted).entries()) {
      const request = { id: nodes[index]?.nodeId, roles: Object.fromEntries(names.map((name) => [name, true])) };
      if (names.length > 0 && !decided.includes(request.id ?? ""))
        await session.client.unary(ManagementRpc.updateNodeRoles, request, { signal });
    }
    const choices = Object.fromEntries(features.map((each) => [each.name, wanted.includes(each)]));
    const shape = { format: 1, controlPlanes, workers, leftOut, ...choices };
    await writeAtomically(shapePath(cluster), `${JSON.stringify(shape)}\n`);
    await waitUntilUsable(session, patience);
    return { session, nodes };
  } catch (error) {
    session.client.close();
    throw error;
  }
}
