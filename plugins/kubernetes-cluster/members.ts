import { isDeepStrictEqual } from "node:util";
import { changes, Notifier, nextChange, type Scope, Value, type Watchable } from "cairn-os/plugin";
import type { KubernetesBriefing, PodNetworkMember, PodNetworkUpdate } from "cairn-os/plugin/messages";
import { Code, type Init, RpcError, refuseFaults } from "cairn-os/plugin/rpc";
import type { Term } from "../curator/api.ts";
import { CONTROLLER_ROLE, WORKER_ROLE } from "../kubernetes-names/api.ts";
import { freePrefix } from "../kubernetes-node/api.ts";
import type { Grants } from "./grants.ts";
import { holdsKubernetes, runs, runsKubernetes } from "./holders.ts";
import { usablePodRanges } from "./network.ts";

const WIREGUARD_KEY_BYTES = 32;
const TIDY_EVERY_MS = 60 * 60 * 1000;

/** Who is in the pod network, and who is shut out of Kubernetes. Both follow from the nodes' roles and their grants. */
export class PodNetworkMembers {
  readonly #term: Term;
  readonly #grants: Grants;
  readonly #renewal: Watchable<string>;
  readonly #members = new Map<string, PodNetworkMember>();
  /** The ID of the member that changed last. It is a new object each time, so that every change notifies. */
  readonly #changed = new Value({ nodeId: "" });
  readonly #barred = new Value<readonly string[]>([]);

  constructor(term: Term, grants: Grants, renewal: Watchable<string>) {
    this.#renewal = renewal;
    this.#term = term;
    this.#grants = grants;
    term.state.feed.subscribe(term.signal, "", (nodeId) => this.#review(nodeId));
    for (const nodeId of grants.all.keys()) this.#review(nodeId);
  }

  controllers(): PodNetworkMember[] {
    return [...this.#members.values()].filter(({ controller }) => controller);
  }

  workers(): PodNetworkMember[] {
    return [...this.#members.values()].filter(({ worker }) => worker);
  }

  prefixOf(nodeId: string): string | undefined {
    return this.#members.get(nodeId)?.prefix;
  }

  /** Changes whenever a member does. */
  get changed(): Watchable<unknown> {
    return this.#changed;
  }

  /** Notes, before a worker's certificates are made, how long it must be kept out if it loses the role. */
  async certify(nodeId: string, untilMs: number): Promise<void> {
    await this.#grants.change(nodeId, (grant) => {
      grant.certifiedUntilMs = Math.max(grant.certifiedUntilMs, untilMs);
    });
    this.#review(nodeId);
  }

  async *join(signal: AbortSignal, nodeId: string, key: Uint8Array): AsyncGenerator<Init<PodNetworkUpdate>> {
    await this.#enter(nodeId, key);
    const dirty = new Set(this.#members.keys());
    this.#changed.subscribe(signal, (change) => dirty.add(change.nodeId));
    let told: Init<KubernetesBriefing> | undefined;
    const { secretConfiguration } = this.#term.state;
    for await (const _ of changes(signal, this.#changed, this.#barred, this.#renewal, secretConfiguration)) {
      const own = this.#members.get(nodeId);
      if (!own) throw notInKubernetes(nodeId);
      const briefing = this.#briefingFor(own);
      const update = {
        reset: told === undefined,
        members: [...dirty].flatMap((id) => this.#members.get(id) ?? []),
        removedNodeIds: [...dirty].filter((id) => !this.#members.has(id)),
        briefing: isDeepStrictEqual(briefing, told) ? undefined : briefing,
      };
      if (dirty.size === 0 && !update.briefing) continue;
      dirty.clear();
      told = briefing;
      yield update;
    }
  }

  /** The runnable that takes back the prefixes of nodes that have left, and forgets certificates that have expired. */
  async tidy(scope: Scope): Promise<never> {
    const departures = new Notifier();
    const hasLeft = (nodeId: string): boolean => !holdsKubernetes(this.#node(nodeId));
    this.#term.state.feed.subscribe(scope.signal, "", (nodeId) => {
      if (this.#grants.all.has(nodeId) && hasLeft(nodeId)) departures.notify();
    });
    for (scope.healthy(); ; ) {
      const seen = departures.get();
      for (const nodeId of [...this.#grants.all.keys()].filter(hasLeft)) {
        await this.#grants.change(nodeId, (grant) => {
          if (hasLeft(nodeId)) Object.assign(grant, { prefix: "", wireguardPublicKey: new Uint8Array() });
        });
        this.#review(nodeId);
      }
      if (departures.get() === seen) await nextChange(scope.signal, [departures], TIDY_EVERY_MS);
    }
  }

  #node(nodeId: string) {
    return this.#term.state.records.get(nodeId)?.node;
  }

  async #enter(nodeId: string, key: Uint8Array): Promise<void> {
    if (key.length !== WIREGUARD_KEY_BYTES) {
      refuseFaults([`wireguard_public_key has ${key.length} bytes, not ${WIREGUARD_KEY_BYTES}`]);
    }
    const { state } = this.#term;
    await this.#grants.change(nodeId, (grant) => {
      if (!runsKubernetes(this.#node(nodeId))) throw notInKubernetes(nodeId);
      if (grant.prefix && Buffer.compare(grant.wireguardPublicKey, key) === 0) return;
      const others = [...this.#grants.all].flatMap(([id, other]) => (id === nodeId ? [] : [other]));
      // WireGuard tells peers apart by their keys alone: a copied key would draw the traffic of its owner.
      if (others.some((other) => Buffer.compare(other.wireguardPublicKey, key) === 0)) {
        throw new RpcError(Code.ALREADY_EXISTS, "another node has that WireGuard key");
      }
      const [ranges, taken] = [usablePodRanges(state), new Set(others.map((other) => other.prefix))];
      const prefix = grant.prefix || ranges.map((range) => freePrefix(range, taken)).find(Boolean);
      if (!prefix)
        throw new RpcError(Code.RESOURCE_EXHAUSTED, `the pod range ${ranges.join(" and ")} has no prefix left`);
      Object.assign(grant, { prefix, wireguardPublicKey: key });
    });
    await state.confirm();
    this.#review(nodeId);
  }

  #briefingFor({ worker, controller }: PodNetworkMember): Init<KubernetesBriefing> {
    const mirrors = this.#term.state.secretConfiguration.get().kubernetesConfig?.registryMirrors;
    return {
      registryMirrors: worker ? mirrors : [],
      barredNodeIds: controller ? this.#barred.get() : [],
      renewal: worker ? this.#renewal.get() : "",
    };
  }

  #review(nodeId: string): void {
    const [node, grant] = [this.#node(nodeId), this.#grants.all.get(nodeId)];
    const [controller, worker] = [runs(node, CONTROLLER_ROLE), runs(node, WORKER_ROLE)];
    const barred = this.#barred.get();
    const isBarred = !worker && grant !== undefined && grant.certifiedUntilMs > 0;
    if (isBarred !== barred.includes(nodeId)) {
      this.#barred.set(isBarred ? [...barred, nodeId].sort() : barred.filter((id) => id !== nodeId));
    }
    const address = node?.status?.externalAddress ?? "";
    const member =
      grant?.prefix && (controller || worker)
        ? { nodeId, address, prefix: grant.prefix, wireguardPublicKey: grant.wireguardPublicKey, controller, worker }
        : undefined;
    if (isDeepStrictEqual(member, this.#members.get(nodeId))) return;
    if (member) this.#members.set(nodeId, member);
    else this.#members.delete(nodeId);
    this.#changed.set({ nodeId });
  }
}

function notInKubernetes(nodeId: string): RpcError {
  return new RpcError(Code.PERMISSION_DENIED, `${nodeId} runs no Kubernetes role`);
}
