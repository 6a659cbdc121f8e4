// The controller manager and the scheduler. Every controller runs both, and the holder of each one's lease acts.
import { createSecureContext } from "node:tls";
import {
  type Child,
  type Document,
  poll,
  type Scope,
  until,
  type Watchable,
  withDeadline,
  writeAtomically,
} from "cairn-os/plugin";
import type { PrivilegedNode } from "cairn-os/plugin/control-plane";
import { messageOf } from "cairn-os/plugin/text";
import { checkHealth, type Identity, ignoring, readEndpoint, runProgram } from "../kubernetes-client/api.ts";
import { featureGatesOf } from "../kubernetes-node/api.ts";
import type { KubernetesApi } from "./api.ts";
import { controllerManagerArguments, PORTS, schedulerArguments, type Tuning } from "./arguments.ts";
import { LOOPBACK, type Paths } from "./files.ts";
import type { ControllerKeys } from "./keys.ts";
import { Lease } from "./lease.ts";
import { restartAfter } from "./planned-restart.ts";
import { schedulerConfiguration } from "./policies.ts";
import { watchSchedulerLease } from "./scheduler-takeover.ts";
import settings from "./settings.ts";

const ARGUMENTS = { "controller-manager": controllerManagerArguments, scheduler: schedulerArguments };
const ASK_MS = 3000;
const RELEASE_MS = 15_000;
/** A program that waits for a lease tries to take it at least every 9 s. */
const SUCCESSOR_MS = 10_000;
const LOOK_AGAIN_MS = 250;

type Input = Tuning & { readonly configuration?: Document | undefined; readonly keys: string };

export interface ElectedOptions {
  readonly view: PrivilegedNode["view"];
  readonly path: Paths;
  readonly keys: ControllerKeys;
  ca(): string;
  readonly oomScore: number;
  readonly api: Pick<KubernetesApi, "status" | "client">;
  metricsReader(): Promise<Identity>;
  readonly nodeId: string;
  readonly hasOtherControllers: Watchable<boolean>;
  isInQuorum(nodeId: string): Promise<boolean>;
}

export class ElectedProgram {
  readonly #name: keyof typeof PORTS;
  readonly #options: ElectedOptions;
  readonly #lease: Lease;
  readonly #child: Pick<Child, "stop">;
  /** The lease's name for the run that was stopped for a restart, if that run held the lease. */
  #formerHolder = "";

  constructor(scope: Scope, name: keyof typeof PORTS, options: ElectedOptions) {
    this.#name = name;
    this.#options = options;
    this.#lease = new Lease(`kube-${name}`, options.api.client);
    const read = (): Input => {
      const configuration = options.view.get()?.configuration;
      const { scheduler, controller_manager } = settings.read(configuration);
      const given = name === "scheduler" ? scheduler : controller_manager;
      return { ...given, gates: featureGatesOf(configuration), keys: options.keys.written.get().digest };
    };
    const noteHolder = async ({ signal }: Scope): Promise<void> => {
      const asking = withDeadline(signal, ASK_MS, "the lease", (limited) => this.#holderIfOwn(limited));
      this.#formerHolder = await asking.catch(() => this.#formerHolder);
    };
    // With new keys the API server restarts first, and the question would then go unanswered.
    options.keys.wanted.subscribe(scope.signal, () => void noteHolder(scope));
    const inputs = { sources: [options.view, options.keys.written], read };
    this.#child = restartAfter(scope, name, inputs, noteHolder, (own, input) => this.#run(own, input));
  }

  /** Stops the program while the API server still runs. If it held the lease, another can then take that at once. */
  async handOver({ signal, log }: Scope): Promise<void> {
    if (!this.#options.api.status.get().ready) return;
    try {
      const held = await withDeadline(signal, RELEASE_MS, "its release", (limited) => this.#stopAndRelease(limited));
      if (!held || !this.#options.hasOtherControllers.get()) return;
      await withDeadline(signal, SUCCESSOR_MS, "another controller to take it", async (limited) => {
        await poll(limited, LOOK_AGAIN_MS, async () => Boolean(await this.#lease.holder(limited)));
      });
      log.info("handed over the lease of kube-%s", this.#name);
    } catch (error) {
      log.warn("the lease of kube-%s was not handed over: %s", this.#name, messageOf(error));
    }
  }

  #url(path: string): string {
    return `https://${LOOPBACK}:${PORTS[this.#name]}${path}`;
  }

  /** The lease names its holder by a hostname, which two nodes may share, so the program is asked whether it leads. */
  async #holderIfOwn(signal: AbortSignal): Promise<string> {
    const { certificate: cert, key } = await this.#options.metricsReader();
    const reader = createSecureContext({ ca: this.#options.ca(), cert, key });
    // The program asks the API server who may read. That fails once if it finds just then that its certificate is new.
    const read = () => readEndpoint(signal, this.#url("/metrics"), reader).catch(ignoring(500));
    const metrics = await poll(signal, LOOK_AGAIN_MS, read);
    const leads = metrics.includes(`\nleader_election_master_status{name="kube-${this.#name}"} 1\n`);
    return leads ? this.#lease.holder(signal) : "";
  }

  async #stopAndRelease(signal: AbortSignal): Promise<boolean> {
    const holder = await this.#holderIfOwn(signal);
    if (!(await this.#child.stop())) throw new Error("the program has not stopped");
    if (holder) await this.#lease.release(signal, holder);
    return holder !== "";
  }

  async #run(scope: Scope, input: Input): Promise<never> {
    const { path, ca, keys, oomScore, api } = this.#options;
    // If it started earlier, the program would only wait for the API server and slow that server's start.
    await until(scope.signal, api.status, ({ ready }) => ready);
    if (this.#formerHolder) await this.#lease.release(scope.signal, this.#formerHolder).catch(() => {});
    // The lease is read before the program starts, so that the program's taking it counts as a renewal.
    this.#lease.forget();
    await this.#lease.holder(scope.signal).catch(() => {});
    const trust = createSecureContext({ ca: ca() });
    let hasWorked = this.#name === "scheduler";
    const probe = async (signal: AbortSignal): Promise<void> => {
      await checkHealth(signal, this.#url("/healthz"), trust);
      keys.isReady(this.#name, input.keys);
      await this.#lease.check(signal);
      // In a new cluster, no pod is admitted until some controller manager has made this service account.
      if (!hasWorked) await api.client.get(signal, "/api/v1/namespaces/default/serviceaccounts/default");
      hasWorked = true;
    };
    if (input.configuration) {
      const configuration = schedulerConfiguration(input.configuration, path("scheduler.kubeconfig"));
      await writeAtomically(path("scheduler.json"), JSON.stringify(configuration));
    }
    const args = ARGUMENTS[this.#name](path, input);
    let pid: number | undefined;
    const onStart = (started: number): void => {
      pid = started;
    };
    const running = runProgram(scope, { command: `kube-${this.#name}`, args, oomScore, probe, onStart });
    if (this.#name !== "scheduler") return running;
    const successor = await Promise.race([running, this.#watchLease(scope)]);
    // Left alone, it would go on until its renew deadline. On SIGTERM it would clear its successor's lease.
    if (pid) process.kill(pid, "SIGKILL");
    throw new Error(`${successor} has taken its lease`);
  }

  async #watchLease(scope: Scope): Promise<string> {
    const { nodeId, api, hasOtherControllers, isInQuorum } = this.#options;
    await until(scope.signal, hasOtherControllers, (has) => has);
    const holderIfOwn = (signal: AbortSignal): Promise<string> => this.#holderIfOwn(signal);
    return watchSchedulerLease(scope, { nodeId, api: api.client, holderIfOwn, isInQuorum });
  }
}
