import { randomUUID } from "node:crypto";
import { type Call, noSlots } from "../../init/plugin.ts";
import { splitUpload } from "../../lib/bundle/pieces.ts";
import { checkFit, openBundle } from "../../lib/bundle/reader.ts";
import { messageOf } from "../../lib/errors.ts";
import { Code, RpcError, refuseFaults } from "../../lib/rpc/status.ts";
import {
  Health,
  type Rollout,
  RolloutBundlesRpc,
  RolloutPhase,
  RolloutRecord,
  RolloutState,
  type StartRolloutRequest,
} from "../../proto/generated/index.ts";
import { authorOf } from "../curator/api.ts";
import type { Driver, DriverParts } from "./driver.ts";
import { calling } from "./node-calls.ts";
import { inTurn, phaseOf } from "./plan.ts";
import { type Amendment, FORMAT_VERSION, hasEnded, isOpen } from "./rollout-ledger.ts";

/** Forgetting this many failures still fits into one etcd transaction. */
const MAX_UNAVAILABLE = 100;
const { ROLLOUT_STATE_RUNNING: RUNNING, ROLLOUT_STATE_PAUSED: PAUSED } = RolloutState;

function checkMaxUnavailable(count: number): void {
  if (count > MAX_UNAVAILABLE) refuseFaults([`max_unavailable is ${count}; the limit is ${MAX_UNAVAILABLE}`]);
}

function refuseIfOpen(record: RolloutRecord | undefined): void {
  if (!record || !isOpen(record)) return;
  throw new RpcError(Code.FAILED_PRECONDITION, `the rollout of version ${record.version} is under way; abort it first`);
}

function existing(record: RolloutRecord | undefined): RolloutRecord {
  if (!record) throw new RpcError(Code.NOT_FOUND, "this cluster has had no rolling update");
  return record;
}

/** What operators ask of rollouts, on the leader. */
export class Commands {
  readonly #parts: DriverParts;
  readonly #driver: Driver;
  #receiving = false;

  constructor(parts: DriverParts, driver: Driver) {
    this.#parts = parts;
    this.#driver = driver;
  }

  async start(requests: AsyncIterable<StartRolloutRequest>, call: Call): Promise<Rollout> {
    const { node, term, ledger, bundles } = this.#parts;
    if (node.sandbox) throw noSlots();
    refuseIfOpen(ledger.record.get());
    if (this.#receiving) throw new RpcError(Code.ABORTED, "another bundle is being uploaded");
    this.#receiving = true;
    try {
      const { first, pieces } = await splitUpload(requests, call.signal);
      checkMaxUnavailable(first.maxUnavailable);
      const bundle = await openBundle(pieces);
      checkFit(bundle, term.state.configuration.get().updateConfig?.trustedKeys ?? []);
      const [id, { version }] = [randomUUID(), bundle.manifest];
      await bundles.keep(id, bundle);
      await this.#replicate(id, call.signal);
      const maxUnavailable = first.maxUnavailable || 1;
      await ledger.amend(authorOf(call), (present) => {
        refuseIfOpen(present);
        const record = RolloutRecord.create({
          formatVersion: FORMAT_VERSION,
          id,
          version,
          maxUnavailable,
          state: RUNNING,
        });
        return { record, event: { action: "rollout.start", detail: version } };
      });
    } finally {
      this.#receiving = false;
    }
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

  async #steer(
    call: Call,
    verb: string,
    decide: (record: RolloutRecord) => Omit<Amendment, "event"> | false,
  ): Promise<Rollout> {
    await this.#parts.ledger.amend(authorOf(call), (present) => {
      const record = existing(present);
      if (hasEnded(record))
        throw new RpcError(Code.FAILED_PRECONDITION, `the rollout of version ${record.version} has ended`);
      const change = decide(record);
      return change ? { ...change, event: { action: `rollout.${verb}`, detail: record.version } } : undefined;
    });
    return this.#describe();
  }

  /** With copies on a majority, every future leader can reach one. */
  async #replicate(rolloutId: string, signal: AbortSignal): Promise<void> {
    const { node, term } = this.#parts;
    const members = term.state.directory.get().nodes.filter(({ forwards }) => forwards);
    const failures: string[] = [];
    const copy = async (member: (typeof members)[number]): Promise<void> => {
      const record = term.state.node(member.id);
      try {
        if (!record || term.presence.healthOf(record) === Health.HEARTBEAT_TIMEOUT)
          throw new Error("it sends no heartbeat");
        await calling(node, member, (channel) =>
          channel.unary(RolloutBundlesRpc.holdBundle, { rolloutId }, { signal }),
        );
      } catch (error) {
        failures.push(`${record?.hostname ?? member.id}: ${messageOf(error)}`);
      }
    };
    await Promise.all(members.filter(({ id }) => id !== node.id).map(copy));
    signal.throwIfAborted();
    if (failures.length < members.length / 2) return;
    throw new RpcError(
      Code.FAILED_PRECONDITION,
      `too few control-plane nodes took a copy of the bundle: ${failures.join("; ")}`,
    );
  }

  #describe(): Rollout {
    const { id, version, state, maxUnavailable, haltedBecause } = existing(this.#parts.ledger.record.get());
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
