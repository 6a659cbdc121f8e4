import { isDeepStrictEqual } from "node:util";
import { until, Value } from "../../init/plugin.ts";
import type { KeyPair } from "../../lib/identity.ts";
import { ConsensusRole } from "../../proto/generated/index.ts";
import type { Consensus, ConsensusStatus, Member, Namespace, Store } from "./api.ts";
import { EtcdClient } from "./etcd-client.ts";
import { Members } from "./members.ts";
import { NamespacedStore, prefixOf } from "./store.ts";

const STATUS_DEADLINE_MS = 5000;
const STOPPED: ConsensusStatus = { state: "stopped", leading: false };

/** The Consensus service, and what only this plugin's own role hooks may do beyond it. */
export class Handle implements Consensus {
  readonly status = new Value(STOPPED, isDeepStrictEqual);
  readonly etcdMembers: Members;
  readonly nodeId: string;
  readonly #url: string;
  readonly #client: EtcdClient;
  readonly #role: () => ConsensusRole;
  #asked = 0;
  #answered = 0;

  constructor(node: { id: string; keys: KeyPair }, url: string, role: () => ConsensusRole) {
    this.nodeId = node.id;
    this.#url = url;
    this.#role = role;
    this.#client = new EtcdClient(url);
    this.etcdMembers = new Members(this.#client, () => {
      const { peerCertificate, caCertificate } = role();
      return { keys: node.keys, certificate: peerCertificate, caCertificate };
    });
  }

  async running(signal: AbortSignal): Promise<void> {
    await until(signal, this.status, ({ state }) => state === "running");
  }

  async refresh(): Promise<ConsensusStatus> {
    const question = ++this.#asked;
    const status = await this.#client.maintenance.status({ deadline: Date.now() + STATUS_DEADLINE_MS }).then(
      ({ header, leader, isLearner }): ConsensusStatus => ({
        state: isLearner ? "learning" : leader === "0" ? "leaderless" : "running",
        leading: leader === header.member_id,
      }),
      () => STOPPED,
    );
    if (question < this.#answered) return this.status.get();
    this.#answered = question;
    if (status === STOPPED) this.#client.disconnect();
    this.status.set(status);
    return status;
  }

  /** etcd has exited. */
  stopped(): void {
    this.#answered = ++this.#asked;
    this.#client.disconnect();
    this.status.set(STOPPED);
  }

  store(namespace: Namespace): Store {
    return new NamespacedStore(this.#client, namespace, this.status);
  }

  endpoint(namespace: Namespace): { url: string; prefix: string } {
    return { url: this.#url, prefix: prefixOf(namespace) };
  }

  members(): Promise<Member[]> {
    return this.etcdMembers.list();
  }

  reachable(nodeId: string): Promise<boolean> {
    return this.etcdMembers.reachable(nodeId);
  }

  async handOver(): Promise<boolean> {
    const moved = (await this.refresh()).leading && (await this.etcdMembers.moveLeader(this.nodeId));
    if (moved) await this.refresh();
    return moved;
  }

  roleData(): Uint8Array {
    return ConsensusRole.encode(this.#role());
  }
}
