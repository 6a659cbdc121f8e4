import type { LogEntry } from "cairn-os/plugin";

/** How long a receiver may take over one batch. */
export const BATCH_MS = 20_000;

/** The node that the entries are of. */
export interface Origin {
  readonly id: string;
  readonly hostname: string;
}

/** One connection to a receiver. After a failure it is closed, and another is made. */
export interface Sender {
  /** Resolves to how many of the entries the receiver has refused for good. Throws if they should be sent again. */
  send(signal: AbortSignal, entries: readonly LogEntry[]): Promise<number>;
  close(): void;
}
