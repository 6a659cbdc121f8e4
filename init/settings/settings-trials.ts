// A node's side of the settings that go to one node at a time. It waits for its turn, runs with the new values
// (values-in-force.ts), and keeps them only if it stays well (judge.ts) and the leader can still call it. It goes back
// by itself, so a value that cuts it off or kills it needs nobody's help.
import { join } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { updateSettings } from "../../lib/settings/core.ts";
import { messageOf } from "../../lib/text/errors.ts";
import { excerpt } from "../../lib/text/text.ts";
import { type SettingsTrial, SettingsTrialState, StoredSettingsTrial } from "../../proto/generated/index.ts";
import type { Membership } from "../membership/membership.ts";
import type { Registry } from "../registry/registry.ts";
import { isWell, ROLE_SCOPE } from "../registry/report.ts";
import { untilAborted, withDeadline } from "../runtime/clock.ts";
import { isUnder } from "../runtime/log-tree.ts";
import type { Scope } from "../runtime/scope.ts";
import type { Supervisor } from "../runtime/supervisor.ts";
import { derive, nextChange, until, Value, type Watchable } from "../runtime/value.ts";
import { StateFile } from "../storage/state-file.ts";
import { type Excused, excusedIn, Judge, ownRunnables } from "./judge.ts";
import { type Texts, ValuesInForce } from "./values-in-force.ts";

const FORMAT_VERSION = 1;
const { STATE_SETTLED, STATE_WAITING, STATE_TRYING, STATE_PASSED, STATE_REFUSED } = SettingsTrialState;
/** The node must stay well for this long, so that a program which fails soon after its start does not pass. */
const STEADY_MS = 5000;
/** This outlasts a change of leader, once the time that a node may wait before it searches is added. */
const CONTACT_MS = 45_000;
const LOOK_AGAIN_MS = 500;
const MAX_PATHS = 32;
const MAX_CAUSE = 512;

export interface TrialParts {
  readonly membership: Pick<Membership, "view" | "facts" | "store" | "connection">;
  readonly registry: Registry;
  readonly supervisor: Pick<Supervisor, "tree" | "changed">;
  readonly shutdown: { readonly requested: Watchable<unknown> };
  readonly directory: string;
}

export class SettingsTrials {
  readonly values: ValuesInForce;
  readonly report: Watchable<SettingsTrial>;
  readonly isOnTrial = new Value(false);
  readonly #parts: TrialParts;
  readonly #file: StateFile<StoredSettingsTrial>;
  /** Where the node's turn is. Undefined outside a turn. */
  readonly #turn = new Value<"trying" | "passed" | "confirmed" | undefined>(undefined);
  /** Counts the refreshes of `values`. */
  readonly #refreshes = new Value(0);
  #stored: StoredSettingsTrial;
  #refusal: { readonly values: Texts; readonly cause: string } | undefined;

  /** A damaged file loses only the knowledge of which values were tried, so they are tried again. */
  static async open({ signal, log }: Scope, parts: TrialParts): Promise<SettingsTrials> {
    const file = new StateFile(join(parts.directory, "settings"), StoredSettingsTrial, FORMAT_VERSION);
    const stored = await file.read().catch((error) => void log.warn("%s", messageOf(error)));
    return new SettingsTrials(signal, parts, file, stored ?? StoredSettingsTrial.create());
  }

  private constructor(
    signal: AbortSignal,
    parts: TrialParts,
    file: StateFile<StoredSettingsTrial>,
    stored: StoredSettingsTrial,
  ) {
    [this.#parts, this.#file, this.#stored] = [parts, file, stored];
    this.values = new ValuesInForce(parts.membership, parts.registry, { ...stored.kept });
    const tried = { ...stored.tried };
    if (stored.isTrying && stored.awaitsBoot) {
      this.values.onTrial = tried;
      this.#turn.set("trying");
    } else if (stored.isTrying || stored.cause) {
      this.#refusal = { values: tried, cause: stored.cause || "the node went down while it tried them" };
    }
    this.#refresh();
    parts.membership.store.current.subscribe(signal, () => this.#refresh());
    this.report = derive(signal, [this.#refreshes, this.#turn], () => this.#describe(), isDeepStrictEqual);
  }

  /** The leader's call. */
  advance(confirm: boolean): void {
    if (this.report.get().state === (confirm ? STATE_PASSED : STATE_WAITING))
      this.#turn.set(confirm ? "confirmed" : "trying");
  }

  async run(scope: Scope): Promise<never> {
    for (;;) {
      const seen = this.#refreshes.get();
      if (this.#turn.get()) await this.#takeTurn(scope);
      const isStale = (this.#stored.isTrying || this.#stored.cause) && !this.#refusal;
      if (isStale) await this.#save({ tried: {}, isTrying: false, cause: "" });
      else if (!isDeepStrictEqual({ ...this.#stored.kept }, this.values.kept)) await this.#save({});
      const { state, paths, cause } = this.report.get();
      if (state === STATE_SETTLED) scope.healthy();
      else if (state === STATE_REFUSED) {
        scope.problem(
          `it runs without the present ${paths.join(", ")}: ${cause}`,
          "change that, or give the node a value of its own",
        );
      } else scope.problem(`it waits for its turn to try ${paths.join(", ")}`);
      if (seen === this.#refreshes.get() && !this.#turn.get())
        await nextChange(scope.signal, [this.#refreshes, this.#turn]);
    }
  }

  #refresh(): void {
    this.isOnTrial.set(this.values.onTrial !== undefined);
    this.values.refresh();
    if (!isDeepStrictEqual(this.#refusal?.values, this.values.told)) this.#refusal = undefined;
    this.#refreshes.update((count) => count + 1);
  }

  #describe(): SettingsTrial {
    const [turn, leaves] = [this.#turn.get(), this.values.newIn(this.values.onTrial ?? this.values.told)];
    const idle = leaves.length === 0 ? STATE_SETTLED : this.#refusal ? STATE_REFUSED : STATE_WAITING;
    const state = turn ? (turn === "passed" ? STATE_PASSED : STATE_TRYING) : idle;
    return {
      state,
      digest: this.#parts.membership.view.get()?.settingsDigest ?? "",
      paths: leaves.slice(0, MAX_PATHS).map(({ path }) => path),
      reboots: leaves.some(({ setting }) => setting.trial === "boot"),
      cause: state === STATE_REFUSED ? excerpt(this.#refusal?.cause ?? "", MAX_CAUSE) : "",
    };
  }

  async #save(fields: Partial<StoredSettingsTrial>): Promise<void> {
    const stored = Object.assign(StoredSettingsTrial.create(this.#stored), { kept: this.values.kept }, fields);
    await this.#file.write(stored);
    this.#stored = stored;
  }

  async #takeTurn(scope: Scope): Promise<void> {
    const { values } = this;
    scope.problem(`it is trying ${this.report.get().paths.join(", ")}`);
    if (values.onTrial) await this.#save({ awaitsBoot: false });
    else await this.#begin(scope);
    const { excused } = this.#stored;
    const { reboots, paths } = this.report.get();
    const owners = values.newIn(values.onTrial ?? {}).map(({ owner }) => `${ROLE_SCOPE}.${owner}`);
    // In a boot, many runnables fail a few times while they wait for others.
    const judge = new Judge(excused, (name) => reboots && !owners.some((owner) => isUnder(name, owner)));
    const cause = (await this.#watch(scope, judge, !reboots)) ?? (await this.#untilConfirmed(scope));
    const tried = values.onTrial ?? {};
    if (cause) this.#refusal = { values: tried, cause };
    else values.kept = tried;
    // A refusal that costs no reboot is not stored, so the next boot tries again.
    await this.#save({ isTrying: false, awaitsBoot: false, excused: {}, tried, cause: (reboots && cause) || "" });
    values.onTrial = undefined;
    this.#turn.set("trying");
    this.#refresh();
    if (cause) {
      scope.log.warn("going back from the new %s: %s", paths.join(", "), cause);
      // The turn lasts until the node is well again, so that no other node's overlaps its recovery.
      await this.#watch(scope, new Judge(excused, () => true), false);
    } else scope.log.info("keeping the new %s", paths.join(", "));
    this.#turn.set(undefined);
  }

  /** Waits while the node is merely starting, because what is unwell when the trial begins cannot be judged. */
  async #begin({ signal }: Scope): Promise<void> {
    const { supervisor, registry } = this.#parts;
    const isCalm = (): boolean => {
      const own = ownRunnables(supervisor.tree());
      return own.every(isWell) || own.some(({ problem }) => problem);
    };
    await withDeadline(signal, this.#limitMs(), "calm", (own) => until(own, supervisor.changed, isCalm)).catch(() =>
      signal.throwIfAborted(),
    );
    const [tree, tried] = [supervisor.tree(), this.values.told];
    const leaves = this.values.newIn(tried);
    const isIdle = (name: string): boolean =>
      !tree.some((each) => each.name === `${ROLE_SCOPE}.${name}`) && !leaves.some(({ owner }) => owner === name);
    const excused: Excused = excusedIn(tree, registry.plugins.map(({ name }) => name).filter(isIdle));
    const awaitsBoot = leaves.some(({ setting }) => setting.trial === "boot");
    await this.#save({ tried, isTrying: true, awaitsBoot, excused, cause: "" });
    this.values.onTrial = tried;
    this.#refresh();
  }

  #limitMs(): number {
    return updateSettings.read(this.#parts.membership.view.get()?.configuration).trial_timeout_seconds * 1000;
  }

  /** Resolves once the node has been well for a while, or else with why it is not. */
  async #watch({ signal }: Scope, judge: Judge, isLive: boolean): Promise<string | undefined> {
    const { supervisor, membership, shutdown } = this.#parts;
    const startedAt = performance.now();
    for (let [wellSince, heardAt] = [startedAt, startedAt]; ; ) {
      if (shutdown.requested.get()) await untilAborted(signal);
      const [now, { failure, lack }] = [performance.now(), judge.look(supervisor.tree())];
      if (failure) return failure;
      if (isLive && !isDeepStrictEqual(this.values.onTrial, this.values.told)) return "they were changed again";
      if (membership.connection.confirmed.get()) heardAt = now;
      const silenceMs = CONTACT_MS + membership.connection.searchSpreadMs;
      if (isLive && now - heardAt > silenceMs) return "the node lost contact with the cluster";
      if (!lack && now - wellSince >= STEADY_MS) return undefined;
      if (lack && now - startedAt > this.#limitMs())
        return `it was not well within ${this.#limitMs() / 1000} s: ${lack}`;
      await nextChange(signal, [supervisor.changed], LOOK_AGAIN_MS);
      if (lack) wellSince = performance.now();
    }
  }

  async #untilConfirmed({ signal }: Scope): Promise<string | undefined> {
    this.#turn.set("passed");
    const confirmed = (own: AbortSignal) => until(own, this.#turn, (turn) => turn === "confirmed");
    return withDeadline(signal, CONTACT_MS, "the leader", confirmed).then(
      () => undefined,
      () => {
        signal.throwIfAborted();
        return `no call from outside reached the node within ${CONTACT_MS / 1000} s, or the leader lost an operator or a node`;
      },
    );
  }
}
