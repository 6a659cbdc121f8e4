import { type ControlPlaneHost, type LocalNode, type Scope, until, withDeadline } from "../../init/plugin.ts";
import type { Consensus } from "../consensus/api.ts";
import type { Curator } from "./api.ts";
import { openCluster } from "./bootstrap.ts";
import { Election } from "./election.ts";
import { EnrolmentRpc, enrolmentHandlers } from "./enrolment.ts";
import { Follower, FollowerRpc } from "./follower.ts";
import { Gateway } from "./gateway.ts";
import { ClusterChangesRpc, clusterChangeHandlers } from "./management-cluster.ts";
import { NodeChangesRpc, nodeChangeHandlers } from "./management-nodes.ts";
import { QueriesRpc, queryHandlers } from "./management-queries.ts";
import { NodeCallsRpc, nodeCallHandlers } from "./node-calls.ts";
import { LeaderTerm } from "./term.ts";

const SUCCESSION_MS = 5000;

export interface CuratorNeeds {
  readonly node: LocalNode;
  readonly host: ControlPlaneHost;
  readonly consensus: Consensus;
}

/** Starts a curator: its part in the election, and the RPCs that it serves or forwards. */
export function runCurator(scope: Scope, { node, host, consensus }: CuratorNeeds): Curator {
  const election = new Election(scope.signal, node, consensus);
  const follower = new Follower(consensus.store("curator"), election.leader);
  const gateway = new Gateway(scope.signal, node);
  const queryParts = { nodeId: node.id, consensus, knownRoles: [...host.roles.keys()] };

  node.serve(scope, FollowerRpc, follower.handlers());
  gateway.serve(scope, EnrolmentRpc, enrolmentHandlers);
  gateway.serve(scope, NodeCallsRpc, nodeCallHandlers);
  gateway.serve(scope, QueriesRpc, (term) => queryHandlers(term, queryParts));
  gateway.serve(scope, ClusterChangesRpc, (term) => clusterChangeHandlers(term, host));
  gateway.serve(scope, NodeChangesRpc, nodeChangeHandlers);
  host.announce(scope, { leader: election.leader, addressOf: (nodeId) => follower.addressOf(nodeId) });

  scope.run("lock", (own) => election.watchLock(own));
  scope.run("departures", (own) => follower.watchDepartures(own));
  scope.run("election", (own) =>
    election.campaign(own, async (leading, fence) => {
      const state = await openCluster(fence, node, host.founding(), () => consensus.roleData());
      const term = new LeaderTerm(leading, state, host);
      leading.signal.addEventListener("abort", () => gateway.term.set(undefined), { once: true });
      gateway.term.set(term);
    }),
  );
  return gateway;
}

/** Before a planned stop: the curator beside etcd's next leader takes the lock, and no client waits for an election. */
export async function handOver(signal: AbortSignal, { node, consensus }: CuratorNeeds): Promise<void> {
  if (!(await consensus.handOver())) return;
  await withDeadline(signal, SUCCESSION_MS, "another curator to lead", (limited) =>
    until(limited, node.curator.leader, (leader) => leader !== undefined && leader.nodeId !== node.id),
  );
}
