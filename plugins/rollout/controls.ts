import {
  type Rollout,
  RolloutPhase,
  RolloutRecord,
  RolloutState,
  type StartRolloutRequest,
} from "cairn-os/plugin/messages";
import { type Call, Code, failedWith, RpcError, refuseFaults } from "cairn-os/plugin/rpc";
import {
  type Components,
  incompatible,
  installationsOf,
  type VersionRule,
  whyNoChangesInTurn,
} from "cairn-os/plugin/updates";
import { authorOf } from "../curator/api.ts";
import type { Driver, DriverParts } from "./driver.ts";
import { inTurn, phaseOf } from "./plan.ts";
import { type Amendment, FORMAT_VERSION, hasEnded, refuseIfOpen } from "./rollout-store.ts";

/** A resume forgets up to this many failed reboots, which still fits into one etcd transaction. */
const MAX_UNAVAILABLE = 100;
const { ROLLOUT_STATE_RUNNING: RUNNING, ROLLOUT_STATE_PAUSED: PAUSED } = RolloutState;

function checkMaxUnavailable(count: number): void {
  if (count > MAX_UNAVAILABLE) refuseFaults([`max_unavailable is ${count}; the limit is ${MAX_UNAVAILABLE}`]);
}

function existing(record: RolloutRecord | undefined): RolloutRecord {
  if (!record) throw new RpcError(Code.NOT_FOUND, "this cluster has had no rolling update");
  return record;
}

/** Handles operators' requests to start, show, pause, resume and abort a rollout. It runs on the leader. */
export class Controls {
  readonly #parts: DriverParts;
  readonly #driver: Driver;

  constructor(parts: DriverParts, driver: Driver) {
    this.#parts = parts;
    this.#driver = driver;
  }

  async start({ rolloutId: id, maxUnavailable }: StartRolloutRequest, call: Call): Promise<Rollout> {
    const { store, bundles } = this.#parts;
    checkMaxUnavailable(maxUnavailable);
    if (store.record.get()?.id === id) return this.get();
    const { manifest } = await bundles.describe(id, call.signal).catch((error: unknown) => {
      if (!failedWith(error, Code.UNAVAILABLE)) throw error;
      throw new RpcError(Code.FAILED_PRECONDITION, `${error.message}. Upload it again`);
    });
    const { version, components } = manifest;
    const rules = await this.#parts.host.versionRules();
    await store.amend(authorOf(call), (present) => {
      if (present?.id === id) return undefined;
      refuseIfOpen(present);
      this.#refuseIfIncompatible(rules, version, components);
      const fields = {
        formatVersion: FORMAT_VERSION,
        id,
        version,
        maxUnavailable: maxUnavailable || 1,
        state: RUNNING,
        cordonedNodeIds: present?.cordonedNodeIds,
      };
      return { record: RolloutRecord.create(fields), event: { action: "rollout.start", detail: version } };
    });
    return this.#describe();
  }

  async get(): Promise<Rollout> {
    const rollout = this.#describe();
    await this.#parts.term.state.confirm();
    return rollout;
  }

  pause(call: Call): Promise<Rollout> {
    return this.#steer(
      call,
      "pause",
      (record) => record.state === RUNNING && { record: Object.assign(record, { state: PAUSED }) },
    );
  }

  resume(maxUnavailable: number, call: Call): Promise<Rollout> {
    checkMaxUnavailable(maxUnavailable);
    return this.#steer(call, "resume", (record) => {
      const failed = this.#driver
        .participants()
        .filter((node) => phaseOf(node, record.version) === RolloutPhase.ROLLOUT_PHASE_FAILED);
      Object.assign(record, {
        state: RUNNING,
        haltedBecause: "",
        maxUnavailable: maxUnavailable || record.maxUnavailable,
      });
      return { record, reboots: new Map(failed.slice(0, MAX_UNAVAILABLE).map(({ id }) => [id, undefined])) };
    });
  }

  abort(call: Call): Promise<Rollout> {
    return this.#steer(call, "abort", (record) => ({
      record: Object.assign(record, { state: RolloutState.ROLLOUT_STATE_ABORTED }),
    }));
  }

  /** Each node checks its own change of version again when it is updated, but a node of the first release does not. */
  #refuseIfIncompatible(rules: readonly VersionRule[], version: string, components: Components): void {
    const nodes = inTurn(this.#driver.participants()).flatMap(({ id }) => this.#parts.term.state.node(id) ?? []);
    const problem = whyNoChangesInTurn(rules, installationsOf(nodes), components);
    if (problem) throw incompatible(version, problem);
  }

  async #steer(
    call: Call,
    verb: string,
    decide: (record: RolloutRecord) => Omit<Amendment, "event"> | false,
  ): Promise<Rollout> {
    await this.#parts.store.amend(authorOf(call), (present) => {
      const record = existing(present);
      if (hasEnded(record))
        throw new RpcError(Code.FAILED_PRECONDITION, `the rollout of version ${record.version} has ended`);
      const change = decide(record);
      return change ? { ...change, event: { action: `rollout.${verb}`, detail: record.version } } : undefined;
    });
    return this.#describe();
  }

  #describe(): Rollout {
    const { id, version, state, maxUnavailable, haltedBecause } = existing(this.#parts.store.record.get());
    const nodes = inTurn(this.#driver.participants()).map((node) => {
      return { id: node.id, hostname: node.name, version: node.version, phase: phaseOf(node, version) };
    });
    return {
      id,
      version,
      state,
      maxUnavailable,
      nodes,
      detail: state === RUNNING ? this.#driver.detail : haltedBecause,
    };
  }
}
