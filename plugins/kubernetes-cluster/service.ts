import { abortable, type Scope, untilAborted, type Watchable } from "cairn-os/plugin";
import { KubernetesRpc } from "cairn-os/plugin/messages";
import { Code, RpcError } from "cairn-os/plugin/rpc";
import type { Consensus } from "../consensus/api.ts";
import { type Curator, oncePerTerm, type Term, whileLeading } from "../curator/api.ts";
import type { KubernetesCluster, Pki } from "./api.ts";
import { GRANT_KEYS, holdsKubernetes } from "./holders.ts";
import type { KubernetesLeader } from "./leader.ts";

/** Calls `then` once, as soon as a node has a Kubernetes role or a former holder has left a grant to be removed. */
function onFirstNeed({ signal, state }: Term, then: () => void): void {
  let found = false;
  const begin = (): void => {
    if (found || signal.aborted) return;
    found = true;
    then();
  };
  const look = (nodeId: string): void => {
    if (!found && holdsKubernetes(state.records.get(nodeId)?.node)) begin();
  };
  state.feed.subscribe(signal, "", look);
  for (const nodeId of state.records.keys()) look(nodeId);
  if (found) return;
  // If the read fails, the next term tries again.
  state.transact([{ list: GRANT_KEYS }]).then(
    ({ entries }) => entries.length > 0 && begin(),
    () => {},
  );
}

/** Serves the Kubernetes calls, but loads and makes nothing until one comes or a node has a Kubernetes role. */
export function serveKubernetes(scope: Scope, consensus: Consensus, curator: Curator): KubernetesCluster {
  const followed = oncePerTerm(async (own: Scope) => (await import("./pki.ts")).followPki(own, consensus.store("pki")));
  const pki = (): Promise<Watchable<Pki>> => followed(scope);
  const leaderOf = oncePerTerm(async (term: Term): Promise<KubernetesLeader> => {
    const { KubernetesLeader } = await import("./leader.ts");
    return KubernetesLeader.open(term, await pki());
  });

  curator.serve(scope, KubernetesRpc, (term) => ({
    issueUserCertificate: async (request, { caller }) => (await leaderOf(term)).certifier.forUser(request, caller),
    issueWorkerCertificates: async (request, { caller }) => (await leaderOf(term)).certifier.forWorker(request, caller),
    async getAuthorities() {
      const { cluster, otherClusterCas } = (await pki()).get();
      return { caCertificates: [cluster.certificate, ...otherClusterCas] };
    },
    async listDeprecatedApis(_request, { signal }) {
      const isUsed = [...term.state.records.values()].some(({ node }) => holdsKubernetes(node));
      return { apis: isUsed ? await (await leaderOf(term)).deprecatedApis(signal) : [] };
    },
    async *joinPodNetwork({ wireguardPublicKey }, { caller, signal }) {
      const { members } = await leaderOf(term);
      if (caller.kind === "node") yield* members.join(signal, caller.name, wireguardPublicKey);
    },
  }));

  scope.run("leader", (leader) =>
    whileLeading(leader, curator.term, async (term) => {
      let gone: Promise<void> | undefined;
      onFirstNeed(term, () => {
        if (leader.signal.aborted) return;
        const child = leader.run("duties", async (own) => (await leaderOf(term)).run(own));
        term.signal.addEventListener("abort", () => void child.stop(), { once: true });
        gone = child.gone;
      });
      await abortable(
        leader.signal,
        untilAborted(term.signal).catch(() => gone),
      );
    }),
  );

  return {
    pki,
    async leadership() {
      const term = curator.term.get();
      if (!term) throw new RpcError(Code.UNAVAILABLE, "this node does not lead");
      return leaderOf(term);
    },
  };
}
