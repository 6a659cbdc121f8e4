// The workers as the leader knows them: which there are, what they report of their pools, and how to call one.
import { type LeaderContext, Notifier } from "cairn-os/plugin";
import { calling, channelTo, type Peer, PrivilegedNode } from "cairn-os/plugin/control-plane";
import {
  Health,
  type Node,
  NodeState,
  NodeVolumesRpc,
  type PoolReport,
  type VolumeCopy,
  type VolumePool,
} from "cairn-os/plugin/messages";
import { type Channel, Code, RpcError } from "cairn-os/plugin/rpc";
import { WORKER_ROLE } from "../../kubernetes-names/api.ts";

const LIST_MS = 20_000;

export const hasWorkerRole = (node: Node | undefined): node is Node => !!node && Object.hasOwn(node.roles, WORKER_ROLE);
export const isMember = (node: Node | undefined): node is Node => node?.state === NodeState.NODE_STATE_UP;
export const isSilent = (node: Node): boolean => node.health === Health.HEARTBEAT_TIMEOUT;

/** Whether new volumes may be put on it. */
export const takesVolumes = (node: Node | undefined): node is Node => hasWorkerRole(node) && !isSilent(node);

export class Workers {
  /** Notified when a report comes. */
  readonly reported = new Notifier();
  readonly #context: LeaderContext<unknown>;
  readonly #reports = new Map<string, PoolReport>();

  constructor(context: LeaderContext<unknown>) {
    this.#context = context;
  }

  all(): Node[] {
    return this.#context.nodes().filter(hasWorkerRole);
  }

  /** Any node of the cluster, whether or not it is a worker. */
  find(nodeId: string): Node | undefined {
    return this.#context.node(nodeId);
  }

  nameOf(nodeId: string): string {
    return this.find(nodeId)?.hostname || nodeId;
  }

  setReport(nodeId: string, report: PoolReport): void {
    for (const pool of report.pools) pool.nodeId = nodeId;
    this.#reports.set(nodeId, report);
    this.reported.notify();
  }

  /** Undefined until the node has reported in this term. */
  reportOf(nodeId: string): PoolReport | undefined {
    return this.#reports.get(nodeId);
  }

  pools(nodes = this.all()): VolumePool[] {
    return nodes.flatMap(({ id }) => this.#reports.get(id)?.pools ?? []);
  }

  peerOf(nodeId: string): Peer {
    const node = this.find(nodeId);
    if (!hasWorkerRole(node)) throw new RpcError(Code.FAILED_PRECONDITION, `${this.nameOf(nodeId)} is not a worker`);
    if (isSilent(node)) throw new RpcError(Code.UNAVAILABLE, `${this.nameOf(nodeId)} is down`);
    return { id: nodeId, address: node.status?.externalAddress };
  }

  /** Calls a worker, if this node still leads. */
  async call<T>(nodeId: string, work: (channel: Channel) => Promise<T>): Promise<T> {
    await this.#context.fence();
    return calling(this.#context.use(PrivilegedNode), this.peerOf(nodeId), work);
  }

  /** The copies on a worker: all, or the one with an ID. */
  async copiesOn(signal: AbortSignal, nodeId: string, only = ""): Promise<VolumeCopy[]> {
    const options = { signal, timeoutMs: LIST_MS };
    return (await this.call(nodeId, (to) => to.unary(NodeVolumesRpc.listCopies, { only }, options))).copies;
  }

  async *stream<T>(nodeId: string, open: (channel: Channel) => AsyncIterable<T>): AsyncGenerator<T> {
    await this.#context.fence();
    const channel = channelTo(this.#context.use(PrivilegedNode), this.peerOf(nodeId));
    try {
      yield* open(channel);
    } finally {
      channel.close();
    }
  }
}
