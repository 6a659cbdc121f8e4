import { changes, linked, Notifier, nextChange, type Scope, sleep } from "cairn-os/plugin";
import type { ControlPlaneHost, Peer, PrivilegedNode } from "cairn-os/plugin/control-plane";
import { calling } from "cairn-os/plugin/control-plane";
import { RolloutPhase, type RolloutRecord, RolloutState, RolloutTargetRpc } from "cairn-os/plugin/messages";
import { type Channel, Code, failedWith } from "cairn-os/plugin/rpc";
import { messageOf } from "cairn-os/plugin/text";
import type { Consensus } from "../consensus/api.ts";
import { CURATOR, type Term } from "../curator/api.ts";
import type { BundleStore } from "./bundle-store.ts";
import { Delivery } from "./delivery.ts";
import { Drains } from "./drains.ts";
import { type Progress, participantsOf } from "./participants.ts";
import { type Participant, phaseOf, plan, type Step } from "./plan.ts";
import { isOpen, isRunning, type RolloutStore } from "./rollout-store.ts";

/** Health and quorum are checked this often, rather than at each of a large cluster's heartbeats. */
const LOOK_EVERY_MS = 1000;
const RETRY_MS = 2000;
const ACTIVATE_DEADLINE_MS = 30_000;
const PASSING = [Code.UNAVAILABLE, Code.ABORTED, Code.DEADLINE_EXCEEDED, Code.NOT_FOUND];

export interface DriverParts {
  readonly node: PrivilegedNode;
  readonly consensus: Consensus;
  readonly host: ControlPlaneHost;
  readonly bundles: BundleStore;
  readonly term: Term;
  readonly store: RolloutStore;
}

/** Carries out what `plan` decides, for as long as this node leads. */
export class Driver {
  readonly #parts: DriverParts;
  readonly #progress = new Map<string, Progress>();
  /** The latest temporary failure of each node's step, with the boot that it concerned. */
  readonly #setbacks = new Map<string, { bootId: string; cause: string }>();
  readonly #advanced = new Notifier();
  readonly #drains: Drains;
  #waitingFor = "";

  constructor(parts: DriverParts) {
    this.#parts = parts;
    this.#drains = new Drains({ ...parts, participants: () => this.participants() });
  }

  get detail(): string {
    const { state } = this.#parts.term;
    const [, setback] = [...this.#setbacks].find(([id, { bootId }]) => state.node(id)?.status?.bootId === bootId) ?? [];
    const cause = this.#drains.detail ?? setback?.cause;
    return this.#waitingFor && `waiting for ${this.#waitingFor}${cause ? ` (${cause})` : ""}`;
  }

  participants(): Participant[] {
    const { term, store, node } = this.#parts;
    return participantsOf(term, node.id, store, this.#progress);
  }

  async run(scope: Scope, signal: AbortSignal): Promise<void> {
    const drainAgain = (id: string): void => {
      const made = this.#progress.get(id);
      if (made?.progress === "drained") this.#note({ id, bootId: made.bootId }, "written");
    };
    await Promise.all([this.#drive(scope, signal), this.#drains.liftCordons(scope, signal, drainAgain)]);
  }

  async #drive(scope: Scope, signal: AbortSignal): Promise<void> {
    const { record } = this.#parts.store;
    for await (const _ of changes(signal, record)) {
      const rollout = record.get();
      if (!rollout || !isOpen(rollout)) continue;
      // A write that is under way is cancelled when its rollout ends, but goes on during a pause.
      const open = linked(signal);
      const delivery = this.#deliveryOf(scope, rollout);
      try {
        for (let now = record.get(); now?.id === rollout.id && isOpen(now); now = record.get()) {
          await this.#advance(scope, now, delivery, open.signal);
          await nextChange(signal, [record, this.#advanced], LOOK_EVERY_MS);
        }
      } finally {
        open.abort();
        this.#progress.clear();
        this.#setbacks.clear();
      }
    }
  }

  async #advance(scope: Scope, rollout: RolloutRecord, delivery: Delivery, signal: AbortSignal): Promise<void> {
    const { version, maxUnavailable, state } = rollout;
    const voters = await this.#voters();
    const paused = state === RolloutState.ROLLOUT_STATE_PAUSED;
    const { steps, waitingFor } = plan({ version, maxUnavailable, paused, voters, nodes: this.participants() });
    this.#waitingFor = waitingFor;
    for (const step of steps) await this.#take(scope, step, rollout, delivery, signal);
  }

  /** Whether each voter answers. The map is empty if etcd cannot say, and then no member is rebooted. */
  async #voters(): Promise<Map<string, boolean>> {
    const { consensus } = this.#parts;
    const voters = (await consensus.members().catch(() => [])).filter(({ learner }) => !learner);
    const ask = async ({ id, nodeId }: (typeof voters)[number]): Promise<[string, boolean]> => [
      nodeId || id,
      nodeId !== "" && (await consensus.reachable(nodeId)),
    ];
    return new Map(await Promise.all(voters.map(ask)));
  }

  async #take(
    scope: Scope,
    step: Step,
    rollout: RolloutRecord,
    delivery: Delivery,
    signal: AbortSignal,
  ): Promise<void> {
    if (step.action === "finish") return this.#close(rollout, RolloutState.ROLLOUT_STATE_DONE);
    const { node } = step;
    if (step.action === "halt") return this.#close(rollout, RolloutState.ROLLOUT_STATE_HALTED, step.because, node.id);
    const attempt = async (work: () => Promise<Progress["progress"]>): Promise<void> => {
      try {
        const reached = await work();
        if (!signal.aborted) this.#note(node, reached);
        this.#setbacks.delete(node.id);
      } catch (error) {
        if (!signal.aborted) await this.#setBack(scope, node, rollout, error, signal);
      }
    };
    if (step.action === "write") {
      this.#note(node, "writing");
      void attempt(() => this.#call(node, (channel) => delivery.write(channel, node, signal)).then(() => "written"));
    } else if (step.action === "drain") {
      this.#note(node, "draining");
      void attempt(async () => ((await this.#drains.drain(signal, node, rollout.id)) ? "drained" : "written"));
    } else if (await this.#recordReboot(node, rollout)) {
      const options = { signal, timeoutMs: ACTIVATE_DEADLINE_MS };
      const activate = (channel: Channel) =>
        channel.unary(RolloutTargetRpc.activateUpdate, { rolloutId: rollout.id }, options);
      await attempt(async () => {
        await this.#call(node, activate);
        await this.#drains.forget(node.id);
        return "told";
      });
    }
  }

  #deliveryOf(scope: Scope, { id: rolloutId, version }: RolloutRecord): Delivery {
    const isUpdated = (node: Participant): boolean =>
      node.inService && phaseOf(node, version) === RolloutPhase.ROLLOUT_PHASE_UPDATED;
    return new Delivery({
      rolloutId,
      bundles: this.#parts.bundles,
      updated: () =>
        this.participants()
          .filter(isUpdated)
          .map((node) => this.#peerOf(node)),
      warn: (message) => scope.log.warn(message),
    });
  }

  /**
   * Stores the decision to reboot, under the fence, before the node is told. Resolves to false if the rollout was
   * paused meanwhile.
   */
  #recordReboot({ id, bootId }: Participant, { id: rolloutId, version }: RolloutRecord): Promise<boolean> {
    return this.#parts.store.amend(CURATOR, (record) => {
      if (!isRunning(record, rolloutId) || !this.#parts.term.state.node(id)) return undefined;
      const event = { action: "rollout.reboot", nodeId: id, detail: version };
      return { reboots: new Map([[id, { rolloutId, bootId }]]), event };
    });
  }

  async #setBack(
    scope: Scope,
    node: Participant,
    rollout: RolloutRecord,
    error: unknown,
    signal: AbortSignal,
  ): Promise<void> {
    const cause = `${node.name}: ${messageOf(error)}`;
    try {
      if (!failedWith(error, ...PASSING)) await this.#close(rollout, RolloutState.ROLLOUT_STATE_HALTED, cause, node.id);
      this.#setbacks.set(node.id, { bootId: node.bootId, cause });
      await sleep(signal, RETRY_MS);
    } catch (failure) {
      if (!signal.aborted) scope.log.warn(`cannot halt the rollout: ${messageOf(failure)}`);
    }
    if (!signal.aborted) this.#note(node, "none");
  }

  async #close({ id, version }: RolloutRecord, state: RolloutState, because = "", nodeId = ""): Promise<void> {
    await this.#parts.store.amend(CURATOR, (record) => {
      if (record?.id !== id || !isOpen(record)) return undefined;
      Object.assign(record, { state, haltedBecause: because });
      return {
        record,
        event: { action: because ? "rollout.halt" : "rollout.finish", nodeId, detail: because || version },
      };
    });
  }

  #peerOf({ id }: Participant): Peer {
    return { id, address: this.#parts.term.state.node(id)?.status?.externalAddress };
  }

  #call<T>(node: Participant, work: (channel: Channel) => Promise<T>): Promise<T> {
    return calling(this.#parts.node, this.#peerOf(node), work);
  }

  #note({ id, bootId }: Pick<Participant, "id" | "bootId">, progress: Progress["progress"]): void {
    this.#progress.set(id, { bootId, progress });
    this.#advanced.notify();
  }
}
