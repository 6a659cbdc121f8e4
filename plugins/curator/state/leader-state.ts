import { isDeepStrictEqual } from "node:util";
import { Value } from "cairn-os/plugin";
import { decodeStored } from "cairn-os/plugin/files";
import {
  AccessList,
  type ClusterConfiguration,
  ClusterRecord,
  type Directory,
  Event,
  type Node,
  NodeRecord,
} from "cairn-os/plugin/messages";
import { type Authority, keyPairFromSeed } from "cairn-os/plugin/pki";
import { fromMillis } from "cairn-os/plugin/rpc";
import { publicConfigurationOf, secretConfigurationOf } from "cairn-os/plugin/settings";
import { excerpt } from "cairn-os/plugin/text";
import type { Entry, Operation, Outcome } from "../../consensus/api.ts";
import type { Author, Change, ClusterState, StoredNodeRecord } from "../api.ts";
import { FairQueue } from "./fair-queue.ts";
import type { Fence } from "./fence.ts";
import { NodeListeners } from "./node-listeners.ts";
import { arrivalSpreadMs, decodeCluster, decodeRecord, directoryOf, inControlPlane, KEYS } from "./records.ts";
import { ReportedEvents } from "./reported-events.ts";

export const MAX_EVENTS = 1000;
const MAX_EVENT_DETAIL = 1000;

const eventKey = (sequence: number): string => KEYS.events + String(sequence).padStart(16, "0");
const requestKey = ({ actor, requestId }: Author): string => `${requestId} ${actor}`;

const authorityOf = ({ caKey, caCertificate }: ClusterRecord): Authority => ({
  keys: keyPairFromSeed(caKey),
  certificate: caCertificate,
});

export class LeaderState implements ClusterState {
  readonly configuration: Value<ClusterConfiguration>;
  readonly secretConfiguration: Value<ClusterConfiguration>;
  readonly directory: Value<Directory>;
  readonly access: Value<AccessList>;
  readonly records = new Map<string, StoredNodeRecord>();
  readonly feed = new NodeListeners();
  readonly #fence: Fence;
  readonly #writing = new FairQueue();
  readonly #events: Event[] = [];
  readonly #reported: ReportedEvents;
  readonly #applied = new Set<string>();
  #cluster: ClusterRecord;
  #authority: Authority;
  #nextEvent = 0;

  /** Undefined if etcd holds no cluster. */
  static async load(fence: Fence): Promise<LeaderState | undefined> {
    const lists = [KEYS.cluster, KEYS.nodes, KEYS.events, KEYS.reportedEvents].map((list) => ({ list }));
    const { entries } = await fence.transact(lists);
    const cluster = entries.find(({ key }) => key === KEYS.cluster);
    if (!cluster && entries.length > 0) throw new Error("etcd has records of nodes, but has lost that of the cluster");
    return cluster && new LeaderState(fence, decodeCluster(cluster.value), entries);
  }

  private constructor(fence: Fence, cluster: ClusterRecord, entries: readonly Entry[]) {
    this.#fence = fence;
    this.#cluster = cluster;
    for (const { key, value } of entries) {
      if (key.startsWith(KEYS.nodes)) this.records.set(key.slice(KEYS.nodes.length), decodeRecord(key, value));
      if (!key.startsWith(KEYS.events)) continue;
      this.#nextEvent = Number(key.slice(KEYS.events.length));
      this.#remember(decodeStored(Event, key, value));
    }
    this.#reported = new ReportedEvents(entries);
    this.#authority = authorityOf(cluster);
    this.secretConfiguration = new Value(secretConfigurationOf(cluster), isDeepStrictEqual);
    this.configuration = new Value(publicConfigurationOf(cluster), isDeepStrictEqual);
    this.access = new Value(cluster.access ?? AccessList.create(), (a, b) => a.revision === b.revision);
    this.directory = new Value(directoryOf(this.records, cluster), isDeepStrictEqual);
  }

  get cluster(): ClusterRecord {
    return this.#cluster;
  }

  get authority(): Authority {
    return this.#authority;
  }

  events(): Event[] {
    return this.#reported.mergedWith(this.#events);
  }

  addReportedEvent(event: Event): Promise<void> {
    return this.#writing.run(event.nodeId, () => this.#reported.put(event, (writes) => this.#fence.transact(writes)));
  }

  node(id: string): Node | undefined {
    const record = this.records.get(id);
    return record?.deleted ? undefined : record?.node;
  }

  confirm(): Promise<void> {
    return this.#fence.confirm();
  }

  transact(operations: readonly Operation[]): Promise<Outcome> {
    return this.#fence.transact(operations);
  }

  async change(author: Author, decide: () => Promise<Change | undefined> | Change | undefined): Promise<void> {
    const wrote = await this.#writing.run(author.actor, async () => {
      const change = author.requestId && this.#applied.has(requestKey(author)) ? undefined : await decide();
      if (change) await this.#commit(author, change);
      return change !== undefined;
    });
    if (!wrote) await this.confirm();
  }

  async #commit(author: Author, { node, deleteNode, cluster, also = [], event: happened }: Change): Promise<void> {
    const detail = excerpt(happened?.detail ?? "", MAX_EVENT_DETAIL);
    const event = happened && Event.create({ ...happened, ...author, detail, time: fromMillis(Date.now()) });
    const writes: (Operation | false | undefined)[] = [
      node && { put: KEYS.nodes + node.node.id, value: NodeRecord.encode(node) },
      deleteNode !== undefined && { remove: KEYS.nodes + deleteNode },
      cluster && { put: KEYS.cluster, value: ClusterRecord.encode(cluster) },
      event && { put: eventKey(this.#nextEvent), value: Event.encode(event) },
      event && this.#nextEvent >= MAX_EVENTS && { remove: eventKey(this.#nextEvent - MAX_EVENTS) },
    ];
    await this.#fence.transact([...writes.filter((write) => !!write), ...also]);

    if (event) this.#remember(event);
    if (cluster) {
      this.#cluster = cluster;
      this.#authority = authorityOf(cluster);
      this.directory.set(directoryOf(this.records, cluster));
      if (cluster.access) this.access.set(cluster.access);
      this.secretConfiguration.set(secretConfigurationOf(cluster));
      this.configuration.set(publicConfigurationOf(cluster));
    }
    if (node) this.#replace(node.node.id, decodeRecord(KEYS.nodes + node.node.id, NodeRecord.encode(node)));
    if (deleteNode !== undefined) this.#replace(deleteNode, undefined);
  }

  #replace(id: string, record: StoredNodeRecord | undefined): void {
    const listed = [this.records.get(id), record].some((each) => each && inControlPlane(each.node));
    if (record) this.records.set(id, record);
    else this.records.delete(id);
    const resized = arrivalSpreadMs(this.records.size) !== this.directory.get().arrivalSpreadMs;
    if (listed || resized) this.directory.set(directoryOf(this.records, this.#cluster));
    this.feed.touch(id);
  }

  #remember(event: Event): void {
    this.#nextEvent++;
    this.#applied.add(requestKey(event));
    if (this.#events.push(event) > MAX_EVENTS) this.#applied.delete(requestKey(this.#events.shift() ?? event));
  }
}
