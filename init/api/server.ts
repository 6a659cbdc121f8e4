// The node's gRPC server. `connections/` accepts and limits connections, and `call-limiter.ts` calls.
// `admission.ts` checks that the caller still belongs to the cluster, `authorization.ts` checks its permission, and
// `routes.ts` finds the handler. `node-forwarding.ts` passes on the calls that name another node.

import { randomUUID } from "node:crypto";
import { setMaxListeners } from "node:events";
import { FORWARDED_FOR, isUpload, type Method, REQUEST_ID } from "../../lib/rpc/method.ts";
import { methodsIn, type Protos } from "../../lib/rpc/protos.ts";
import { Code, RpcError } from "../../lib/rpc/status.ts";
import { messageOf } from "../../lib/text/errors.ts";
import { excerpt } from "../../lib/text/text.ts";
import { SERVICES } from "../../proto/generated/index.ts";
import { abortable, sleep } from "../runtime/clock.ts";
import type { Scope } from "../runtime/scope.ts";
import type { Watchable } from "../runtime/value.ts";
import { guard, type Roster } from "./admission.ts";
import { authorize, checkDeclarations } from "./authorization.ts";
import type { AnyHandler } from "./call.ts";
import { type Call, notAForwarder, parseForwarded } from "./call.ts";
import type { CallCounts } from "./call-counts.ts";
import { CallLimiter } from "./call-limiter.ts";
import type { CallLogger } from "./call-log.ts";
import { type Connection, listen, type ServerIdentity } from "./connections/listener.ts";
import { dispose, grpcTransport, isCompressed, type Stream, widenWindow } from "./connections/transport.ts";
import type { Routes } from "./routes.ts";
import { serveStandardServices } from "./standard-services.ts";

/** A status travels in a header, which must stay small. */
const MAX_STATUS_MESSAGE = 2000;

export interface ApiOptions {
  readonly port: number;
  readonly identity: Watchable<ServerIdentity>;
  readonly roster: Watchable<Roster>;
  readonly routes: Routes;
  /** What plugins add to the API. */
  readonly protos?: Protos | undefined;
  readonly calls: CallCounts;
  readonly logCall?: CallLogger;
  /** Runs each call's handler, and records the call if it is an event. */
  readonly recorder: {
    responsesOf(method: Method, handler: AnyHandler, request: unknown, call: Call): AsyncIterable<unknown>;
  };
  /** Why an RPC that nothing serves here is unavailable, or the error to give if it never will be. */
  readonly whyUnserved: (method: Method) => string | RpcError;
}

/** Serves every RPC in the protos until the scope stops: each call is authorized, then given to its route. */
export async function serveApi(scope: Scope, options: ApiOptions): Promise<void> {
  const { services, files } = options.protos ?? {};
  const all = { services: { ...SERVICES, ...services }, files: files ?? {} };
  const methods = methodsIn(all.services);
  checkDeclarations(methods);
  serveStandardServices(scope, options.routes, all);
  const limiter = new CallLimiter();
  const accept = grpcTransport(scope, methods, (stream, method) => {
    const began = performance.now();
    const answered = answer(stream, method, identify(stream.getPeer()), limiter, options);
    void answered.then((code) => options.calls.add(method, code, performance.now() - began));
  });
  const identify = await listen(scope, options.port, options.identity, accept);
}

function callOf(
  stream: Stream,
  { principal: peer, address }: Connection,
  signal: AbortSignal,
): Omit<Call, "connectedAt"> {
  const [forwarded] = stream.metadata.get(FORWARDED_FOR);
  const requestId = String(stream.metadata.get(REQUEST_ID)[0] ?? randomUUID());
  if (requestId.length > 64) throw new RpcError(Code.INVALID_ARGUMENT, `${REQUEST_ID} is over 64 characters`);
  if (!Buffer.isBuffer(forwarded)) return { caller: peer, source: address, forwardedBy: undefined, requestId, signal };
  // The sender may be a node whose certificate has expired. If the call were judged by the sender's key, a forwarded
  // JoinNode would expel the original caller.
  if (peer.kind !== "node") throw notAForwarder("the sender");
  return { ...parseForwarded(forwarded), forwardedBy: peer.name, requestId, signal };
}

async function* requestsOf(stream: Stream, method: Method, { caller }: Call): AsyncGenerator<unknown> {
  const mayWiden = isUpload(method) && caller.kind !== "stranger";
  for await (const bytes of stream.iterator({ destroyOnReturn: false })) {
    let request: unknown;
    try {
      request = method.request.decode(bytes);
    } catch (error) {
      throw new RpcError(Code.INVALID_ARGUMENT, `the request is not a ${method.request.name}: ${messageOf(error)}`);
    }
    yield request;
    // A handler that asks for more has accepted the upload. Any other caller gets no room to fill.
    if (mayWiden) widenWindow(stream);
  }
}

async function soleRequest(requests: AsyncIterable<unknown>): Promise<unknown> {
  for await (const request of requests) return request;
  throw new RpcError(Code.INVALID_ARGUMENT, "the call carried no request");
}

/** Resolves to the status code that the call ended with. */
async function answer(
  stream: Stream,
  method: Method,
  connection: Connection,
  limiter: CallLimiter,
  options: ApiOptions,
): Promise<number> {
  const route = options.routes.find(method.path);
  const ended = new AbortController();
  const { signal } = ended;
  setMaxListeners(0, signal);
  const cancel = (): void => ended.abort(new RpcError(Code.CANCELLED, "the call is over"));
  route?.calls.add(ended);
  stream.once("cancelled", cancel);
  let release: (() => void) | undefined;
  let made: Call | undefined;

  const respond = async (): Promise<void> => {
    const waitMs = limiter.book(connection, options.roster.get());
    const call = { ...callOf(stream, connection, signal), connectedAt: connection.connectedAt };
    made = call;
    guard(call, method, options.roster, (refusal) => ended.abort(refusal));
    signal.throwIfAborted();
    authorize(call.caller, method);
    if (!route) {
      const why = options.whyUnserved(method);
      throw why instanceof RpcError ? why : new RpcError(Code.UNAVAILABLE, why);
    }
    if (isCompressed(stream)) throw new RpcError(Code.UNIMPLEMENTED, "requests must not be compressed");
    release = limiter.takePlace(call);
    if (waitMs > 0) await sleep(signal, waitMs);
    const requests = requestsOf(stream, method, call);
    const request = method.requestStream ? requests : await soleRequest(requests);
    for await (const response of options.recorder.responsesOf(method, route.handler, request, call)) {
      signal.throwIfAborted();
      const bytes = method.response.encode(response as never);
      const sent = new Promise((resolve) => stream.write(bytes, resolve));
      // Waiting here is what keeps a slow reader from costing memory.
      if (method.responseStream) await abortable(signal, sent);
    }
  };
  const responding = respond();
  try {
    await abortable(signal, responding);
    stream.end();
    if (made) options.logCall?.(method, made, 0);
    return 0;
  } catch (error) {
    const code = error instanceof RpcError ? error.code : Code.INTERNAL;
    if (code === Code.INTERNAL && !signal.aborted) route?.scope.log.error(`${method.path}: ${messageOf(error)}`);
    const details = Buffer.from(excerpt(messageOf(error), MAX_STATUS_MESSAGE)).toString();
    stream.emit("error", { code, details });
    if (made) options.logCall?.(method, made, code);
    return code;
  } finally {
    route?.calls.delete(ended);
    // A call counts until its work has stopped and its answer is out of memory, even if its client has cancelled it.
    void Promise.allSettled([responding, dispose(stream, signal.aborted)]).then(release);
    cancel();
  }
}
