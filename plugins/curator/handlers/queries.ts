import { setImmediate as nextTurn } from "node:timers/promises";
import { ManagementRpc, type Node, NodeState } from "cairn-os/plugin/messages";
import { isNodeId, signStatement } from "cairn-os/plugin/pki";
import { Code, type Handlers, RpcError } from "cairn-os/plugin/rpc";
import type { Consensus } from "../../consensus/api.ts";
import { nodeWarnings, type Term } from "../api.ts";
import type { LeaderTerm } from "../leadership/term.ts";
import { clusterProblems } from "../nodes/health.ts";
import { watchState } from "./watch.ts";

/** This many nodes are filtered before the event loop is given to other work. */
const NODES_PER_TURN = 50;

const { getClusterInfo, getClusterHealth, getNodes, watchNodes, getEvents } = ManagementRpc;
export const QueriesRpc = { getClusterInfo, getClusterHealth, getNodes, watchNodes, getEvents };

export interface QueryParts {
  readonly nodeId: string;
  readonly consensus: Pick<Consensus, "members" | "reachable">;
  readonly knownRoles: readonly string[];
}

async function picker(term: Term, filter: string): Promise<(node: Node) => Node | undefined> {
  const matches = filter === "" ? () => true : (await import("../filter/node-filter.ts")).compileNodeFilter(filter);
  return (stored) => {
    const node = term.describe(stored);
    return matches(node) ? node : undefined;
  };
}

/** The Management calls that change nothing. */
export function queryHandlers(
  term: LeaderTerm,
  { nodeId, consensus, knownRoles }: QueryParts,
): Handlers<typeof QueriesRpc> {
  const { state } = term;
  return {
    async getClusterInfo({ nonce }) {
      const members = await consensus.members();
      await state.confirm();
      const directory = state.directory.get();
      return {
        leaderId: nodeId,
        consensusMembers: members.map(({ id, nodeId, learner }) => ({ memberId: id, nodeId, learner })),
        configuration: state.configuration.get(),
        directory,
        caCertificate: state.authority.certificate,
        statement:
          nonce.length > 0 ? signStatement({ nonce, leaderId: nodeId, directory }, state.authority.keys) : null,
      };
    },

    async getClusterHealth() {
      // Nodes are read before members, so that a change that finishes meanwhile looks unfinished rather than faulty.
      const nodes = [...state.records.values()].map(({ node }) => term.describe(node));
      const probes = (await consensus.members()).map(async (member) => ({
        ...member,
        reachable: !member.learner && (member.nodeId === nodeId || (await consensus.reachable(member.nodeId))),
      }));
      const problems = clusterProblems(nodes, await Promise.all(probes), knownRoles);
      await state.confirm();
      const warnings = [...term.hooks.warnings(), ...nodeWarnings(nodes)];
      const secured = nodes.filter(
        ({ state, status }) => state === NodeState.NODE_STATE_UP && status?.secureBoot?.enforced,
      );
      return { healthy: problems.length === 0, problems, warnings, secureBootNodes: secured.length };
    },

    async getNodes({ filter, pageSize, pageToken }, { signal }) {
      if (pageToken !== "" && !isNodeId(pageToken)) {
        throw new RpcError(Code.INVALID_ARGUMENT, "page_token is not one that an answer gave");
      }
      const pick = await picker(term, filter);
      await state.confirm();
      const ids = [...state.records.keys()].filter((id) => id > pageToken).sort();
      const stored = ids.flatMap((id) => state.node(id) ?? []);
      const nodes: Node[] = [];
      for (let start = 0; start < stored.length; start += NODES_PER_TURN) {
        if (start > 0) await nextTurn(undefined, { signal });
        nodes.push(...stored.slice(start, start + NODES_PER_TURN).flatMap((node) => pick(node) ?? []));
        if (pageSize > 0 && nodes.length > pageSize) {
          return { nodes: nodes.slice(0, pageSize), nextPageToken: nodes[pageSize - 1]?.id ?? "" };
        }
      }
      return { nodes };
    },

    async *watchNodes({ filter, pageSize, pageToken }, { signal }) {
      if (pageSize > 0 || pageToken !== "") throw new RpcError(Code.INVALID_ARGUMENT, "a watch has no pages");
      const feeds = [state.feed, term.presence.feed];
      yield* watchState(signal, state, { nodeId: "", feeds, pick: await picker(term, filter) });
    },

    async getEvents() {
      await state.confirm();
      return { events: state.events() };
    },
  };
}
