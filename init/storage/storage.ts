// Opens the data partition at boot, or formats it at the first boot. `disk.ts` gathers the parts: the ESP (`esp.ts`),
// the data volume (`data-partition.ts`, `encryption/`) and the sources of parameters (`parameter-sources.ts`).
// `directories.ts` says where things are kept, and `state-file.ts` stores one message safely.

import { policyIn, protectionFault } from "../../lib/cluster/storage-policy.ts";
import { parseParameters } from "../../lib/parameters/parse.ts";
import type { SettingsSchema } from "../../lib/settings/schema.ts";
import { messageOf } from "../../lib/text/errors.ts";
import { NodeParameters } from "../../proto/generated/index.ts";
import { sleep, untilAborted, withDeadline } from "../runtime/clock.ts";
import { Mutex } from "../runtime/mutex.ts";
import type { Scope } from "../runtime/scope.ts";
import { until, Value, type Watchable } from "../runtime/value.ts";
import type { Directories } from "./directories.ts";
import type { Disk } from "./disk.ts";
import { recordFault } from "./encryption/disk-record.ts";
import type { Unlocking } from "./encryption/encryption.ts";
import type { Keyring } from "./encryption/keyring.ts";
import { espSource, findParameters, type ParameterSource, RESET_PARAMETERS_PATH } from "./sources/parameter-sources.ts";

/**
 * The sources are also polled, because a medium put into a drive, or a file put into a sandbox's ESP, raises no event.
 */
const LOOK_AGAIN_MS = 3000;

/** How the node's own state is kept in its directory. */
export interface StateStore<State> {
  /** Undefined only if there is none. Throws on damage. */
  load(directory: string): Promise<State | undefined>;
  create(directory: string, parameters: NodeParameters): Promise<State>;
}

/** "ready", "damaged" and "waiting-for-install" are final for this boot. */
export type BootProgress<State> =
  | { readonly phase: "opening" }
  | Unlocking
  /** The parameters have only the host name and the network that a hypervisor gives. */
  | { readonly phase: "waiting-for-parameters"; readonly problem: string; readonly parameters: NodeParameters }
  /** The machine has started from a medium, and found these. */
  | { readonly phase: "waiting-for-install"; readonly parameters: NodeParameters }
  | { readonly phase: "first-boot"; readonly parameters: NodeParameters }
  /** The parameters, if valid ones can be found, serve only to make the node reachable. */
  | { readonly phase: "damaged"; readonly problem: string; readonly parameters: NodeParameters | undefined }
  | { readonly phase: "ready"; readonly directories: Directories; readonly state: State };

/** Whether the machine is in maintenance mode. */
export const awaitsOperator = ({ phase }: BootProgress<unknown>): boolean =>
  phase === "waiting-for-parameters" || phase === "waiting-for-install";

/** Brings up /data and the node's stored state, from parameters if it has none. */
export class Storage<State> {
  /** Loads the settings by which parameters are checked. An ordinary boot reads no parameters. */
  readonly settings: () => Promise<SettingsSchema>;
  readonly #disk: Disk;
  readonly #store: StateStore<State>;
  readonly #sources: readonly ParameterSource[];
  readonly #progress = new Value<BootProgress<State>>({ phase: "opening" });
  /** Keeps a wipe request apart from the boot's own writes to the partition table and the ESP. */
  readonly #mutex = new Mutex();
  #wipeRequested = false;

  constructor(disk: Disk, store: StateStore<State>, settings: () => Promise<SettingsSchema>) {
    this.settings = settings;
    this.#disk = disk;
    this.#store = store;
    this.#sources = [espSource(disk.esp, RESET_PARAMETERS_PATH), ...disk.parameterSources];
  }

  get progress(): Watchable<BootProgress<State>> {
    return this.#progress;
  }

  /** Undefined unless the data partition is known to be encrypted. */
  get keyring(): Keyring | undefined {
    return this.#disk.data.keyring();
  }

  /**
   * A runnable that opens the storage. A failed write is thrown, and so tried again. A failed read is reported as
   * damage, and nothing is written after it.
   */
  async run(scope: Scope): Promise<void> {
    if (this.#disk.isMedium) {
      this.#progress.set({ phase: "waiting-for-install", parameters: await this.#awaitParameters(scope) });
      return scope.done();
    }
    let found: State | "blank" | "empty";
    try {
      found = await this.#open(scope);
    } catch (error) {
      scope.signal.throwIfAborted();
      return this.#reportDamage(scope, error);
    }
    const state = found === "blank" || found === "empty" ? await this.#firstBoot(scope, found === "blank") : found;
    this.#progress.set({ phase: "ready", directories: this.#disk.directories, state });
    scope.healthy();
    await this.#mutex
      .run(async () => this.#wipeRequested || this.#disk.esp.remove(RESET_PARAMETERS_PATH))
      .catch((error: unknown) => scope.log.warn(`cannot tidy the ESP: ${messageOf(error)}`));
    scope.done();
  }

  /**
   * Has the next boot blank the data partition, whatever happens to the power once this has resolved. The caller then
   * reboots. `parameters`, if given, win over every other source until the node has stored its new state.
   */
  async requestWipe(scope: Scope, parameters?: Uint8Array): Promise<void> {
    if (parameters) parseParameters("the parameters for after the reset", parameters, await this.settings());
    const { esp, data } = this.#disk;
    await this.#mutex.run(async () => {
      // The parameters go first: without the request that follows, the next boot merely removes them.
      await (parameters ? esp.write(RESET_PARAMETERS_PATH, parameters) : esp.remove(RESET_PARAMETERS_PATH));
      await data.requestWipe(scope);
      this.#wipeRequested = true;
    });
  }

  /** Adds to an operator's parameters the host name and the network that a hypervisor gives. */
  complete(given: NodeParameters): NodeParameters {
    return this.#sources.reduce((parameters, { complete }) => complete?.(parameters) ?? parameters, given);
  }

  async #open(scope: Scope): Promise<State | "blank" | "empty"> {
    const { data, directories } = this.#disk;
    const condition = await data.inspect(scope);
    if (condition === "wipe-requested") {
      scope.log.warn("wiping the data partition, as was requested");
      await this.#mutex.run(() => data.wipe(scope));
    }
    if (condition !== "in-use") return "blank";
    await data.unlock(scope, (progress) => {
      this.#progress.set(progress);
      if (progress.phase === "locked" && progress.obstacle) scope.problem(progress.obstacle);
      else scope.healthy();
    });
    await data.mount(scope);
    const state = await this.#store.load(directories.node);
    if (state !== undefined) return state;
    const traces = await directories.tracesOfUse();
    if (traces.length === 0) return "empty";
    throw new Error(`the node's state is missing, but other data is there (${traces.slice(0, 3).join(", ")})`);
  }

  async #firstBoot(scope: Scope, blank: boolean): Promise<State> {
    const { data, directories } = this.#disk;
    const parameters = await this.#awaitParameters(scope);
    if (parameters.install)
      scope.log.info("the parameters' install is not used, because the machine has started from a disk");
    this.#progress.set({ phase: "first-boot", parameters });
    scope.healthy();
    return this.#mutex.run(async () => {
      if (blank) {
        await data.format(scope, parameters);
        await data.mount(scope);
      }
      await directories.makeNodeDirectory();
      return this.#store.create(directories.node, parameters);
    });
  }

  async #awaitParameters(scope: Scope): Promise<NodeParameters> {
    const { devices, parameterSources } = this.#disk;
    for (;;) {
      const seen = devices.get();
      let problem = `no node parameters were found in: ${parameterSources.map(({ name }) => name).join("; ")}`;
      try {
        const found = await findParameters(scope, this.#sources, await this.settings());
        if (found) {
          this.checkFitness(found.parameters);
          scope.log.info("using the parameters from %s", found.source);
          return found.parameters;
        }
        problem += ". Make some with `cairnctl params bootstrap`, and give them with `cairnctl node install`";
      } catch (error) {
        scope.signal.throwIfAborted();
        problem = messageOf(error);
      }
      this.#progress.set({
        phase: "waiting-for-parameters",
        problem,
        parameters: this.complete(NodeParameters.create()),
      });
      scope.problem(problem);
      const deviceChanged = (signal: AbortSignal): Promise<true> => until(signal, devices, (now) => now !== seen);
      await withDeadline(scope.signal, LOOK_AGAIN_MS, "a new device", deviceChanged).catch(() => {});
      // Devices arrive in bursts.
      await sleep(scope.signal, 100);
    }
  }

  /**
   * The cluster checks the protection of a node that registers. A founding node has no cluster yet, so it checks itself
   * before it writes.
   */
  checkFitness(parameters: NodeParameters): void {
    const protection = this.#disk.data.protectionFor(parameters);
    const unfit = parameters.bootstrap && protectionFault(policyIn(parameters), protection);
    if (unfit) throw new Error(`cannot found the cluster: ${unfit}. Nothing was written; change the parameters`);
    const tooLarge = protection.encrypted && recordFault(parameters);
    if (tooLarge) throw new Error(tooLarge);
  }

  async #reportDamage(scope: Scope, error: unknown): Promise<void> {
    const problem = `${messageOf(error)}. Nothing was formatted: repair the disk, or write the image to it again to start anew`;
    const found = await findParameters(scope, this.#sources, await this.settings()).catch(() => undefined);
    this.#progress.set({ phase: "damaged", problem, parameters: found?.parameters });
    scope.problem(problem);
    await untilAborted(scope.signal);
  }
}
