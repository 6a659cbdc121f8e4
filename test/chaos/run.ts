import { setTimeout as sleep } from "node:timers/promises";
import { ManagementRpc } from "../../proto/generated/index.ts";
import { type RunningCluster, startCluster } from "../harness/cluster.ts";
import { Clients } from "./clients.ts";
import { FAULTS } from "./faults.ts";
import { violationsIn } from "./history.ts";
import { chooser } from "./random.ts";

const FAULTS_BETWEEN_RESTS = 8;
const RECOVERY_MS = 180_000;

export interface ChaosOptions {
  seed: number;
  faults: number;
  say(line: string): void;
}

/** Throws unless the cluster becomes healthy unaided, with etcd's voters exactly the holders of the role. */
async function comeToRest(cluster: RunningCluster): Promise<void> {
  await cluster.waitForHealth(RECOVERY_MS);
  const { nodes } = await cluster.client.unary(ManagementRpc.getNodes, { filter: '"consensus" in node.roles' });
  const { consensusMembers } = await cluster.client.unary(ManagementRpc.getClusterInfo, {});
  const members = consensusMembers.map(({ nodeId, learner }) => nodeId + (learner ? " (learner)" : "")).join();
  if (members !== nodes.map(({ id }) => id).join())
    throw new Error(`etcd's members are not the role's holders: ${members}`);
}

/** Strikes five sandbox nodes with seeded faults, one or two at a time, while clients write. */
export async function runChaos(owner: Parameters<typeof startCluster>[0], { seed, faults, say }: ChaosOptions) {
  const cluster = await startCluster(owner, { controlPlanes: 3, workers: 2 });
  const { local } = cluster;
  const choose = chooser(seed, "faults");
  const clients = new Clients(cluster, chooser(seed, "roles"));
  const rest = async () => {
    await clients.holdRoles(() => comeToRest(cluster));
    say("healthy");
  };
  try {
    for (let struck = 0, rested = 0; struck < faults; ) {
      const [first, second] = [0, 1].map(() => choose.among(Object.keys(FAULTS)));
      const together = choose.below(3) === 0 && !FAULTS[first].everywhere && !FAULTS[second].everywhere;
      const kinds = (together ? [first, second] : [first]).slice(0, faults - struck);
      const spared = cluster.nodes.map(({ name }) => name);
      const leader = await cluster.leader({ timeoutMs: 3000 }).catch(() => undefined);
      const heals = [];
      for (const kind of kinds) {
        const [atLeader, index] = [choose.below(2) === 0, choose.below(spared.length)];
        const [victim] = spared.splice(
          atLeader && spared.includes(leader?.name) ? spared.indexOf(leader.name) : index,
          1,
        );
        say(`${++struck}: ${kind}: ${victim}${victim === leader?.name ? ", the leader" : ""}`);
        heals.push(await FAULTS[kind].strike({ local, victim, choose }));
      }
      await sleep(Math.max(...kinds.map((kind) => FAULTS[kind].leastMs ?? 0)) + 500 + choose.below(5000));
      for (const heal of heals) await heal();
      await sleep(choose.below(3000));
      if (struck - rested < FAULTS_BETWEEN_RESTS && struck < faults) continue;
      await rest();
      rested = struck;
    }
  } finally {
    await clients.stop();
  }
  await clients.readAll();
  return { history: clients.history, violations: violationsIn(clients.history) };
}
