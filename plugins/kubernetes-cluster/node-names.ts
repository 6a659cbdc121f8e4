// Which Node object is whose. With `node_names: hostname` a name is what a machine said of itself when it registered,
// so each is given to one node at a time.
import type { Node } from "cairn-os/plugin/messages";
import type { ClusterState, StoredNodeRecord } from "../curator/api.ts";
import { WORKER_ROLE } from "../kubernetes-names/api.ts";
import { kubernetesSettings } from "../kubernetes-node/api.ts";
import { holds, holdsKubernetes } from "./holders.ts";

export class NodeNames {
  readonly #state: Pick<ClusterState, "records">;
  /** The IDs of the nodes that have had each name. */
  readonly #ids = new Map<string, Set<string>>();
  readonly #byHostname: boolean;

  constructor(signal: AbortSignal, state: Pick<ClusterState, "records" | "configuration" | "feed">) {
    this.#state = state;
    this.#byHostname = kubernetesSettings.read(state.configuration.get()).node_names === "hostname";
    state.feed.subscribe(signal, "", (nodeId) => this.nameOf(nodeId));
    for (const nodeId of state.records.keys()) this.nameOf(nodeId);
  }

  nameOf(nodeId: string): string {
    const node = this.#state.records.get(nodeId)?.node;
    if (!node) return nodeId;
    const name = this.#byHostname ? node.hostname : nodeId;
    this.#ids.set(name, (this.#ids.get(name) ?? new Set<string>()).add(nodeId));
    return name;
  }

  workerNamed(name: string): StoredNodeRecord | undefined {
    return this.#named(name).find(({ node }) => holds(node, WORKER_ROLE));
  }

  /** Why a node cannot have its name in Kubernetes, if it cannot. */
  clashOf({ id }: Pick<Node, "id">): string | undefined {
    const name = this.nameOf(id);
    const other = this.#named(name).find(({ node }) => node.id !== id && holdsKubernetes(node));
    if (other)
      return `${other.node.id} has the name ${name} in Kubernetes; take its roles first, or reset this node with another host name`;
    return name.endsWith(".") ? `a Node's name cannot end with a dot, as ${name} does` : undefined;
  }

  #named(name: string): StoredNodeRecord[] {
    return [...(this.#ids.get(name) ?? [])].flatMap((id) => this.#state.records.get(id) ?? []);
  }
}
