// Takes a rotation through its steps. A step is stored as done only once every node that it needs has proved to follow
// it, so any leader goes on by repeating the first step that is not.
import {
  type LeaderContext,
  poll,
  type RotatableKey,
  type RotationContext,
  type RotationStep,
  retry,
  type Scope,
  type StepProof,
  sleep,
  until,
} from "cairn-os/plugin";
import { Health, type Node, NodeState, type StartRotationRequest, Timestamp } from "cairn-os/plugin/messages";
import { entryOf, fromMillis, sameBytes, toMillis } from "cairn-os/plugin/rpc";
import { messageOf } from "cairn-os/plugin/text";
import { CURATOR, copyOf, termOf, withAccess } from "../curator/api.ts";
import { presentKey, type RotationRecord } from "./record.ts";
import { MAX_NAMED_NODES, named } from "./requests.ts";

/** The nodes are polled, because thousands of reports arrive in a step and each look at them reads all. */
const lookAgainMs = (pauses: number): number => Math.min(1000, 50 + pauses * 25);
const RETRY_MS = 1000;

export interface Progress {
  step: string;
  waitingFor: string;
  awayNodes: string[];
}

export class Driver {
  readonly progress: Progress = { step: "", waitingFor: "", awayNodes: [] };
  readonly #context: LeaderContext<unknown>;
  readonly #record: RotationRecord;
  readonly #keys: readonly RotatableKey[];

  constructor(context: LeaderContext<unknown>, record: RotationRecord, keys: readonly RotatableKey[]) {
    this.#context = context;
    this.#record = record;
    this.#keys = keys;
  }

  async run(scope: Scope): Promise<never> {
    for (scope.healthy(); ; ) {
      Object.assign(this.progress, { step: "", waitingFor: "", awayNodes: [] });
      const name = await until(scope.signal, this.#record.current, presentKey);
      const { request, stepsDone } = this.#record.current.get();
      const key = this.#keys.find((each) => each.name === name);
      if (!key || !request) throw new Error(`this node's image cannot rotate ${name}; have another node lead`);
      const step = (await key.load()).steps[stepsDone];
      if (!step) await this.#finish(scope, name);
      else {
        if (stepsDone === 0) await this.#noteFormerMembers();
        scope.log.info("rotating %s: %s", name, step.name);
        await this.#take(scope, step, request);
      }
    }
  }

  async #take({ signal }: Scope, step: RotationStep, request: StartRotationRequest): Promise<void> {
    this.progress.step = step.name;
    await this.#awaitNodes(signal, step, ({ health }) => health === Health.HEALTHY);
    const context: RotationContext = {
      signal,
      caExpires: request.caLifetime ? new Date(Date.now() + toMillis(request.caLifetime)) : undefined,
      owner: { publicKey: request.ownerPublicKey, claimSecret: request.claimSecret },
      use: this.#context.use,
      nodes: this.#context.nodes,
      publish: (nodeId, role, data) => this.#publish(nodeId, role, data),
      fence: this.#context.fence,
      waitFor: (what) => Object.assign(this.progress, { waitingFor: what }),
    };
    const onFailure = (error: unknown): void => context.waitFor(`another try, after: ${messageOf(error)}`);
    const proof = await retry(signal, RETRY_MS, () => step.apply(context), onFailure);
    const skipped = await this.#awaitNodes(signal, step, proof);
    if (step.settleMs && this.#nodesOf(step).length > 0) {
      context.waitFor(`programs to read the change, which takes ${step.settleMs / 1000} s`);
      await sleep(signal, step.settleMs);
    }
    await this.#record.change((record) => {
      record.stepsDone++;
      record.skippedNodes = [...new Set([...record.skippedNodes, ...skipped])].slice(0, MAX_NAMED_NODES);
    });
  }

  #publish(nodeId: string, role: string, data: Uint8Array): Promise<void> {
    const { state } = termOf(this.#context);
    return state.change(CURATOR, () => {
      const known = state.records.get(nodeId);
      const record = known && copyOf(known);
      const held = record && entryOf(record.node.roles, role);
      if (!held || sameBytes(held.data, data)) return undefined;
      held.data = data;
      return { node: record };
    });
  }

  #nodesOf(step: RotationStep): Node[] {
    return this.#context.nodes().filter((node) => node.state === NodeState.NODE_STATE_UP && step.involves(node));
  }

  /** Resolves to the hostnames of the nodes that it has not waited for. */
  #awaitNodes(signal: AbortSignal, step: RotationStep, proof: StepProof): Promise<string[]> {
    return poll(signal, lookAgainMs, () => {
      const lacking = this.#nodesOf(step).filter((node) => !proof(node));
      const away = lacking.filter(({ health }) => health === Health.HEARTBEAT_TIMEOUT);
      const present = lacking.filter(({ health }) => health !== Health.HEARTBEAT_TIMEOUT);
      const skips = this.#record.current.get().request?.skipAwayNodes;
      const awayNodes = away.map(({ hostname }) => hostname).sort();
      const causes = [
        present.length > 0 && named(present),
        away.length > 0 && !skips && `${named(away)} to come back`,
      ].filter(Boolean);
      Object.assign(this.progress, { waitingFor: causes.join("; "), awayNodes: awayNodes.slice(0, MAX_NAMED_NODES) });
      return causes.length === 0 && awayNodes;
    });
  }

  /** A node that leaves the control plane later than this may know the new key too. */
  #noteFormerMembers(): Promise<void> {
    return this.#record.change((record) => {
      if (record.keyHasBegun) return;
      Object.assign(record, { keyHasBegun: true, leftBefore: record.formerMembers.map(({ nodeId }) => nodeId) });
    });
  }

  async #finish({ log }: Scope, name: string): Promise<void> {
    const [{ state }, now] = [termOf(this.#context), Timestamp.create(fromMillis(Date.now()))];
    const { request, keysDone } = this.#record.current.get();
    const isLast = keysDone + 1 === request?.keys.length;
    await state.change(CURATOR, () => ({
      ...(isLast && { cluster: withAccess(state.cluster, (access) => Object.assign(access, { rotatedAt: now })) }),
      event: { action: "cluster.rotated", detail: name },
    }));
    await this.#record.change((record) => {
      for (const former of record.formerMembers.filter(({ nodeId }) => record.leftBefore.includes(nodeId))) {
        former.keys = former.keys.filter((key) => key !== name);
      }
      record.formerMembers = record.formerMembers.filter(({ keys }) => keys.length > 0);
      record.rotatedAt[name] = now;
      Object.assign(record, { keysDone: record.keysDone + 1, stepsDone: 0, keyHasBegun: false, leftBefore: [] });
    });
    log.info("rotated %s", name);
  }
}
