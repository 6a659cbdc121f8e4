import type { Permission } from "../../proto/generated/index.ts";
import type { Codec } from "../formats/protobuf.ts";

/** One RPC, as the generated `...Rpc` tables describe it. */
export interface Method<Request = unknown, Response = unknown> {
  readonly path: string;
  readonly permission: Permission;
  readonly request: Codec<Request>;
  readonly response: Codec<Response>;
  readonly requestStream: boolean;
  readonly responseStream: boolean;
}

/** Metadata: the caller's own name for a write, so that repeating the call does not repeat its effect. */
export const REQUEST_ID = "cairn-request-id";
/** Metadata: the caller on whose behalf a control-plane node passes a call on. */
export const FORWARDED_FOR = "cairn-forwarded-for-bin";

/** The largest request that a node accepts. */
export const MAX_REQUEST_BYTES = 1024 * 1024;

/**
 * How much of a large transfer may be on its way. HTTP/2's own 64 KiB would allow 1.3 MB/s at a round trip of 50 ms. A
 * receiver renews the window only when half is used, and half of this fills 1 Gbit/s there.
 */
export const BULK_WINDOW_BYTES = 16 * 1024 * 1024;
/** How long a ping or its answer may wait behind such a window, which a tunnel may buffer whole. */
export const BULK_PING_DEADLINE_MS = 90_000;

/** Whether a call streams its requests and has one answer. */
export const isUpload = (method: Pick<Method, "requestStream" | "responseStream">): boolean =>
  method.requestStream && !method.responseStream;
