// Takes new settings through the nodes, one at a time. turns.ts decides each step, and unproven.ts makes the records.
// All that it knows is stored or in the nodes' reports, so any leader goes on where another stopped.
import { isDeepStrictEqual } from "node:util";
import { Notifier, nextChange, type Scope, sleep } from "cairn-os/plugin";
import { calling, type PrivilegedNode } from "cairn-os/plugin/control-plane";
import {
  ClusterRecord,
  Health,
  NodeSettingsRpc,
  type SettingsProgress,
  SettingsTrialState,
  SettingsTrials,
} from "cairn-os/plugin/messages";
import { toMillis } from "cairn-os/plugin/rpc";
import { type SettingsSchema, settingsDigestOf, updateSettings, type Values } from "cairn-os/plugin/settings";
import { messageOf } from "cairn-os/plugin/text";
import { CONSENSUS_ROLE } from "../../consensus/api.ts";
import { type Change, CURATOR, nodeWarnings, type StoredNodeRecord, type Term } from "../../curator/api.ts";
import { isMember } from "../changes.ts";
import { nextStep, type Participant, type Step } from "./turns.ts";
import { Unproven } from "./unproven.ts";

const PAUSE_MS = 200;
const LOOK_AGAIN_MS = 1000;
const CALL_MS = 10_000;
/** Whoever has called within this time is taken to be there still. */
const CALLER_MS = 15_000;
/** This outlasts the time that an operator's client takes to give up a control-plane node that has shut it out. */
const OPERATOR_MS = 30_000;
const SLOW_BOOT_MS = 5 * 60_000;
/** A node may be this many changes of other settings behind, and still take its turn. */
const MAX_LAG = 32;

export class TrialDriver {
  readonly #term: Term;
  readonly #node: PrivilegedNode;
  readonly #unproven: Unproven;
  readonly #startedAt = performance.now();
  #askedAt = Number.NEGATIVE_INFINITY;
  /** When the node's trial was first seen to have passed. */
  #passedAt: number | undefined;
  /** The nodes that were up when this leader gave the turn. */
  #wereUp = new Set<string>();
  /**
   * The cluster's latest records that have the present values of the tried settings. A node that has heard any of them
   * may take its turn, or else frequent changes of other settings would keep it from ever having one.
   */
  #alike: { values: Values; records: ClusterRecord[] } | undefined;
  readonly #schema: SettingsSchema;

  constructor(schema: SettingsSchema, term: Term, node: PrivilegedNode) {
    [this.#term, this.#node, this.#schema] = [term, node, schema];
    this.#unproven = new Unproven(schema, term.state);
  }

  async progress(): Promise<SettingsProgress> {
    this.#askedAt = performance.now();
    const { takenBack, cause } = this.#stored;
    const { waitingFor } = this.#step();
    const nodes = waitingFor ? [] : this.#members().map(({ node }) => this.#term.describe(node));
    const down = nodes.filter(({ health }) => health === Health.HEARTBEAT_TIMEOUT).map(({ hostname }) => hostname);
    const absent = `${down.length} nodes, such as ${down[0]}, are down, and try the settings when they return`;
    await this.#term.state.confirm();
    return { waitingFor, takenBack, cause, warnings: [...(down[0] ? [absent] : []), ...nodeWarnings(nodes)] };
  }

  /** Runs until `signal` aborts. */
  async run(scope: Scope, signal: AbortSignal): Promise<never> {
    const { state, presence } = this.#term;
    const news = new Notifier();
    for (const feed of [state.feed, presence.feed])
      feed.subscribe(signal, "", (id) => this.#concerns(state.records.get(id)) && news.notify());
    const noteChange = (): void => {
      const values = this.#unproven.triedValues();
      const earlier = this.#alike && isDeepStrictEqual(this.#alike.values, values) ? this.#alike.records : [];
      this.#alike = { values, records: [state.cluster, ...earlier.slice(0, MAX_LAG)] };
      news.notify();
    };
    state.secretConfiguration.subscribe(signal, noteChange);
    signal.addEventListener("abort", () => (this.#alike = undefined));
    noteChange();
    for (scope.healthy(); ; await sleep(signal, PAUSE_MS)) {
      const [seen, step] = [news.get(), this.#step()];
      await this.#take(scope, signal, step);
      if (step.action === "wait" && news.get() === seen)
        await nextChange(signal, [news], step.waitingFor ? LOOK_AGAIN_MS : undefined);
    }
  }

  get #stored(): SettingsTrials {
    return this.#term.state.cluster.settingsTrials ?? SettingsTrials.create();
  }

  #members(): StoredNodeRecord[] {
    return [...this.#term.state.records.values()].filter(isMember);
  }

  #concerns(record: StoredNodeRecord | undefined): boolean {
    const state = record && this.#term.describe(record.node).report?.settingsTrial?.state;
    if (state !== undefined && state !== SettingsTrialState.STATE_SETTLED) return true;
    return !!record && this.#unproven.leavesOf(record).length > 0;
  }

  #step(): Step {
    const { cluster, configuration } = this.#term.state;
    const common = this.#unproven.leavesOf().map(({ path }) => path);
    const { nodeId: turn } = this.#stored;
    let [hasUnproven, silentMs] = [common.length > 0, 0];
    let lagging: string | undefined;
    const nodes = this.#members().map((record): Participant => {
      const { id, hostname: name, roles, health, report, timeSinceHeartbeat } = this.#term.describe(record.node);
      const own = this.#unproven.leavesOf(record).map(({ path }) => path);
      const { state, digest, paths = [], reboots = false, cause = "" } = report?.settingsTrial ?? {};
      hasUnproven ||= own.length > 0;
      if (id === turn)
        silentMs = timeSinceHeartbeat ? toMillis(timeSinceHeartbeat) : performance.now() - this.#startedAt;
      const hasHeard = (each: ClusterRecord): boolean => digest === settingsDigestOf(each, record);
      // A node of the first release reports no trial, and has none to wait for.
      const isUpToDate = !!report && (state === undefined || hasHeard(cluster));
      const isDown = health === Health.HEARTBEAT_TIMEOUT;
      if (!isUpToDate && !isDown) lagging ??= name;
      return {
        ...{ id, name, isDown, state, paths, reboots, cause, unproven: [...common, ...own] },
        isVoter: Object.hasOwn(roles, CONSENSUS_ROLE),
        isCurrent: isUpToDate || (!!report && !!this.#alike?.records.some(hasHeard)),
      };
    });
    const limitMs = updateSettings.read(configuration.get()).trial_timeout_seconds * 1000 + SLOW_BOOT_MS;
    return nextStep({ nodes, turn, isOverdue: silentMs > limitMs, hasUnproven, lagging });
  }

  /** When an operator or another node last reached this one. */
  #calledAt(): number {
    const ages = this.#members()
      .filter(({ node }) => node.id !== this.#node.id)
      .flatMap(({ node }) => this.#term.describe(node).timeSinceHeartbeat ?? []);
    return ages.reduce((latest, age) => Math.max(latest, performance.now() - toMillis(age)), this.#askedAt);
  }

  /** Whether the leader has heard, since that time, from the operator and the nodes that it heard before the turn. */
  #hasHeardAll(since: number): boolean {
    const isHeard = ({ node }: StoredNodeRecord): boolean => {
      const age = this.#term.describe(node).timeSinceHeartbeat;
      return !this.#wereUp.has(node.id) || (!!age && performance.now() - toMillis(age) > since);
    };
    return (!this.#stored.hadOperator || this.#askedAt > since) && this.#members().every(isHeard);
  }

  async #take({ log }: Scope, signal: AbortSignal, step: Step): Promise<void> {
    if (step.action !== "confirm") this.#passedAt = undefined;
    if (step.action === "wait") return;
    if (step.action === "take-back") return this.#takeBack(step);
    if (step.action === "prove") return this.#prove();
    if (!("node" in step)) return this.#change(step, () => ({ cluster: this.#withTrials({ nodeId: "" }) }));
    const { id, name } = step.node;
    if (step.action === "give") {
      const hadCallers = performance.now() - this.#calledAt() < CALLER_MS;
      const hadOperator = performance.now() - this.#askedAt < OPERATOR_MS;
      const up = this.#members().filter(({ node }) => this.#term.describe(node).health !== Health.HEARTBEAT_TIMEOUT);
      this.#wereUp = new Set(up.map(({ node }) => node.id));
      return this.#change(step, () => ({ cluster: this.#withTrials({ nodeId: id, hadCallers, hadOperator }) }));
    }
    const confirm = step.action === "confirm";
    if (confirm) {
      this.#passedAt ??= performance.now();
      // The leader's call to itself would pass even if the settings had cut it off from everybody else.
      if (id === this.#node.id && this.#stored.hadCallers && this.#calledAt() < this.#passedAt) return;
      const guardsAccess = step.node.paths.some((path) => this.#schema.leaves.get(path)?.setting.trial === "access");
      if (guardsAccess && !this.#hasHeardAll(this.#passedAt)) return;
    }
    await this.#term.state.confirm();
    const peer = { id, address: this.#term.state.node(id)?.status?.externalAddress };
    await calling(this.#node, peer, (to) =>
      to.unary(NodeSettingsRpc.advanceTrial, { confirm }, { signal, timeoutMs: CALL_MS }),
    ).catch((error) => {
      signal.throwIfAborted();
      log.warn("cannot reach %s for its trial: %s", name, messageOf(error));
      return sleep(signal, LOOK_AGAIN_MS);
    });
  }

  #withTrials(fields: Partial<SettingsTrials>, cluster = this.#term.state.cluster): ClusterRecord {
    const settingsTrials = Object.assign(SettingsTrials.create(this.#stored), fields);
    return Object.assign(ClusterRecord.create(cluster), { settingsTrials });
  }

  /** Makes a change only if its step is still due, for an operator's change may have come between. */
  #change(step: Step, make: () => Change): Promise<void> {
    return this.#term.state.change(CURATOR, () => (isDeepStrictEqual(this.#step(), step) ? make() : undefined));
  }

  /** Changes the record of each node that has unproven values, unless it has changed since `records` were read. */
  async #changeNodes(
    records: StoredNodeRecord[],
    change: (record: StoredNodeRecord) => StoredNodeRecord,
  ): Promise<void> {
    const { state } = this.#term;
    const valuesOf = ({ settings, secretSettings }: StoredNodeRecord) => [settings, secretSettings];
    for (const seen of records.filter((record) => this.#unproven.leavesOf(record).length > 0)) {
      await state.change(CURATOR, () => {
        const record = state.records.get(seen.node.id);
        return record && isDeepStrictEqual(valuesOf(record), valuesOf(seen)) ? { node: change(record) } : undefined;
      });
    }
  }

  async #prove(): Promise<void> {
    const records = this.#members();
    await this.#term.state.change(CURATOR, () =>
      this.#step().action === "prove" ? { cluster: this.#unproven.provenCluster() } : undefined,
    );
    await this.#changeNodes(records, (record) => this.#unproven.provenNode(record));
  }

  async #takeBack(step: Step & { cause: string }): Promise<void> {
    const [records, { takenBack }, { cause }] = [this.#members(), this.#stored, step];
    await this.#change(step, () => ({
      cluster: this.#withTrials({ nodeId: "", takenBack: takenBack + 1, cause }, this.#unproven.revertedCluster()),
      event: { action: "settings.revert", detail: cause },
    }));
    if (this.#stored.takenBack > takenBack)
      await this.#changeNodes(records, (record) => this.#unproven.revertedNode(record));
  }
}
