// Running Cairn clusters for tests, brought up by the same code as `cairnctl local up`.
import type { Context } from "../../cli/contexts/context-file.ts";
import { selectContext } from "../../cli/contexts/contexts.ts";
import {
  admit,
  bootMachine,
  identify,
  type LocalNode,
  waitForRegistration,
} from "../../cli/local-clusters/enrolment.ts";
import { type Founding, foundCluster } from "../../cli/local-clusters/founding.ts";
import { waitForHealth } from "../../cli/output/waiting.ts";
import { nodeWithId, unsettledRole, waitForNode } from "../../cli/session/nodes.ts";
import { invite } from "../../cli/session/registration.ts";
import type { Session } from "../../cli/session/session.ts";
import type { Init } from "../../lib/formats/protobuf.ts";
import { parseEndpoint } from "../../lib/network/endpoint.ts";
import type { Credentials } from "../../lib/pki/certificates.ts";
import { type CallOptions, Channel } from "../../lib/rpc/channel.ts";
import type { ClusterClient } from "../../lib/rpc/cluster-client.ts";
import { messageOf } from "../../lib/text/errors.ts";
import type { LocalCluster, MachineOptions } from "../../local/cluster.ts";
import { ManagementRpc, type Node, type NodeParameters } from "../../proto/generated/index.ts";
import { cairnctl, type Outcome, outputOf } from "./cairnctl.ts";
import { consoleTails, type Owner, PATIENCE_MS, type TestClusterOptions, testCluster } from "./machines.ts";

export { cairnctl, type LocalNode, outputOf };

async function showingConsoles<T>(local: LocalCluster, work: Promise<T>): Promise<T> {
  try {
    return await work;
  } catch (error) {
    throw new Error(messageOf(error) + (await consoleTails(local)), { cause: error });
  }
}

export interface AddOptions {
  /** Laid over parameters that register with this cluster. */
  parameters?: Init<NodeParameters>;
  machine?: MachineOptions;
  /** How far to take the node: its API answers, it is NEW, or (the default) it is UP and healthy. */
  until?: "booted" | "registered" | "up";
}

export class RunningCluster {
  /** An admin's client over all the machines. It follows the leader, and repeats a call that meets UNAVAILABLE. */
  readonly client: ClusterClient;
  readonly #session: Session;
  readonly #channels: Channel[] = [];

  constructor(
    /** The machines: kill, start, pause, isolate, consoles. */
    readonly local: LocalCluster,
    /** In order of creation: m1, m2 and so on, which are also their hostnames. */
    readonly nodes: LocalNode[],
    session: Session,
  ) {
    this.#session = session;
    this.client = session.client;
  }

  /** Its credentials change when the client has followed a rotation. */
  get context(): Context {
    return this.#session.context;
  }

  get #patience() {
    return { ms: PATIENCE_MS[this.local.driver] };
  }

  /** Runs the built CLI against this cluster. */
  cairnctl(...args: string[]): Promise<Outcome> {
    return cairnctl("--context", this.context.name, ...args);
  }

  /** The parsed `-o json` of a command that must succeed. */
  async json(...args: string[]) {
    return JSON.parse(await outputOf(this.cairnctl(...args, "-o", "json")));
  }

  /** A connection to one node alone, which repeats nothing. It is closed with the cluster. */
  channelTo(node: { endpoint: string }, credentials: Credentials = this.context.credentials): Channel {
    this.#channels.push(new Channel(parseEndpoint(node.endpoint), credentials));
    return this.#channels.at(-1);
  }

  /** The cluster's record of a node, if it has one. */
  record(node: LocalNode): Promise<Node | undefined> {
    return nodeWithId(this.client, node.nodeId);
  }

  async leader(call?: CallOptions): Promise<LocalNode> {
    const { leaderId } = await this.client.unary(ManagementRpc.getClusterInfo, {}, call);
    return this.nodes.find(({ nodeId }) => nodeId === leaderId);
  }

  /** Boots one more node, without roles. */
  async addNode({ parameters, machine, until = "up" }: AddOptions = {}): Promise<LocalNode> {
    const mode = parameters?.bootstrap
      ? {}
      : { register: parameters?.register ?? (await invite(this.client)).register };
    const booting = await bootMachine(this.local, { ...parameters, ...mode }, machine);
    const node = await showingConsoles(this.local, identify(this.local, booting, this.#patience));
    this.nodes.push(node);
    if (until !== "booted") await showingConsoles(this.local, waitForRegistration(this.#session, node, this.#patience));
    if (until === "up") await showingConsoles(this.local, admit(this.#session, node, this.#patience));
    return node;
  }

  /** Gives (true) and takes (false) roles, and waits until that is carried out. */
  async setRoles({ nodeId: id, hostname }: LocalNode, roles: Record<string, boolean>): Promise<Node> {
    await this.client.unary(ManagementRpc.updateNodeRoles, { id, roles });
    const missing = (node: Node) =>
      Object.keys(roles)
        .map((role) => unsettledRole(node, role))
        .find(Boolean);
    return showingConsoles(this.local, waitForNode(this.client, { id, hostname }, this.#patience, missing));
  }

  /** A node that has just died still counts as healthy until its heartbeat is missed. */
  waitForHealth(ms = this.#patience.ms): Promise<void> {
    return showingConsoles(this.local, waitForHealth(this.client, { ms }));
  }

  close(): void {
    for (const caller of [this.client, ...this.#channels]) caller.close();
  }
}

/** A healthy, offline cluster, by default one sandbox. Its context is selected. It is taken down when `t` ends. */
export async function startCluster(
  t: Owner,
  options: TestClusterOptions & Partial<Founding> = {},
): Promise<RunningCluster> {
  const local = await testCluster(t, options);
  const founding = { controlPlanes: 1, workers: 0, kubernetes: false, ...options };
  const patience = { ms: PATIENCE_MS[local.driver], timeoutMs: 60_000 };
  const { session, nodes } = await showingConsoles(local, foundCluster(local, founding, patience));
  const cluster = new RunningCluster(local, nodes, session);
  t.teardown(async () => cluster.close());
  await selectContext(local.name);
  return cluster;
}
