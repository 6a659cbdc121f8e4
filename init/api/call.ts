import { isIP } from "node:net";
import type { Init } from "../../lib/formats/protobuf.ts";
import type { Principal } from "../../lib/pki/certificates.ts";
import type { CallOptions } from "../../lib/rpc/channel.ts";
import { FORWARDED_FOR, type Method, REQUEST_ID } from "../../lib/rpc/method.ts";
import { Code, RpcError } from "../../lib/rpc/status.ts";

/** One call that has passed the permission check. */
export interface Call {
  readonly caller: Principal;
  /** The consensus member that passes this call on for `caller`. */
  readonly forwardedBy: string | undefined;
  /** The IP address of `caller`, unless a node of the first release has passed the call on. */
  readonly source?: string | undefined;
  readonly requestId: string;
  /** When the connection that carries the call was made, by `performance.now()`. */
  readonly connectedAt: number;
  /** Aborts when the caller goes away or is revoked, the deadline passes or the service is withdrawn. */
  readonly signal: AbortSignal;
}

type RequestOf<M> = M extends Method<infer Request, infer _> ? Request : never;
type ResponseOf<M> = M extends Method<infer _, infer Response> ? Response : never;

export type Handler<M> = (
  request: M extends { requestStream: true } ? AsyncIterable<RequestOf<M>> : RequestOf<M>,
  call: Call,
) => M extends { responseStream: true }
  ? AsyncIterable<Init<ResponseOf<M>>>
  : Promise<Init<ResponseOf<M>>> | Init<ResponseOf<M>>;

/** A handler for each method of a generated `...Rpc` table. */
export type Handlers<Rpc> = { readonly [Name in keyof Rpc]: Handler<Rpc[Name]> };

/** A handler of any method, for code that treats all methods alike. */
export type AnyHandler = (request: never, call: Call) => unknown;

/** Runs a handler of any kind as a stream of responses. */
export async function* responsesOf(
  method: Method,
  handler: AnyHandler,
  request: unknown,
  call: Call,
): AsyncGenerator<unknown> {
  const result = handler(request as never, call);
  if (method.responseStream) yield* result as AsyncIterable<unknown>;
  else yield await result;
}

/**
 * Returns a call's first request message, and a `request` to give its handler in place of the original, whose first
 * message may have been consumed.
 */
export async function peekRequest(method: Method, request: unknown): Promise<{ first: unknown; request: unknown }> {
  if (!method.requestStream) return { first: request, request };
  const rest = request as AsyncGenerator<unknown>;
  const first = await rest.next();
  if (first.done) throw new RpcError(Code.INVALID_ARGUMENT, "the call carried no request");
  async function* whole(): AsyncGenerator<unknown> {
    yield first.value;
    yield* rest;
  }
  return { first: first.value, request: whole() };
}

/** The reverse of `responsesOf`: a handler of the method's kind, from a stream of responses. */
export function handlerOf(
  method: Method,
  respond: (request: unknown, call: Call) => AsyncIterable<unknown>,
): AnyHandler {
  if (method.responseStream) return respond;
  return async (request, call) => {
    let last: unknown;
    for await (const response of respond(request, call)) last = response;
    return last;
  };
}

/** The options that pass a call on to another node in its caller's name. */
export function forwarding({ caller, source, requestId, signal }: Call): CallOptions {
  const principal = { ...caller, source, publicKey: caller.publicKey && Buffer.from(caller.publicKey).toString("hex") };
  return { signal, metadata: { [FORWARDED_FOR]: Buffer.from(JSON.stringify(principal)), [REQUEST_ID]: requestId } };
}

export function parseForwarded(header: Buffer): Pick<Call, "caller" | "source"> {
  try {
    const { kind, name, role, publicKey: hex, source: address } = JSON.parse(header.toString());
    const publicKey = typeof hex === "string" ? Buffer.from(hex, "hex") : undefined;
    const source = typeof address === "string" && isIP(address) ? address : undefined;
    if (kind === "stranger") return { caller: { kind, publicKey }, source };
    if (publicKey && typeof name === "string") {
      if (kind === "node") return { caller: { kind, name, publicKey }, source };
      if (kind === "user" && typeof role === "string") return { caller: { kind, name, role, publicKey }, source };
    }
  } catch {
    // Refused below, like any other header that names nobody.
  }
  throw new RpcError(Code.INVALID_ARGUMENT, `${FORWARDED_FOR} names no caller`);
}

/** The answer to a forwarded call from a node that may not forward. A client can still try another endpoint. */
export function notAForwarder(nodeId: string): RpcError {
  return new RpcError(Code.UNAVAILABLE, `${nodeId} is not a control-plane node, so it cannot pass calls on`);
}
