// Decides from the supervisor's tree whether a node is well with new settings.
import { LEADER_WORK_PREFIX } from "../registry/leader-work.ts";
import { isWell, ROLE_SCOPE } from "../registry/report.ts";
import { isUnder } from "../runtime/log-tree.ts";
import type { RunnableStatus } from "../runtime/scope.ts";

export const TRIAL_RUNNABLE = "settings-trial";
/** One failure may be a side effect, as when a program loses a lease while its server restarts. */
const FAILURES = 3;

/** The latest failure of each runnable that was unwell before the trial, by its name. */
export type Excused = Readonly<Record<string, string>>;

/** Leader work is the cluster's, so it says nothing of the node that happens to run it. */
export const ownRunnables = (tree: readonly RunnableStatus[]): RunnableStatus[] =>
  tree.filter(({ name }) => name !== TRIAL_RUNNABLE && !name.includes(`.${LEADER_WORK_PREFIX}`));

/** Plugins that do not run yet are excused too, because one may be starting for a role that came at the same time. */
export function excusedIn(tree: readonly RunnableStatus[], idlePlugins: readonly string[]): Excused {
  const unwell = ownRunnables(tree).filter((runnable) => !isWell(runnable) && runnable.name !== ROLE_SCOPE);
  return Object.fromEntries([
    ...idlePlugins.map((name) => [`${ROLE_SCOPE}.${name}`, ""]),
    ...unwell.map(({ name, lastError = "" }) => [name, lastError]),
  ]);
}

export interface Finding {
  /** Why the settings are refused at once, if they are. */
  readonly failure: string | undefined;
  /** What is not well yet, if anything. */
  readonly lack: string | undefined;
}

export class Judge {
  readonly #excused: Excused;
  readonly #mayFail: (name: string) => boolean;
  /** The fewest restarts that each runnable has shown. One that is replaced counts from zero again. */
  readonly #restarts = new Map<string, number>();

  /** The failures of a runnable for which `mayFail` holds are no reason to refuse, if it recovers in time. */
  constructor(excused: Excused, mayFail: (name: string) => boolean) {
    this.#excused = excused;
    this.#mayFail = mayFail;
  }

  look(tree: readonly RunnableStatus[]): Finding {
    const own = ownRunnables(tree);
    const keepsFailing = ({ name, state, restarts, lastError }: RunnableStatus): boolean => {
      const before = Math.min(restarts, this.#restarts.get(name) ?? restarts);
      this.#restarts.set(name, before);
      const isNew = lastError !== this.#excused[name] && !this.#mayFail(name);
      return state === "backoff" && restarts - before + 1 >= FAILURES && isNew;
    };
    const [failing] = own.filter(keepsFailing);
    const excused = Object.keys(this.#excused);
    const unwell = own.filter((each) => !isWell(each) && !excused.some((name) => isUnder(each.name, name)));
    const first =
      unwell.find(({ lastError, problem }) => problem && problem === lastError) ??
      unwell.find(({ problem }) => problem);
    const lacking = first ?? unwell.at(-1);
    return { failure: failing?.lastError, lack: lacking && `${lacking.name}: ${lacking.problem ?? lacking.state}` };
  }
}
