// The client side of gRPC. A `Channel` calls one node, and `cluster-client.ts` calls a cluster through whichever node
// serves it. `dated-tls.ts` and `undated-tls.ts` check who answers, and `failures.ts` turns failed calls into the
// errors of `status.ts`.

import { once } from "node:events";
import { Client, type ClientDuplexStream, connectivityState, Metadata } from "@grpc/grpc-js";
import type { Init } from "../formats/protobuf.ts";
import { type Endpoint, formatEndpoint } from "../network/endpoint.ts";
import { ANY_NODE_NAME, type Credentials, publicKeyOf } from "../pki/certificates.ts";
import { nodeIdFor } from "../pki/identity.ts";
import { DatedTls, type PeerCheck } from "./dated-tls.ts";
import { callError, connectionError } from "./failures.ts";
import { BULK_PING_DEADLINE_MS, BULK_WINDOW_BYTES, isUpload, type Method } from "./method.ts";
import { Code, RpcError } from "./status.ts";
import { UndatedTls } from "./undated-tls.ts";

const MAX_RESPONSE_BYTES = 64 * 1024 * 1024;
/** A peer that loses power closes nothing. Pings find that out, allowing for a peer that is merely slow. */
const PING_EVERY_MS = 5000;
const PING_DEADLINE_MS = 10_000;

export interface CallOptions {
  /** When it aborts, the call is cancelled and throws the signal's reason. */
  readonly signal?: AbortSignal | undefined;
  readonly timeoutMs?: number | undefined;
  readonly metadata?: Readonly<Record<string, string | Buffer>> | undefined;
  /** For an answer of many MiB. It then outlasts a slow tunnel, as an upload does, but a dead peer is noticed later. */
  readonly isDownload?: boolean | undefined;
}

export interface ChannelOptions {
  /** Accept the node's certificate whatever its dates. */
  readonly undated?: boolean;
  /** Which nodes may answer, by ID. The channel keeps to the first that does, and `peerId` names it. */
  readonly accepts?: ((nodeId: string) => boolean) | undefined;
  /** False for a caller that has its own way of noticing a silent peer. */
  readonly pings?: boolean;
  /**
   * Limits the time to connect, for calls that are too long to have a deadline. Pings do not cover it, because they
   * begin only after the handshake, which a frozen peer never finishes.
   */
  readonly connectWithinMs?: number;
  /** For large downloads. Each call that is left unread may then hold several MiB. */
  readonly bulk?: boolean;
}

/** Anything that calls can be made through. */
export interface Caller {
  unary<Request, Response>(
    method: Method<Request, Response>,
    request: Init<Request>,
    options?: CallOptions,
  ): Promise<Response>;
  stream<Request, Response>(
    method: Method<Request, Response>,
    request: Init<Request> | AsyncIterable<Init<Request>>,
    options?: CallOptions,
  ): AsyncGenerator<Response>;
}

/**
 * One mTLS connection to one node, and a second for uploads and downloads. It connects on first use and again
 * after a loss, and never repeats a call.
 */
export class Channel implements Caller {
  readonly endpoint: Endpoint;
  readonly #nodeId: string | undefined;
  readonly #options: ChannelOptions;
  #credentials: Credentials;
  #client: Client;
  #transfers: Client | undefined;
  readonly #calls = new Set<ClientDuplexStream<unknown, unknown>>();
  #closed = false;
  #peerId: string | undefined;

  /** With `nodeId`, only that node is accepted at the endpoint; without, any node of the cluster. */
  constructor(endpoint: Endpoint, credentials: Credentials, nodeId?: string, options: ChannelOptions = {}) {
    this.endpoint = endpoint;
    this.#nodeId = nodeId;
    this.#options = options;
    this.#credentials = credentials;
    this.#client = this.#dial(PING_DEADLINE_MS);
  }

  /** With the option `accepts`: the node that has answered, if one has. */
  get peerId(): string | undefined {
    return this.#peerId;
  }

  /** Later calls go over a new connection with these credentials. Those under way finish on the old one. */
  present(credentials: Credentials): void {
    if (this.#closed) return;
    this.#client.close();
    this.#transfers?.close();
    this.#credentials = credentials;
    [this.#client, this.#transfers] = [this.#dial(PING_DEADLINE_MS), undefined];
  }

  /** A ping waits behind all that a transfer has sent ahead, so the other calls' deadline would cut off a slow one. */
  #clientFor(isTransfer: boolean): Client {
    if (!isTransfer) return this.#client;
    this.#transfers ??= this.#dial(BULK_PING_DEADLINE_MS);
    return this.#transfers;
  }

  #dial(pingDeadlineMs: number): Client {
    const [credentials, { undated = false, pings = true, accepts, bulk }] = [this.#credentials, this.#options];
    const check = accepts && this.#keepingToOneNode(accepts);
    const tls = undated ? new UndatedTls(credentials, this.#nodeId, check) : new DatedTls(credentials, check);
    return new Client(`dns:${formatEndpoint(this.endpoint)}`, tls, {
      "grpc.ssl_target_name_override": this.#nodeId ?? ANY_NODE_NAME,
      "grpc.use_local_subchannel_pool": 1,
      "grpc.enable_http_proxy": 0,
      "grpc.enable_channelz": 0,
      "grpc.enable_retries": 0,
      "grpc.service_config_disable_resolution": 1,
      "grpc.initial_reconnect_backoff_ms": 200,
      "grpc.max_reconnect_backoff_ms": 2000,
      "grpc.keepalive_time_ms": pings ? PING_EVERY_MS : -1,
      "grpc.keepalive_timeout_ms": pingDeadlineMs,
      "grpc.max_receive_message_length": MAX_RESPONSE_BYTES,
      ...(bulk && { "grpc-node.flow_control_window": BULK_WINDOW_BYTES }),
    });
  }

  async unary<Request, Response>(
    method: Method<Request, Response>,
    request: Init<Request>,
    options?: CallOptions,
  ): Promise<Response> {
    return soleAnswer(method, this.stream(method, request, options));
  }

  async *stream<Request, Response>(
    method: Method<Request, Response>,
    request: Init<Request> | AsyncIterable<Init<Request>>,
    { signal, timeoutMs, metadata = {}, isDownload = false }: CallOptions = {},
  ): AsyncGenerator<Response> {
    signal?.throwIfAborted();
    if (this.#closed) throw connectionError(this.endpoint, "lost");
    const headers = new Metadata();
    for (const [key, value] of Object.entries(metadata)) headers.set(key, value);
    const client = this.#clientFor(isDownload || isUpload(method));
    // On the wire every kind of call is a two-way stream, so one path serves all.
    const call = client.makeBidiStreamRequest(method.path, method.request.encode, method.response.decode, headers, {
      deadline: timeoutMs === undefined ? Number.POSITIVE_INFINITY : Date.now() + timeoutMs,
    });
    const ended = new AbortController();
    const cancel = (): void => call.cancel();
    // The outcome is taken from the status, because the "error" event would discard the responses not yet read.
    const status = new Promise<{ code: number; details: string }>((resolve) => call.once("status", resolve));
    call.on("error", () => {});
    this.#calls.add(call as ClientDuplexStream<unknown, unknown>);
    signal?.addEventListener("abort", cancel, { once: true });
    if (method.requestStream) send(call, request as AsyncIterable<Init<Request>>, ended.signal).catch(cancel);
    else call.end(request as Init<Request>);
    const connecting = this.#limitConnecting(client, () => {
      ended.abort(connectionError(this.endpoint, "silent"));
      cancel();
    });
    try {
      yield* receive(call);
      const { code, details } = await status;
      if (code === 0) return;
      signal?.throwIfAborted();
      ended.signal.throwIfAborted();
      throw callError({ code, details }, { endpoint: this.endpoint, path: method.path, timeoutMs });
    } finally {
      clearTimeout(connecting);
      signal?.removeEventListener("abort", cancel);
      this.#calls.delete(call as ClientDuplexStream<unknown, unknown>);
      ended.abort();
      cancel();
    }
  }

  /** Ends the connection. Calls under way fail with UNAVAILABLE. */
  close(): void {
    this.#closed = true;
    for (const call of this.#calls) call.cancel();
    this.#client.close();
    this.#transfers?.close();
  }

  #keepingToOneNode(accepts: (nodeId: string) => boolean): PeerCheck {
    return (presented) => {
      const key = presented && publicKeyOf(presented);
      const nodeId = key && nodeIdFor(key);
      if (nodeId === undefined || !accepts(nodeId)) return false;
      this.#peerId ??= nodeId;
      return nodeId === this.#peerId;
    };
  }

  #limitConnecting(client: Client, giveUp: () => void): NodeJS.Timeout | undefined {
    const { connectWithinMs = client === this.#transfers ? BULK_PING_DEADLINE_MS : undefined } = this.#options;
    if (connectWithinMs === undefined) return undefined;
    const channel = client.getChannel();
    const isConnected = (): boolean => channel.getConnectivityState(false) === connectivityState.READY;
    return setTimeout(() => isConnected() || giveUp(), connectWithinMs);
  }
}

async function send<Request>(
  call: ClientDuplexStream<Request, unknown>,
  requests: AsyncIterable<Request>,
  signal: AbortSignal,
): Promise<void> {
  for await (const request of requests) {
    if (signal.aborted) return;
    if (!call.write(request)) await once(call, "drain", { signal });
  }
  call.end();
}

async function* receive<Request, Response>(call: ClientDuplexStream<Request, Response>): AsyncGenerator<Response> {
  let ended = false;
  let wake = (): void => {};
  call.on("readable", () => wake());
  call.on("end", () => {
    ended = true;
    wake();
  });
  while (!ended) {
    const response: Response | null = call.read();
    if (response !== null) yield response;
    else await new Promise<void>((resolve) => (wake = resolve));
  }
}

/** Makes a call that streams its requests and has one answer. */
export async function upload<Request, Response>(
  caller: Caller,
  method: Method<Request, Response>,
  requests: AsyncIterable<Init<Request>>,
  options?: CallOptions,
): Promise<Response> {
  return soleAnswer(method, caller.stream(method, requests, options));
}

async function soleAnswer<Response>(
  { path }: Pick<Method, "path">,
  responses: AsyncIterable<Response>,
): Promise<Response> {
  let answer: Response | undefined;
  for await (const response of responses) answer = response;
  if (answer === undefined) throw new RpcError(Code.INTERNAL, `${path} ended without an answer`);
  return answer;
}
