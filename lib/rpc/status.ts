/** gRPC's status codes. Named here so that code which only throws them need not load gRPC. */
export enum Code {
  CANCELLED = 1,
  UNKNOWN = 2,
  INVALID_ARGUMENT = 3,
  DEADLINE_EXCEEDED = 4,
  NOT_FOUND = 5,
  ALREADY_EXISTS = 6,
  PERMISSION_DENIED = 7,
  RESOURCE_EXHAUSTED = 8,
  FAILED_PRECONDITION = 9,
  ABORTED = 10,
  OUT_OF_RANGE = 11,
  UNIMPLEMENTED = 12,
  INTERNAL = 13,
  UNAVAILABLE = 14,
  DATA_LOSS = 15,
  UNAUTHENTICATED = 16,
}

/** A call's failure, on either side: a handler throws one to answer with it. */
export class RpcError extends Error {
  readonly code: Code;

  constructor(code: Code, message: string) {
    super(message);
    this.code = code;
  }
}

/** UNAVAILABLE for want of a connection, rather than as a node's answer. */
export class ConnectionError extends RpcError {
  constructor(message: string) {
    super(Code.UNAVAILABLE, message);
  }
}

export function failedWith(error: unknown, ...codes: Code[]): error is RpcError {
  return error instanceof RpcError && codes.includes(error.code);
}

/** Refuses a request that has faults, naming the first few. */
export function refuseFaults(faults: readonly string[]): void {
  if (faults.length === 0) return;
  const more = faults.length > 5 ? `; and ${faults.length - 5} more` : "";
  throw new RpcError(Code.INVALID_ARGUMENT, faults.slice(0, 5).join("; ") + more);
}
