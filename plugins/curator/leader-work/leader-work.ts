// Runs the work that plugins declare for the leader: for each term a store, the plugin's own task, its RPCs, and the
// removal of what it keeps about deleted nodes.
import { isDeepStrictEqual } from "node:util";
import { derive, type LeaderContext, type LeaderTask, type Scope, until, Value, withDeadline } from "cairn-os/plugin";
import {
  type AnyHandler,
  type ControlPlaneHost,
  handlerOf,
  LEADER_WORK_PREFIX,
  responsesOf,
} from "cairn-os/plugin/control-plane";
import { type Call, Code, type Method, type Rpc, RpcError } from "cairn-os/plugin/rpc";
import type { Curator, Term } from "../api.ts";
import type { LeaderHooks } from "./leader-hooks.ts";
import { PluginStore, STORE_LIMITS } from "./plugin-store.ts";

const NODE_KEYS = "nodes/";
/** A call that arrives at the start of a term waits this long for the plugin to serve it. */
const START_MS = 5000;

type HookedTerm = Term & { readonly hooks: LeaderHooks };
type Host = Pick<ControlPlaneHost, "leaderTasks" | "use">;

export class LeaderWorkRunner {
  readonly #host: Host;
  /** By an RPC's path. */
  readonly #handlers = new Value<ReadonlyMap<string, AnyHandler>>(new Map());

  /** Registers the plugins' RPCs on this node until `scope` stops, whether or not the node leads. */
  constructor(scope: Scope, curator: Pick<Curator, "serve">, host: Host) {
    this.#host = host;
    for (const { name: plugin, work } of host.leaderTasks) {
      for (const rpc of work.serves ?? []) {
        const handlers = Object.entries(rpc).map(([name, method]) => [
          name,
          this.#handlerFor(plugin, method as Method),
        ]);
        curator.serve(scope, rpc, () => Object.fromEntries(handlers));
      }
    }
  }

  /** Starts every plugin's work in a scope that ends with the term. */
  run(scope: Scope, term: HookedTerm): void {
    for (const task of this.#host.leaderTasks) {
      scope.run(LEADER_WORK_PREFIX + task.name, async (own) => {
        const store = await PluginStore.load(term.state, task.name);
        const context = this.#contextOf(own, term, task, store);
        term.hooks.started(task, context);
        own.run("deleted-nodes", (child) => forgetDeletedNodes(child, term, task, store, context));
        own.run("work", async (child) => {
          await task.work.start?.(child, context);
          child.done();
        });
        own.done();
      });
    }
  }

  #handlerFor(plugin: string, method: Method): AnyHandler {
    const handlers = this.#handlers;
    return handlerOf(method, async function* (request: unknown, call: Call) {
      const handler = await withDeadline(call.signal, START_MS, "it", (signal) =>
        until(signal, handlers, (now) => now.get(method.path)),
      ).catch(() => {
        const cause = `the plugin ${plugin} does not serve this call now; "cairnctl cluster health" may say why`;
        throw new RpcError(Code.UNAVAILABLE, cause);
      });
      yield* responsesOf(method, handler, request, call);
    });
  }

  #serve({ signal }: Scope, { name, work }: LeaderTask, rpc: Rpc, handlers: Record<string, unknown>): void {
    signal.throwIfAborted();
    const declared = (work.serves ?? []).flatMap((each) => Object.values(each).map(({ path }) => path));
    const added = new Map(Object.entries(rpc).map(([key, { path }]) => [path, handlers[key] as AnyHandler]));
    for (const path of added.keys()) {
      if (!declared.includes(path)) throw new Error(`${path} is not among the RPCs that ${name} says it serves`);
      if (this.#handlers.get().has(path)) throw new Error(`${path} is already served`);
    }
    this.#handlers.update((now) => new Map([...now, ...added]));
    const withdraw = (): void => this.#handlers.update((now) => new Map([...now].filter(([path]) => !added.has(path))));
    signal.addEventListener("abort", withdraw, { once: true });
  }

  #contextOf({ signal }: Scope, term: HookedTerm, task: LeaderTask, store: PluginStore): LeaderContext<unknown> {
    const { state } = term;
    const read = (): unknown => task.settingsIn(state.secretConfiguration.get());
    return {
      store,
      settings: derive(signal, [state.secretConfiguration], read, isDeepStrictEqual),
      nodes: () => [...state.records.values()].flatMap(({ node, deleted }) => (deleted ? [] : term.describe(node))),
      node(nodeId) {
        const record = state.records.get(nodeId);
        return record && !record.deleted ? term.describe(record.node) : undefined;
      },
      onNodeChange: (scope, listener) => state.feed.subscribe(scope.signal, "", listener),
      fence: () => state.confirm(),
      use: (service) => this.#host.use(service),
      serve: (scope, rpc, handlers) => this.#serve(scope, task, rpc, handlers),
      addWarnings: (scope, read) => term.hooks.addWarnings(scope.signal, read),
    };
  }
}

/**
 * Removes a plugin's keys of deleted nodes. It goes by the stored keys, so it also finds a node that an earlier leader
 * deleted.
 */
async function forgetDeletedNodes(
  scope: Scope,
  { state }: Term,
  { work }: LeaderTask,
  store: PluginStore,
  context: LeaderContext<unknown>,
): Promise<never> {
  const isDue = new Value(true);
  state.feed.subscribe(scope.signal, "", (nodeId) => state.records.has(nodeId) || isDue.set(true));
  for (scope.healthy(); ; ) {
    await until(scope.signal, isDue, Boolean);
    isDue.set(false);
    const nodeIds = new Set(store.keys(NODE_KEYS).flatMap((key) => /^nodes\/([^/]+)\//.exec(key)?.[1] ?? []));
    for (const nodeId of [...nodeIds].filter((id) => !state.records.has(id))) {
      await work.nodeDeleted?.(scope, nodeId, context);
      const left = (): string[] => store.keys(`${NODE_KEYS}${nodeId}/`).slice(0, STORE_LIMITS.keysPerChange);
      while (left().length > 0) await store.change(() => ({ remove: left() }));
    }
  }
}
