import { mkdtemp, rm } from "node:fs/promises";
import { invite } from "../../cli/session/registration.ts";
import { ManagementRpc, NodeParameters } from "../../proto/generated/index.ts";
import type { RunningCluster } from "./cluster.ts";
import { bundleLikeInit, type Owner, startInFabric } from "./fabric-program.ts";

/** Sums over all of a swarm's nodes, since they began. */
export interface Tally {
  /** Those that a leader has answered. */
  heartbeats: number;
  /** What their watches have brought, and the records of other nodes among that. */
  events: number;
  foreignRecords: number;
  /** The nodes that have stored a label of their own. */
  labelled: number;
  /** The nodes that know no leader now. */
  leaderless: number;
}

/** Nodes without machines, which run on a sandbox cluster's network: see swarm-program.ts. */
export class Swarm {
  readonly ids: string[] = [];

  private constructor(
    private readonly cluster: RunningCluster,
    private readonly directory: string,
    readonly programs: Awaited<ReturnType<typeof startInFabric>>[],
  ) {}

  /** The nodes of one process wait for each other's turns, as real ones do not. A large swarm needs several. */
  static async start(owner: Owner, cluster: RunningCluster, processes = 1): Promise<Swarm> {
    // In memory, so that the nodes' own syncs do not slow etcd's.
    const directory = await mkdtemp("/dev/shm/cairn-swarm-");
    owner.teardown(() => rm(directory, { recursive: true, force: true, maxRetries: 5 }));
    const bundle = await bundleLikeInit("test/harness/swarm-program.ts");
    const programs = Array.from({ length: processes }, () => startInFabric(owner, cluster.local, bundle));
    return new Swarm(cluster, directory, await Promise.all(programs));
  }

  /**
   * Enrols and approves nodes until there are `size`, each with a watch and an answered heartbeat. Each process starts
   * `atOnce` of them together.
   */
  async growTo(size: number, atOnce = 4, ms = 60_000 + size * 200): Promise<void> {
    const { register } = await invite(this.cluster.client);
    const endpoints = [(await this.cluster.leader()).address];
    const parameters = NodeParameters.encode({ register: { ...register, endpoints } }).toString("base64");
    const more = size - this.ids.length;
    const adding = this.programs.map(({ ask }, index, { length }) =>
      ask("add", Math.floor((more + index) / length), this.directory, parameters, atOnce),
    );
    const growing = new AbortController();
    const late = setTimeout(() => growing.abort(new Error(`only ${this.ids.length} of ${size} nodes enrolled`)), ms);
    await Promise.race([Promise.all(adding), this.approveAll(growing.signal)]).finally(() => {
      clearTimeout(late);
      growing.abort();
    });
  }

  async powerOff(): Promise<void> {
    await Promise.all(this.programs.map(({ ask }) => ask("powerOff")));
  }

  /** Starts all nodes in the same moment from what they have stored, and resolves when each has joined. */
  async powerOn(): Promise<void> {
    await Promise.all(this.programs.map(({ ask }) => ask("powerOn")));
  }

  async tally(): Promise<Tally> {
    const parts: Tally[] = await Promise.all(this.programs.map(({ ask }) => ask("tally")));
    const sum = (key: keyof Tally) => parts.reduce((total, part) => total + part[key], 0);
    const keys = ["heartbeats", "events", "foreignRecords", "labelled", "leaderless"] as const;
    return Object.fromEntries(keys.map((key) => [key, sum(key)])) as Record<keyof Tally, number>;
  }

  private async approveAll(signal: AbortSignal): Promise<never> {
    const { client } = this.cluster;
    const waiting = client.stream(ManagementRpc.watchNodes, { filter: "node.state == NODE_STATE_NEW" }, { signal });
    const known = new Set(this.ids);
    for await (const { nodes } of waiting) {
      const fresh = nodes.map(({ id }) => id).filter((id) => !known.has(id));
      for (const id of fresh) known.add(id);
      this.ids.push(...fresh);
      await Promise.all(fresh.map((id) => client.unary(ManagementRpc.approveNode, { id })));
    }
    throw new Error("the watch of new nodes has ended");
  }
}
