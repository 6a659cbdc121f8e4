import { linked, type Scope, type Value } from "cairn-os/plugin";
import type { ControlPlaneHost, Roster } from "cairn-os/plugin/control-plane";
import { type Node, Role } from "cairn-os/plugin/messages";
import { fromMillis } from "cairn-os/plugin/rpc";
import type { ClusterState, Term } from "../api.ts";
import { LeaderHooks } from "../leader-work/leader-hooks.ts";
import { Heartbeats } from "../nodes/heartbeats.ts";
import { StatusUpdates } from "../nodes/status-updates.ts";
import type { RoleTask } from "../roles/role-changes.ts";
import { RoleController } from "../roles/role-controller.ts";
import { isUp } from "../state/records.ts";

/** The state and the work that only a leader has. The work starts in `scope`, and the term ends with that scope. */
export class LeaderTerm implements Term {
  readonly signal: AbortSignal;
  readonly state: ClusterState;
  readonly presence: Heartbeats;
  readonly roles: RoleController;
  readonly hooks: LeaderHooks;
  readonly statuses: StatusUpdates;
  /** By ID: why a plugin has not approved a node that waits for approval. */
  readonly unapproved = new Map<string, string>();
  readonly #calls = new Set<AbortController>();

  constructor(scope: Scope, state: ClusterState, host: ControlPlaneHost) {
    this.signal = scope.signal;
    this.state = state;
    this.presence = new Heartbeats([...state.records.values()].filter(isUp).map(({ node }) => node.id));
    this.hooks = new LeaderHooks(host.leaderTasks);
    this.roles = new RoleController(state, this.presence, host, this.hooks);
    this.statuses = new StatusUpdates(scope.signal, state, (nodeId) => this.presence.feed.touch(nodeId));
    const expect = (nodeId: string): void => this.presence.expect(nodeId, isUp(state.records.get(nodeId)));
    state.feed.subscribe(scope.signal, "", expect);
    state.feed.subscribe(scope.signal, "", (nodeId) => this.unapproved.delete(nodeId));
    const endCalls = (): void => {
      for (const call of this.#calls) call.abort(scope.signal.reason);
    };
    scope.signal.addEventListener("abort", endCalls, { once: true });
    scope.run("heartbeats", (own) => this.presence.sweep(own));
    scope.run("roles", (own) => this.roles.run(own));
  }

  /**
   * Does what `linked(signal, this.signal)` does, whose cost for each call would grow with the number of open calls.
   * There are two of those for every node.
   */
  link(signal: AbortSignal): AbortController {
    const call = linked(signal);
    if (this.signal.aborted) call.abort(this.signal.reason);
    if (call.signal.aborted) return call;
    this.#calls.add(call);
    call.signal.addEventListener("abort", () => this.#calls.delete(call), { once: true });
    return call;
  }

  /** Keeps `roster` exact for as long as the term lasts. */
  publishRoster(roster: Value<Roster | undefined>): void {
    const { access, directory, records } = this.state;
    // A restored cluster may never have heard of a node that has one of its certificates.
    const isUpNode = (nodeId: string): boolean => isUp(records.get(nodeId));
    const publish = (): void => roster.set({ access: access.get(), directory: directory.get(), isUpNode });
    this.signal.throwIfAborted();
    this.signal.addEventListener("abort", () => roster.set(undefined), { once: true });
    for (const source of [access, directory]) source.subscribe(this.signal, publish);
    publish();
  }

  describe(stored: Node): Node {
    // The copy is shallow, because copying through the codec would stall a leader that lists thousands of nodes.
    const node: Node = Object.assign(Object.create(Object.getPrototypeOf(stored)), stored);
    const latest = this.presence.latest(node.id);
    node.status = this.statuses.unstored(node.id) ?? node.status;
    node.tpmFingerprint ||= node.status?.tpmFingerprint ?? "";
    node.waitingFor = this.unapproved.get(node.id) ?? "";
    node.health = this.presence.healthOf(node);
    if (latest) Object.assign(node, { timeSinceHeartbeat: fromMillis(latest.ageMs), report: latest.report });
    node.roles = this.#withWaits(stored, "grant", stored.roles);
    node.retiringRoles = this.#withWaits(stored, "revoke", stored.retiringRoles);
    return node;
  }

  #withWaits(node: Node, action: RoleTask["action"], roles: Node["roles"]): Node["roles"] {
    const described = Object.entries(roles).map(([name, role]) => {
      const waitingFor = this.roles.waitingFor(node, action, name);
      return [name, waitingFor ? Object.assign(Role.create(role), { waitingFor }) : role];
    });
    return Object.fromEntries(described);
  }
}
