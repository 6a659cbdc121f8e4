import { abortable, derive, retry, type Scope, type Watchable } from "cairn-os/plugin";
import { type DeprecatedApi, Health, type Node, NodeState, type PodNetworkMember } from "cairn-os/plugin/messages";
import { familyOf } from "cairn-os/plugin/network";
import type { Term } from "../curator/api.ts";
import { KubernetesClient, renewingIdentity } from "../kubernetes-client/api.ts";
import { API_SERVER_PORT } from "../kubernetes-names/api.ts";
import { addressClash, clusterNetworkOf, kubernetesLifetimeMs, prefixCount } from "../kubernetes-node/api.ts";
import type { Leadership, Pki } from "./api.ts";
import { Certifier } from "./certifier.ts";
import { deprecatedApisIn } from "./deprecated-apis.ts";
import { keepDnsService } from "./dns-service.ts";
import { Grants } from "./grants.ts";
import { holdsKubernetes } from "./holders.ts";
import { PodNetworkMembers } from "./members.ts";
import { usablePodRanges } from "./network.ts";
import { NodeNames } from "./node-names.ts";
import { keepNodeObjects } from "./node-objects.ts";

/** What one term of leadership has and does for Kubernetes. */
export class KubernetesLeader implements Leadership {
  readonly members: PodNetworkMembers;
  readonly certifier: Certifier;
  readonly api: KubernetesClient;
  readonly #term: Term;
  readonly #names: NodeNames;
  readonly #connect: (servers: () => PodNetworkMember[]) => KubernetesClient;
  #probing: Promise<void> | undefined;

  static async open(term: Term, pki: Watchable<Pki>): Promise<KubernetesLeader> {
    return new KubernetesLeader(term, pki, await Grants.load(term.state));
  }

  private constructor(term: Term, pki: Watchable<Pki>, grants: Grants) {
    this.#term = term;
    this.members = new PodNetworkMembers(
      term,
      grants,
      derive(term.signal, [pki], () => pki.get().renewal),
    );
    this.#names = new NodeNames(term.signal, term.state);
    this.certifier = new Certifier(term.state, pki, this.members, this.#names);
    const identity = renewingIdentity(
      () => pki.get().cluster,
      { commonName: "cairn:curator", organization: "system:masters" },
      () => kubernetesLifetimeMs(term.state.configuration.get()),
    );
    this.#connect = (servers) =>
      new KubernetesClient({
        servers: () => servers().map(({ address: host }) => ({ host, port: API_SERVER_PORT })),
        ca: () => pki.get().clusterCas,
        identity,
      });
    this.api = this.#connect(() => this.#apiServers());
    term.signal.addEventListener("abort", () => this.api.close(), { once: true });
  }

  run(scope: Scope): void {
    scope.run("prefixes", (own) => this.members.tidy(own));
    scope.run("nodes", (own) =>
      keepNodeObjects(own, { state: this.#term.state, names: this.#names, members: this.members }, this),
    );
    const network = clusterNetworkOf(this.#term.state.configuration.get());
    scope.run("dns-service", (own) => keepDnsService(own, this, this.members, network));
    scope.done();
  }

  untilReady(signal: AbortSignal): Promise<void> {
    const term = this.#term.signal;
    // The controllers report an API server that does not start. On a slow machine, frequent calls would delay it.
    const pause = (pauses: number): number => Math.min(500 + pauses * 100, 5000);
    const probe = (): Promise<void> => this.api.check(term, "/readyz");
    this.#probing ??= retry(term, pause, probe, () => {}).finally(() => (this.#probing = undefined));
    return abortable(signal, this.#probing);
  }

  hasApiServer(): boolean {
    return this.#apiServers().length > 0;
  }

  nameOf(nodeId: string): string {
    return this.#names.nameOf(nodeId);
  }

  workerNamed(name: string): string | undefined {
    return this.#names.workerNamed(name)?.node.id;
  }

  /** Each API server knows only of the calls that it has answered. */
  async deprecatedApis(signal: AbortSignal): Promise<DeprecatedApi[]> {
    const asking = this.#apiServers().map(async (server) => {
      const client = this.#connect(() => [server]);
      return deprecatedApisIn(await client.getText(signal, "/metrics").finally(() => client.close()));
    });
    return [...new Map((await Promise.all(asking)).flat().map((api) => [api.name, api])).values()];
  }

  isUp(nodeId: string): boolean {
    return this.#term.state.node(nodeId)?.state === NodeState.NODE_STATE_UP;
  }

  living(nodeId: string): Node | undefined {
    const stored = this.#term.state.node(nodeId);
    const node = stored && this.isUp(nodeId) ? this.#term.describe(stored) : undefined;
    return node?.health === Health.HEARTBEAT_TIMEOUT ? undefined : node;
  }

  refusal({ id, status }: Node): string | undefined {
    const { records, configuration } = this.#term.state;
    const config = clusterNetworkOf(configuration.get());
    const others = [...records.values()].filter(({ node }) => node.id !== id && holdsKubernetes(node)).length;
    const ranges = usablePodRanges(this.#term.state);
    if (others >= ranges.reduce((sum, range) => sum + prefixCount(range), 0)) {
      return `the pod range ${ranges.join(" and ")} is used up: each node with a Kubernetes role takes a /24; add to kubernetes.extra_pod_ranges`;
    }
    const address = status?.externalAddress ?? "";
    if (familyOf(address) === 6 && config.hasOwnCni) return "with a CNI of your own, a node's address must be IPv4";
    if (familyOf(address) === 6 && !config.podRangeV6)
      return `its address ${address} is IPv6; set kubernetes.pod_range_v6 first`;
    return addressClash(config, address) ?? this.#names.clashOf({ id });
  }

  #apiServers(): PodNetworkMember[] {
    return this.members.controllers().filter(({ nodeId, address }) => address && this.living(nodeId));
  }
}
