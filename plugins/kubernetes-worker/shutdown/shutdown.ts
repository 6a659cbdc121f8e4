// Drains and stops the pods when the node goes down or loses the role. self-drain.ts moves pods to other nodes.
// pod-stop.ts stops the remaining ones through containerd (cri.ts), in the order that stop-order.ts decides.
import { type Child, retry, type Scope, type ShutdownReporter, until, Value, withDeadline } from "cairn-os/plugin";
import type { PrivilegedNode } from "cairn-os/plugin/control-plane";
import { messageOf } from "cairn-os/plugin/text";
import { type KubernetesClient, liftCordon } from "../../kubernetes-client/api.ts";
import { WORKER_ROLE } from "../../kubernetes-names/api.ts";
import { type KubernetesNode, shutdownGraceMs } from "../../kubernetes-node/api.ts";
import { hasRunContainers, stopPods } from "./pod-stop.ts";
import { learnPodTraits } from "./pod-traits.ts";
import { drainSelf } from "./self-drain.ts";
import type { PodTraits } from "./stop-order.ts";

const UNCORDON_MS = 10_000;
const RETRY_MS = 2000;

interface Needs {
  readonly node: PrivilegedNode;
  readonly place: KubernetesNode;
}

const hasLostRole = ({ facts }: PrivilegedNode): boolean => facts.get()?.roles.has(WORKER_ROLE) === false;

/**
 * The `drain` hook. It waits only when the role is lost, because a shutdown has stopped the pods already, and a restart
 * of the plugin leaves them running.
 */
export async function waitForPods({ signal }: Scope, { node, place }: Needs): Promise<void> {
  if (hasLostRole(node)) await until(signal, place.hasPods, (hasPods) => !hasPods);
}

/** This is made when the worker starts, because pods may be running before any API server has answered. */
export class PodShutdown {
  readonly #scope: Scope;
  readonly #needs: Needs;
  readonly #traits = new Map<string, PodTraits>();
  #api: KubernetesClient | undefined;
  #kubelet: Pick<Child, "stop"> | undefined;
  #stopped: Promise<void> | undefined;
  /** Set from a cancelled drain until its cordon is lifted, or the next drain begins. */
  readonly #owesUncordon = new Value(false);

  constructor(scope: Scope, needs: Needs) {
    const { node, place } = needs;
    this.#scope = scope;
    this.#needs = needs;
    const drained = { id: node.id, name: place.nodeName, api: () => this.#api, members: () => place.members.get() };
    node.registerWorkloads(scope, {
      drain: (signal, request) => {
        this.#owesUncordon.set(false);
        return drainSelf(signal, drained, request);
      },
      cancelDrain: () => this.#cancelDrain(),
      stop: (signal, reporter) => this.#stop(signal, reporter),
      stopDeadlineMs: () => this.#limitMs(),
      mayRemain: hasRunContainers,
    });
    place.hasPods.set(true);
    scope.defer(() => place.hasPods.set(false));
    scope.run("removal", (own) => this.#stopOnRemoval(own));
    scope.run("uncordon", (own) => this.#uncordon(own));
  }

  /** Supplies the API client, which has the kubelet's certificate. */
  connect(api: KubernetesClient): void {
    this.#api = api;
    this.#scope.run("pod-traits", (own) => learnPodTraits(own, api, this.#traits));
  }

  /** Starts the kubelet, unless the pods are already being stopped. */
  startKubelet(start: () => Pick<Child, "stop">): void {
    if (!this.#stopped) this.#kubelet = start();
  }

  #limitMs(): number {
    return shutdownGraceMs(this.#needs.node.view.get()?.configuration);
  }

  #cancelDrain(): Promise<string | undefined> {
    this.#owesUncordon.set(true);
    const lifted = (signal: AbortSignal): Promise<boolean> => until(signal, this.#owesUncordon, (owes) => !owes);
    return withDeadline(this.#scope.signal, UNCORDON_MS, "the uncordon", lifted).then(
      () => undefined,
      () => "if the node was cordoned it still is, until Kubernetes lets it lift that",
    );
  }

  /** A shutdown during a removal joins the stop that is under way. */
  #stop(signal: AbortSignal, reporter: ShutdownReporter): Promise<void> {
    const { node, place } = this.#needs;
    const stop = async (): Promise<void> => {
      await this.#kubelet?.stop();
      const { externalAddress: nodeAddress } = node.status.get();
      const pods = {
        api: this.#api,
        nodeName: this.#needs.place.nodeName,
        nodeAddress,
        traits: this.#traits,
        limitMs: this.#limitMs(),
      };
      await stopPods(signal, { ...reporter, ...pods });
    };
    this.#stopped ??= stop().finally(() => place.hasPods.set(false));
    return this.#stopped;
  }

  async #stopOnRemoval(scope: Scope): Promise<void> {
    const { signal, log } = scope;
    scope.healthy();
    await until(signal, this.#needs.node.facts, () => hasLostRole(this.#needs.node));
    const warn = (message: string): void => log.warn("%s", message);
    await this.#stop(signal, { waitFor: (what) => log.info("waiting for %s", what), warn }).catch((error) =>
      warn(`the pods were not stopped gracefully: ${messageOf(error)}`),
    );
    scope.done();
  }

  /** Keeps trying, because what made the drain fail may also refuse the uncordon. */
  async #uncordon(scope: Scope): Promise<never> {
    for (;;) {
      if (!this.#owesUncordon.get()) scope.healthy();
      await until(scope.signal, this.#owesUncordon, (owes) => owes);
      await retry(
        scope.signal,
        RETRY_MS,
        async () => {
          if (this.#api && this.#owesUncordon.get())
            await liftCordon(scope.signal, this.#api, this.#needs.place.nodeName, "shutdown");
        },
        (error) =>
          scope.problem(`the node may still be cordoned after a drain that failed; trying again: ${messageOf(error)}`),
      );
      this.#owesUncordon.set(false);
    }
  }
}
