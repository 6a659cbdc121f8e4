import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import type { ClusterInfo } from "../../proto/generated/index.ts";
import type { Init } from "../formats/protobuf.ts";
import { type Endpoint, formatEndpoint } from "../network/endpoint.ts";
import type { Credentials } from "../pki/certificates.ts";
import { type Caller, type CallOptions, Channel } from "./channel.ts";
import { connectionError } from "./failures.ts";
import { type Method, REQUEST_ID } from "./method.ts";
import { isKnownSpeaker, provenClusterInfo } from "./speakers.ts";
import { Code, ConnectionError, failedWith, faultsOf, hasFault, RpcError, UnsentError } from "./status.ts";

const DEFAULT_TIMEOUT_MS = 30_000;
const RETRY_MS = 150;
/**
 * The first probe's deadline is short, because it may be stuck behind a leader that has just died while a new probe
 * would get through.
 */
const FIRST_PROBE_MS = 2000;
/** How long a node may be silent before the others are asked whether they can do better. */
const SILENCE_MS = 500;
/** A search is reported only after this long, which is more than a change of leader takes. */
const LONG_SEARCH_MS = 4000;

export interface ClusterClientOptions {
  /** Is called again whenever a node must be found, so the list may change. */
  readonly endpoints: () => readonly Endpoint[] | Promise<readonly Endpoint[]>;
  readonly credentials: Credentials;
  /** Is called when a node has another CA or refuses the credentials. It gives those to go on with, if there are any. */
  readonly replaceCredentials?: ((endpoint: Endpoint) => Promise<Credentials | undefined>) | undefined;
  /** The IDs of the nodes that are trusted without a statement. By default every node is. */
  readonly knownSpeakers?: (() => Promise<readonly string[]>) | undefined;
  /** The deadline of calls that set none. For a stream it bounds only the search for a node. */
  readonly timeoutMs?: number | undefined;
  /** Is called for each node that is found to serve the cluster. */
  readonly onReached?: ((endpoint: Endpoint, info: ClusterInfo) => Promise<void>) | undefined;
  /** Is called, with a line for each endpoint, when the search for a node that serves the cluster is taking long. */
  readonly onLongSearch?: ((causes: string) => void) | undefined;
}

/** The latest failure at each endpoint, for the message of a call that gives up. */
type Failures = Map<string, RpcError | undefined>;

const isRefusal = (error: unknown): boolean =>
  error instanceof RpcError && error.code !== Code.UNAVAILABLE && error.code !== Code.DEADLINE_EXCEEDED;

/** A node with the cluster's new CA has refused to give a certificate from it. */
class RefusedReplacement extends RpcError {}

function describe(failures: Failures): string {
  return [...failures]
    .map(
      ([at, error]) =>
        `\n  ${error instanceof ConnectionError ? error.message : `${at}: ${error?.message ?? "no answer"}`}`,
    )
    .join("");
}

/** Runs work under a signal that aborts with `parent`, or once the work has ended. */
async function scoped<T>(parent: AbortSignal | undefined, work: (scope: AbortController) => Promise<T>): Promise<T> {
  parent?.throwIfAborted();
  const scope = new AbortController();
  const abort = (): void => scope.abort(parent?.reason);
  parent?.addEventListener("abort", abort, { once: true });
  try {
    return await work(scope);
  } catch (error) {
    throw scope.signal.aborted ? scope.signal.reason : error;
  } finally {
    parent?.removeEventListener("abort", abort);
    scope.abort();
  }
}

/**
 * Calls a cluster through whichever of its nodes serves it. A call that meets UNAVAILABLE is repeated, under the same
 * request ID, until its deadline, so a change of leader fails none. If no endpoint connects, it fails at once.
 */
export class ClusterClient implements Caller {
  readonly #options: ClusterClientOptions;
  readonly #channels = new Map<string, Channel>();
  /** Channels with earlier credentials, on which calls may still be under way. */
  readonly #outdated = new Set<Channel>();
  #credentials: Credentials;
  #serving: Channel | undefined;
  #closed = false;

  constructor(options: ClusterClientOptions) {
    this.#options = options;
    this.#credentials = options.credentials;
  }

  unary<Request, Response>(
    method: Method<Request, Response>,
    request: Init<Request>,
    options: CallOptions = {},
  ): Promise<Response> {
    const metadata = { [REQUEST_ID]: randomUUID(), ...options.metadata };
    return this.#repeat(options, (channel, signal) =>
      scoped(signal, (attempt) => {
        this.#abandonIfSilent(channel, attempt).catch(() => {});
        return channel.unary(method, request, { signal: attempt.signal, metadata });
      }),
    );
  }

  /**
   * A call is repeated only until its first response, and never if it streams its requests, since neither can be
   * replayed.
   */
  async *stream<Request, Response>(
    method: Method<Request, Response>,
    request: Init<Request> | AsyncIterable<Init<Request>>,
    options: CallOptions = {},
  ): AsyncGenerator<Response> {
    const metadata = { [REQUEST_ID]: randomUUID(), ...options.metadata };
    const deadline = performance.now() + this.#timeoutOf(options);
    const left = (): number => Math.max(1, deadline - performance.now());
    for (let begun = method.requestStream; ; await sleep(RETRY_MS)) {
      // A node that served earlier may be frozen by now, and a quiet stream would not show it.
      this.#serving = undefined;
      const channel = await this.#repeat({ ...options, timeoutMs: left() }, async (found) => found);
      const timeoutMs = options.timeoutMs === undefined ? undefined : left();
      try {
        for await (const response of channel.stream(method, request, { ...options, timeoutMs, metadata })) {
          begun = true;
          yield response;
        }
        return;
      } catch (error) {
        if (!begun && (await this.#followRotation(channel, error))) continue;
        if (begun || !failedWith(error, Code.UNAVAILABLE) || left() < SILENCE_MS) throw error;
      }
    }
  }

  /** Where the next call would go. */
  servingEndpoint(options: CallOptions = {}): Promise<Endpoint> {
    return this.#repeat(options, async ({ endpoint }) => endpoint);
  }

  close(): void {
    this.#closed = true;
    for (const channel of [...this.#channels.values(), ...this.#outdated]) channel.close();
  }

  #timeoutOf(options: CallOptions): number {
    return options.timeoutMs ?? this.#options.timeoutMs ?? DEFAULT_TIMEOUT_MS;
  }

  #repeat<T>(options: CallOptions, attempt: (channel: Channel, signal: AbortSignal) => Promise<T>): Promise<T> {
    const timeoutMs = this.#timeoutOf(options);
    const failures: Failures = new Map();
    let sent = false;
    return scoped(options.signal, async (call) => {
      const timer = setTimeout(() => {
        const message = `the cluster gave no answer within ${Math.round(timeoutMs) / 1000} s:${describe(failures)}`;
        call.abort(sent ? new RpcError(Code.DEADLINE_EXCEEDED, message) : new UnsentError(message));
      }, timeoutMs);
      call.signal.addEventListener("abort", () => clearTimeout(timer));
      for (;;) {
        const channel = this.#serving ?? (await this.#findServing(failures, call.signal));
        const at = formatEndpoint(channel.endpoint);
        if (!failures.has(at)) failures.set(at, undefined);
        sent = true;
        try {
          return await attempt(channel, call.signal);
        } catch (error) {
          if (failedWith(error, Code.UNAUTHENTICATED) && (await this.#followRotation(channel, error))) continue;
          if (!failedWith(error, Code.UNAVAILABLE)) throw error;
          failures.set(at, error);
          if (this.#serving !== channel) continue;
          this.#serving = undefined;
          await sleep(RETRY_MS, undefined, { signal: call.signal });
        }
      }
    });
  }

  /**
   * Abandons the attempt when another node answers a probe and this one does not, because a node that loses power
   * closes no connection.
   */
  async #abandonIfSilent(channel: Channel, attempt: AbortController): Promise<void> {
    const { signal } = attempt;
    do await sleep(SILENCE_MS, undefined, { signal });
    while ((await this.#findServing(new Map(), signal, channel)) === channel);
    attempt.abort(connectionError(channel.endpoint, "silent"));
  }

  /** Races a probe to every endpoint. Only probes race: the call itself goes to one node at a time. */
  async #findServing(failures: Failures, signal: AbortSignal, favoured?: Channel): Promise<Channel> {
    const endpoints = new Map((await this.#options.endpoints()).map((each) => [formatEndpoint(each), each]));
    if (endpoints.size === 0) throw new ConnectionError("the cluster has no endpoint to connect to");
    const latest: Failures = new Map();
    const { channel, info } = await scoped(signal, (race) => {
      const slow = setTimeout(() => this.#options.onLongSearch?.(describe(failures)), LONG_SEARCH_MS);
      race.signal.addEventListener("abort", () => clearTimeout(slow));
      const probes = [...endpoints].map(async ([at, endpoint]) => {
        if (!failures.has(at)) failures.set(at, undefined);
        if (favoured && this.#channels.get(at) !== favoured) await sleep(SILENCE_MS, 0, { signal: race.signal });
        return this.#probe(endpoint, race.signal, (error) => {
          failures.set(at, error);
          latest.set(at, error);
          const all = [...endpoints.keys()].map((each) => latest.get(each));
          const refusal = all.find(isRefusal);
          const isFinal = (each: RpcError | undefined): boolean =>
            isRefusal(each) || each instanceof ConnectionError || (!!each && refusal instanceof RefusedReplacement);
          if (refusal && all.every(isFinal)) race.abort(refusal);
          else if (all.every((each) => each instanceof ConnectionError)) {
            const faults = [...latest.values()].flatMap(faultsOf);
            race.abort(new ConnectionError(`cannot connect to the cluster:${describe(latest)}`, faults));
          }
        });
      });
      return Promise.race(probes);
    });
    this.#serving = channel;
    if (info) await this.#options.onReached?.(channel.endpoint, info);
    return channel;
  }

  /**
   * Returns once the node has proved that it serves the cluster. A refusal from a known control-plane node counts as
   * serving, and the call itself will report it. Any other node is sent nothing more.
   */
  async #probe(
    endpoint: Endpoint,
    signal: AbortSignal,
    onFailure: (error: RpcError | undefined) => void,
  ): Promise<{ channel: Channel; info?: ClusterInfo }> {
    const speakers = (await this.#options.knownSpeakers?.()) ?? [];
    for (let timeoutMs = FIRST_PROBE_MS; ; await sleep(RETRY_MS, undefined, { signal })) {
      const reused = this.#channels.has(formatEndpoint(endpoint));
      const channel = this.#channelTo(endpoint);
      const known = { caCertificate: this.#credentials.caCertificate, speakers };
      try {
        return { channel, info: await provenClusterInfo(channel, known, { signal, timeoutMs }) };
      } catch (failure) {
        signal.throwIfAborted();
        const error = await this.#followRotation(channel, failure).then(
          (hasFollowed) => (hasFollowed ? undefined : failure),
          (cause: RpcError) => (isRefusal(cause) ? new RefusedReplacement(cause.code, cause.message) : cause),
        );
        if (error === undefined) continue;
        if (!(error instanceof RpcError)) throw error;
        if (error === failure && isRefusal(error) && isKnownSpeaker(channel, known)) return { channel };
        if (failure instanceof ConnectionError) this.#discard(channel);
        if (error.code === Code.DEADLINE_EXCEEDED) timeoutMs *= 2;
        // An old connection may be from before the node's reboot: only a new one shows that it cannot be reached.
        else if (!(reused && error instanceof ConnectionError)) onFailure(error);
      }
    }
  }

  /** Whether a call that failed on this channel is worth repeating, because there are newer credentials now. */
  async #followRotation(channel: Channel, error: unknown): Promise<boolean> {
    if (!failedWith(error, Code.UNAUTHENTICATED) && !hasFault(error, "other-cluster")) return false;
    const replaced = this.#outdated.has(channel)
      ? undefined
      : await this.#options.replaceCredentials?.(channel.endpoint);
    if (replaced && !this.#outdated.has(channel)) {
      this.#credentials = replaced;
      for (const each of [channel, ...this.#channels.values()]) this.#outdated.add(each);
      this.#channels.clear();
    }
    if (this.#serving && this.#outdated.has(this.#serving)) this.#serving = undefined;
    return this.#outdated.has(channel);
  }

  #channelTo(endpoint: Endpoint): Channel {
    if (this.#closed) throw new Error("the client is closed");
    const at = formatEndpoint(endpoint);
    const channel =
      this.#channels.get(at) ??
      new Channel(endpoint, this.#credentials, undefined, { accepts: () => true, bulk: true });
    this.#channels.set(at, channel);
    return channel;
  }

  /** Drops a failed channel, because it would keep failing through its backoff even if the node is back. */
  #discard(channel: Channel): void {
    const at = formatEndpoint(channel.endpoint);
    if (this.#channels.get(at) === channel) this.#channels.delete(at);
    channel.close();
  }
}
