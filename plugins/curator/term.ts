import type { ControlPlaneHost, Roster, Scope, Value } from "../../init/plugin.ts";
import { fromMillis } from "../../lib/protobuf.ts";
import { Node } from "../../proto/generated/index.ts";
import type { ClusterState, Term } from "./api.ts";
import { Heartbeats } from "./heartbeats.ts";
import { isUp } from "./records.ts";
import { RoleKeeper } from "./role-keeper.ts";

/** What a leader has that a follower has not. It starts its own work in `scope`, and ends with it. */
export class LeaderTerm implements Term {
  readonly signal: AbortSignal;
  readonly state: ClusterState;
  readonly presence: Heartbeats;
  readonly roles: RoleKeeper;

  constructor(scope: Scope, state: ClusterState, host: ControlPlaneHost) {
    this.signal = scope.signal;
    this.state = state;
    this.presence = new Heartbeats([...state.records.values()].filter(isUp).map(({ node }) => node.id));
    this.roles = new RoleKeeper(state, this.presence, host);
    const expect = (nodeId: string): void => this.presence.expect(nodeId, isUp(state.records.get(nodeId)));
    state.feed.subscribe(scope.signal, "", expect);
    scope.run("heartbeats", (own) => this.presence.sweep(own));
    scope.run("roles", (own) => this.roles.run(own));
  }

  /** Keeps `roster` exact for as long as the term lasts. */
  publishRoster(roster: Value<Roster | undefined>): void {
    const { access, directory, records } = this.state;
    // A restored cluster may never have heard of a node that has one of its certificates.
    const isMember = (nodeId: string): boolean => isUp(records.get(nodeId));
    const publish = (): void => roster.set({ access: access.get(), directory: directory.get(), isMember });
    this.signal.throwIfAborted();
    this.signal.addEventListener("abort", () => roster.set(undefined), { once: true });
    for (const source of [access, directory]) source.subscribe(this.signal, publish);
    publish();
  }

  describe(stored: Node): Node {
    const node = Node.create(stored);
    const latest = this.presence.latest(node.id);
    node.health = this.presence.healthOf(node);
    if (latest) Object.assign(node, { timeSinceHeartbeat: fromMillis(latest.ageMs), report: latest.report });
    for (const [name, role] of Object.entries(node.roles)) role.waitingFor = this.roles.waitingFor(node, "grant", name);
    for (const [name, role] of Object.entries(node.retiringRoles)) {
      role.waitingFor = this.roles.waitingFor(node, "revoke", name);
    }
    return node;
  }
}
