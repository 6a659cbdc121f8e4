import {
  type Application,
  type Judgement,
  type LeaderContext,
  type LeaderTask,
  type RoleRemoval,
  until,
  Value,
} from "cairn-os/plugin";
import { excerpt } from "cairn-os/plugin/text";

const MAX_WARNINGS = 16;
const MAX_WARNING_LENGTH = 512;

/** What the curator asks of the plugins' leader work during one term. */
export class LeaderHooks {
  readonly #tasks: readonly LeaderTask[];
  readonly #contexts = new Value<ReadonlyMap<string, LeaderContext<unknown>>>(new Map());
  readonly #warnings = new Set<() => readonly string[]>();

  constructor(tasks: readonly LeaderTask[]) {
    this.#tasks = tasks;
  }

  started({ name }: LeaderTask, context: LeaderContext<unknown>): void {
    this.#contexts.update((contexts) => new Map(contexts).set(name, context));
  }

  /** Waits for a plugin whose store is still being read, so that no removal slips through at the start of a term. */
  async objection(removal: RoleRemoval): Promise<string | undefined> {
    for (const { name, work } of this.#tasks.filter(({ work }) => work.admitRemoval)) {
      const context = await until(removal.signal, this.#contexts, (contexts) => contexts.get(name));
      const reason = await work.admitRemoval?.(removal, context);
      if (reason) return reason;
    }
    return undefined;
  }

  async judgement(
    hook: "admitNode" | "admitUnlock",
    signal: AbortSignal,
    application: Application,
  ): Promise<Judgement> {
    for (const { name, work } of this.#tasks.filter(({ work }) => work[hook])) {
      const context = await until(signal, this.#contexts, (contexts) => contexts.get(name));
      const judgement = await work[hook]?.(application, context);
      if (judgement) return judgement;
    }
    return {};
  }

  addWarnings(signal: AbortSignal, read: () => readonly string[]): void {
    signal.throwIfAborted();
    this.#warnings.add(read);
    signal.addEventListener("abort", () => this.#warnings.delete(read), { once: true });
  }

  warnings(): string[] {
    return [...this.#warnings].flatMap((read) =>
      read()
        .slice(0, MAX_WARNINGS)
        .map((text) => excerpt(text, MAX_WARNING_LENGTH)),
    );
  }
}
