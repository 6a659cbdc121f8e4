import { randomUUID } from "node:crypto";
import { once, setMaxListeners } from "node:events";
import { Server, ServerCredentials, type ServerDuplexStream } from "@grpc/grpc-js";
import type { Principal } from "../../lib/certificates.ts";
import { messageOf } from "../../lib/errors.ts";
import { FORWARDED_FOR, MAX_REQUEST_BYTES, type Method, REQUEST_ID } from "../../lib/rpc/method.ts";
import { Code, RpcError } from "../../lib/rpc/status.ts";
import { excerpt } from "../../lib/text.ts";
import { SERVICES } from "../../proto/generated/index.ts";
import type { CallCounts } from "../metrics/call-counts.ts";
import { abortable } from "../runtime/clock.ts";
import type { Scope } from "../runtime/scope.ts";
import type { Watchable } from "../runtime/value.ts";
import { guard, type Roster } from "./admission.ts";
import { authorize, checkDeclarations } from "./authorization.ts";
import { type Call, notAForwarder, parseForwarded, responsesOf } from "./call.ts";
import { listen, peerOf, type ServerIdentity } from "./listener.ts";
import type { Routes } from "./routes.ts";
import { serveStandardServices } from "./standard-services.ts";

/** A status travels in a header, which must stay small. */
const MAX_STATUS_MESSAGE = 2000;

type Stream = ServerDuplexStream<Buffer, Buffer>;

export interface ApiOptions {
  readonly port: number;
  readonly identity: Watchable<ServerIdentity>;
  readonly roster: Watchable<Roster>;
  readonly routes: Routes;
  readonly calls: CallCounts;
  /** Why an RPC that nothing serves here is unavailable. */
  readonly whyUnserved: () => string;
}

/** Serves every RPC in the protos until the scope stops: each call is authorized, then given to its route. */
export async function serveApi(scope: Scope, options: ApiOptions): Promise<void> {
  const methods = Object.values(SERVICES).flatMap((rpc) => Object.values(rpc) as Method[]);
  checkDeclarations(methods);
  serveStandardServices(scope, options.routes);
  const server = new Server({
    "grpc.max_receive_message_length": MAX_REQUEST_BYTES,
    "grpc.max_concurrent_streams": 1024,
    "grpc.enable_channelz": 0,
    "grpc.keepalive_time_ms": 30_000,
    "grpc.keepalive_timeout_ms": 30_000,
  });
  const injector = server.createConnectionInjector(ServerCredentials.createInsecure());
  const connectedAt = new Map<string, number>();
  const listening = listen(scope, options.port, options.identity, (socket) => {
    const peer = peerOf(socket);
    connectedAt.set(peer, performance.now());
    socket.once("close", () => connectedAt.delete(peer));
    injector.injectConnection(socket);
  });
  scope.defer(() => server.forceShutdown());
  const identify = await listening;
  const raw = (bytes: Buffer): Buffer => bytes;
  for (const method of methods) {
    // On the wire every kind of call is a two-way stream. Requests stay bytes until the caller is authorized.
    const handle = (stream: Stream): void => {
      const [peer, began] = [stream.getPeer(), performance.now()];
      const answered = answer(stream, method, identify(peer), connectedAt.get(peer) ?? 0, options);
      void answered.then((code) => options.calls.add(method, code, performance.now() - began));
    };
    server.register(method.path, handle, raw, raw, "bidi");
  }
}

function callOf(stream: Stream, peer: Principal, signal: AbortSignal): Omit<Call, "connectedAt"> {
  const [forwarded] = stream.metadata.get(FORWARDED_FOR);
  const requestId = String(stream.metadata.get(REQUEST_ID)[0] ?? randomUUID());
  if (requestId.length > 64) throw new RpcError(Code.INVALID_ARGUMENT, `${REQUEST_ID} is over 64 characters`);
  if (!Buffer.isBuffer(forwarded)) return { caller: peer, forwardedBy: undefined, requestId, signal };
  // This may be a node whose certificate has expired. Judged by its key, a forwarded JoinNode would expel its caller.
  if (peer.kind !== "node") throw notAForwarder("the sender");
  return { caller: parseForwarded(forwarded), forwardedBy: peer.name, requestId, signal };
}

async function* requestsOf(stream: Stream, method: Method): AsyncGenerator<unknown> {
  for await (const bytes of stream.iterator({ destroyOnReturn: false })) {
    let request: unknown;
    try {
      request = method.request.decode(bytes);
    } catch (error) {
      throw new RpcError(Code.INVALID_ARGUMENT, `the request is not a ${method.request.name}: ${messageOf(error)}`);
    }
    yield request;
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
  peer: Principal,
  connectedAt: number,
  options: ApiOptions,
): Promise<number> {
  const route = options.routes.find(method.path);
  const ended = new AbortController();
  const { signal } = ended;
  setMaxListeners(0, signal);
  const withdraw = (): void => ended.abort(new RpcError(Code.UNAVAILABLE, `${route?.scope.name} is stopping`));
  const cancel = (): void => ended.abort(new RpcError(Code.CANCELLED, "the call is over"));
  route?.scope.signal.addEventListener("abort", withdraw, { once: true });
  stream.once("cancelled", cancel);

  const respond = async (): Promise<void> => {
    const call = { ...callOf(stream, peer, signal), connectedAt };
    guard(call, method, options.roster, (refusal) => ended.abort(refusal));
    signal.throwIfAborted();
    authorize(call.caller, method);
    if (!route) throw new RpcError(Code.UNAVAILABLE, options.whyUnserved());
    const requests = requestsOf(stream, method);
    const request = method.requestStream ? requests : await soleRequest(requests);
    for await (const response of responsesOf(method, route.handler, request, call)) {
      signal.throwIfAborted();
      // Waiting here is what keeps a slow reader from costing memory.
      if (!stream.write(method.response.encode(response as never))) await once(stream, "drain", { signal });
    }
  };
  try {
    await abortable(signal, respond());
    stream.end();
    return 0;
  } catch (error) {
    const code = error instanceof RpcError ? error.code : Code.INTERNAL;
    if (code === Code.INTERNAL && !signal.aborted) route?.scope.log.error(`${method.path}: ${messageOf(error)}`);
    const details = Buffer.from(excerpt(messageOf(error), MAX_STATUS_MESSAGE)).toString();
    stream.emit("error", { code, details });
    return code;
  } finally {
    route?.scope.signal.removeEventListener("abort", withdraw);
    cancel();
  }
}
