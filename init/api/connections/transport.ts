// Runs gRPC over the connections that the listener accepts, and restricts the parts of gRPC through which a client
// could use up memory.
import type { ServerHttp2Stream } from "node:http2";
import { setDefaultHighWaterMark } from "node:stream";
import type { TLSSocket } from "node:tls";
import { type ConnectionInjector, Server, ServerCredentials, type ServerDuplexStream } from "@grpc/grpc-js";
import { BULK_PING_DEADLINE_MS, BULK_WINDOW_BYTES, type Method } from "../../../lib/rpc/method.ts";
import type { Scope } from "../../runtime/scope.ts";
import { type Kind, PER_CONNECTION } from "./limits.ts";

/** After a call's end, its client has this long to close its side. */
const LINGER_MS = 10_000;

/** On the wire every kind of call is a two-way stream. Requests stay bytes until the caller is authorized. */
export type Stream = ServerDuplexStream<Buffer, Buffer>;

/** grpc-js publishes neither of these. test/cluster/flood.test.ts fails if a new version moves them. */
function internalsOf(stream: Stream): { stream: ServerHttp2Stream; incomingEncoding: string } {
  return (stream as unknown as { call: ReturnType<typeof internalsOf> }).call;
}

/**
 * Detects compression, which is refused: grpc-js inflates all the messages of a packet at once, so a kilobyte on the
 * wire can cost a megabyte.
 */
export const isCompressed = (stream: Stream): boolean => internalsOf(stream).incomingEncoding !== "identity";

/** Lets the client send far ahead of what has been read. That holds for every call on its connection, from now on. */
export function widenWindow(stream: Stream): void {
  const { session } = internalsOf(stream).stream;
  if (!session || session.closed || session.destroyed || session.pendingSettingsAck) return;
  if (session.localSettings.initialWindowSize === BULK_WINDOW_BYTES) return;
  session.settings({ initialWindowSize: BULK_WINDOW_BYTES });
  session.setLocalWindowSize(BULK_WINDOW_BYTES);
}

/**
 * Resolves once an ended call's stream is gone, which grpc-js leaves to the client. An answer may take as long to
 * read as it needs, unless its call was cut off.
 */
export function dispose(stream: Stream, wasCutOff: boolean): Promise<void> {
  const wire = internalsOf(stream).stream;
  if (wire.destroyed) return Promise.resolve();
  let timer: NodeJS.Timeout | undefined;
  const linger = (): void => {
    if (!wire.destroyed) timer = setTimeout(() => wire.destroy(), LINGER_MS);
  };
  if (wasCutOff || stream.writableLength === 0) linger();
  else wire.once("finish", linger);
  return new Promise((resolve) => {
    wire.once("close", () => {
      clearTimeout(timer);
      resolve();
    });
  });
}

/** Gives a function that serves a connection, within the limits for its kind of holder, until the scope stops. */
export function grpcTransport(
  scope: Scope,
  methods: readonly Method[],
  handle: (stream: Stream, method: Method) => void,
): (socket: TLSSocket, kind: Kind) => void {
  // Each gRPC stream of the process would otherwise read 16 messages ahead, whatever their size.
  setDefaultHighWaterMark(true, 1);
  const injectors: Partial<Record<Kind, ConnectionInjector>> = {};
  const injectorFor = (kind: Kind): ConnectionInjector => {
    const server = new Server({
      "grpc.max_receive_message_length": PER_CONNECTION[kind].requestBytes,
      "grpc.max_concurrent_streams": PER_CONNECTION[kind].calls,
      "grpc.enable_channelz": 0,
      "grpc.keepalive_time_ms": 30_000,
      "grpc.keepalive_timeout_ms": BULK_PING_DEADLINE_MS,
    });
    const raw = (bytes: Buffer): Buffer => bytes;
    for (const method of methods) {
      server.register(method.path, (stream: Stream) => handle(stream, method), raw, raw, "bidi");
    }
    scope.defer(() => server.forceShutdown());
    return server.createConnectionInjector(ServerCredentials.createInsecure());
  };
  return (socket, kind) => (injectors[kind] ??= injectorFor(kind)).injectConnection(socket);
}
