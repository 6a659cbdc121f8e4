import { setTimeout as sleep } from "node:timers/promises";
import { Mutex } from "../../init/runtime/mutex.ts";
import type { Caller } from "../../lib/rpc/channel.ts";
import { Code, failedWith } from "../../lib/rpc/status.ts";
import { ManagementRpc, type Node } from "../../proto/generated/index.ts";
import type { RunningCluster } from "../harness/cluster.ts";
import { INITIAL, type Operation } from "./history.ts";
import type { Chooser } from "./random.ts";

/** Longer than most faults, so that calls are waiting in a frozen node when it wakes. */
const CALL = { timeoutMs: 30_000 };
export const CLIENT_PAUSE_MS = 200;
const ROLE_PAUSE_MS = 6000;
/** An apply fails if the configuration changes after it has read its plan, so the other writers leave it this long. */
const QUIET_MS = 2500;
const MAX_CALLS = 200_000;
const RULES = "kubernetes_config.node_labels_to_synchronize";

const withRule = (regexp: string) => ({ kubernetesConfig: { nodeLabelsToSynchronize: regexp ? [{ regexp }] : [] } });

/**
 * Writes and reads through every node, with no repeats, and records it all. Every label is on one node's record, so a
 * leader that wrote from a stale copy would undo other clients' writes.
 */
export class Clients {
  readonly history: Operation[] = [];
  readonly #roles = new Mutex();
  readonly #cluster: RunningCluster;
  readonly #running: Promise<void>[];
  #stopping = false;
  #serial = 0;
  #quietUntil = 0;

  constructor(cluster: RunningCluster, choose: Chooser, pauseMs = CLIENT_PAUSE_MS) {
    this.#cluster = cluster;
    this.#running = [
      this.#repeat(ROLE_PAUSE_MS, () => this.#roles.run(() => this.#changeRole(choose))),
      ...cluster.nodes.flatMap((node) => {
        const channel = cluster.channelTo(node);
        let { credentials } = cluster.context;
        const followRotations = async () => {
          if (credentials === cluster.context.credentials) return;
          ({ credentials } = cluster.context);
          channel.present(credentials);
        };
        return [
          this.#repeat(pauseMs, followRotations),
          this.#repeat(pauseMs, () => this.#label(channel, `via-${node.name}`)),
          this.#repeat(pauseMs, () => this.#readNodes(channel)),
          this.#repeat(3 * pauseMs, () => this.#configure(channel)),
        ];
      }),
    ];
  }

  /** No role is changed during `work`, so that the cluster can come to rest. */
  holdRoles(work: () => Promise<void>): Promise<void> {
    return this.#roles.run(work);
  }

  /** Records a write of the configuration that `write` makes in some other way. */
  configureBy(write: (value: string) => Promise<unknown>): Promise<void> {
    this.#quietUntil = performance.now() + QUIET_MS;
    const value = `rule-${++this.#serial}`;
    return this.#write({ register: "configuration", value }, () => write(value));
  }

  async stop(): Promise<void> {
    this.#stopping = true;
    await Promise.all(this.#running);
  }

  async readAll(): Promise<void> {
    await this.#readNodes(this.#cluster.client);
    await this.#readRule(this.#cluster.client);
  }

  async #repeat(pauseMs: number, step: () => Promise<unknown>): Promise<void> {
    for (let calls = 0; calls < MAX_CALLS && !this.#stopping; calls++) {
      await step().catch(() => {});
      await sleep(pauseMs);
    }
  }

  async #write(operation: Pick<Operation, "register" | "value" | "base">, call: () => Promise<unknown>): Promise<void> {
    const began = performance.now();
    const outcome = await call().then(
      () => "done" as const,
      (error) => (failedWith(error, Code.FAILED_PRECONDITION) ? undefined : ("unknown" as const)),
    );
    if (outcome) this.history.push({ ...operation, kind: "write", began, ended: performance.now(), outcome });
  }

  #sawAt(began: number, register: string, value: string): void {
    this.history.push({ register, value, kind: "read", began, ended: performance.now(), outcome: "done" });
  }

  #label(caller: Caller, key: string): Promise<void> {
    const value = String(++this.#serial);
    const request = { id: this.#cluster.nodes[0].nodeId, set: { [key]: value } };
    return this.#write({ register: key, value }, () => caller.unary(ManagementRpc.updateNodeLabels, request, CALL));
  }

  /** The first three nodes begin with the consensus role, so "" stands for whatever a node began with. */
  #roleValue(nodeId: string, held: boolean): string {
    return held === this.#cluster.nodes.findIndex((node) => node.nodeId === nodeId) < 3 ? INITIAL : "changed";
  }

  async #readNodes(caller: Caller): Promise<Node[]> {
    const began = performance.now();
    const { nodes } = await caller.unary(ManagementRpc.getNodes, {}, CALL);
    const { labels } = nodes.find(({ id }) => id === this.#cluster.nodes[0].nodeId);
    for (const { name } of this.#cluster.nodes) this.#sawAt(began, `via-${name}`, labels[`via-${name}`] ?? INITIAL);
    for (const { id, hostname, roles } of nodes)
      this.#sawAt(began, `role-${hostname}`, this.#roleValue(id, "consensus" in roles));
    return nodes;
  }

  async #readRule(caller: Caller): Promise<string> {
    const began = performance.now();
    const { configuration } = await caller.unary(ManagementRpc.getClusterInfo, {}, CALL);
    const rule = configuration.kubernetesConfig.nodeLabelsToSynchronize[0]?.regexp ?? INITIAL;
    this.#sawAt(began, "configuration", rule);
    return rule;
  }

  async #configure(caller: Caller): Promise<void> {
    const base = await this.#readRule(caller);
    if (performance.now() < this.#quietUntil) return;
    const value = `rule-${++this.#serial}`;
    const request = { baseConfig: withRule(base), newConfig: withRule(value), updateMask: { paths: [RULES] } };
    await this.#write({ register: "configuration", value, base }, () =>
      caller.unary(ManagementRpc.configureCluster, request, CALL),
    );
  }

  /** Keeps at least three members wanted. */
  async #changeRole(choose: Chooser): Promise<void> {
    const { client, nodes: all } = this.#cluster;
    const { nodeId: id, name } = choose.among(all);
    const holders = (await this.#readNodes(client)).filter(({ roles }) => "consensus" in roles);
    const consensus = !holders.some((holder) => holder.id === id);
    if (!consensus && holders.length <= 3) return;
    await this.#write({ register: `role-${name}`, value: this.#roleValue(id, consensus) }, () =>
      client.unary(ManagementRpc.updateNodeRoles, { id, roles: { consensus } }, CALL),
    );
  }
}
