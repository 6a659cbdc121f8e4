import { Agent, get } from "node:https";
import { type Credentials, privateKeyPem, toPem } from "cairn-os/plugin/pki";
import type { IMember } from "etcd3/lib/rpc.js";
import type { Member } from "../api.ts";
import { peerUrl } from "../member-configuration.ts";
import type { EtcdClient } from "./etcd-client.ts";

const PROBE_DEADLINE_MS = 4000;
/** An idle connection is kept long enough for a dashboard's next poll, but seldom outlives its peer's address. */
const PROBE_IDLE_MS = 3000;

/** A member that has not started has no name yet, and is known by its peer URL. */
export function memberOf({
  ID,
  name,
  peerURLs,
  isLearner,
}: Pick<IMember, "ID" | "name" | "peerURLs" | "isLearner">): Member {
  const nodeId = name || (/^https:\/\/(cairn-[0-9a-f]{32}):/.exec(peerURLs[0] ?? "")?.[1] ?? "");
  return { id: BigInt(ID).toString(16), nodeId, learner: isLearner };
}

const decimal = ({ id }: Member): string => BigInt(`0x${id}`).toString();

/** etcd's list of members, and the single steps that change it. */
export class Members {
  readonly #client: EtcdClient;
  readonly #credentials: () => Credentials;
  readonly #probes = new Agent({ keepAlive: true, timeout: PROBE_IDLE_MS });

  constructor(client: EtcdClient, peerCredentials: () => Credentials) {
    this.#client = client;
    this.#credentials = peerCredentials;
  }

  async list(): Promise<Member[]> {
    const { members } = await this.#client.cluster.memberList({ linearizable: true });
    return members.map(memberOf).sort((a, b) => a.nodeId.localeCompare(b.nodeId));
  }

  async addLearner(nodeId: string): Promise<void> {
    await this.#client.cluster.memberAdd({ peerURLs: [peerUrl(nodeId)], isLearner: true });
  }

  async promote(member: Member): Promise<void> {
    await this.#client.cluster.memberPromote({ ID: decimal(member) });
  }

  async remove(member: Member): Promise<void> {
    await this.#client.cluster.memberRemove({ ID: decimal(member) });
  }

  /** Hands etcd's leadership to whichever other voter answers first. Only etcd's leader can do this. */
  async moveLeader(self: string): Promise<boolean> {
    const others = (await this.list()).filter(({ nodeId, learner }) => nodeId !== self && !learner);
    const answering = async (member: Member): Promise<Member> =>
      (await this.reachable(member.nodeId)) ? member : Promise.reject();
    const successor = await Promise.any(others.map(answering)).catch(() => undefined);
    if (successor) await this.#client.maintenance.moveLeader({ targetID: decimal(successor) });
    return successor !== undefined;
  }

  /** Whether a member's etcd is running, be it a learner or cut off from the others. */
  async answers(nodeId: string): Promise<boolean> {
    return (await this.#probe(nodeId, "/version", AbortSignal.timeout(PROBE_DEADLINE_MS))) === 200;
  }

  /** Whether a voter answers, and is in the quorum: etcd makes a linearizable read before it answers at this path. */
  async reachable(nodeId: string): Promise<boolean> {
    const signal = AbortSignal.timeout(PROBE_DEADLINE_MS);
    const ask = (): Promise<number | undefined> => this.#probe(nodeId, "/downgrade/enabled", signal);
    const status = await ask();
    // A change of leader fails the reads that are under way.
    return (status === 500 ? await ask() : status) === 200;
  }

  /** The status of the answer on the peer port, if there is one. */
  #probe(nodeId: string, path: string, signal: AbortSignal): Promise<number | undefined> {
    const { keys, certificate, caCertificate, otherCas = [] } = this.#credentials();
    const tls = { key: privateKeyPem(keys), cert: toPem(certificate), ca: [caCertificate, ...otherCas].map(toPem) };
    return new Promise((resolve) => {
      const request = get(peerUrl(nodeId) + path, { ...tls, agent: this.#probes, signal }, (response) => {
        resolve(response.statusCode);
        response.on("error", () => {}).resume();
      });
      // A kept connection may be to an etcd that has restarted since.
      request.on("error", () =>
        resolve(request.reusedSocket && !signal.aborted ? this.#probe(nodeId, path, signal) : undefined),
      );
    });
  }
}
