import { type Logger, pino } from "pino";
import { changes, Notifier } from "./value.ts";

export const LEVELS = ["debug", "info", "warn", "error"] as const;
export type Level = (typeof LEVELS)[number];

export interface LogLine {
  readonly level: Level;
  readonly message: string;
  readonly fields?: Readonly<Record<string, unknown>>;
}

export interface LogEntry {
  /** Orders entries across all names. */
  readonly sequence: number;
  /** Wall-clock milliseconds. */
  readonly time: number;
  readonly name: string;
  readonly level: Level;
  readonly message: string;
  /** Further fields as a JSON object, or empty. */
  readonly fields: string;
}

export interface LogQuery {
  /** A dotted name: it and everything below it. Empty matches all. */
  readonly prefix: string;
  readonly level: Level;
  /** Only the last so many entries of the backlog. */
  readonly tail?: number;
}

export interface LogBatch {
  readonly entries: readonly LogEntry[];
  /** How many entries the reader missed, by being slow, before these. */
  readonly dropped: number;
}

/** Longer messages, and longer fields, are cut. */
export const MAX_LINE = 8192;
const BUFFER_BYTES = 256 * 1024;
const MAX_NAMES = 256;
const READER_BYTES = 1024 * 1024;
const ENTRY_OVERHEAD = 96;

const sizeOf = (entry: LogEntry): number => entry.message.length + entry.fields.length + ENTRY_OVERHEAD;

/** The cut text is copied, because a slice of a string would keep the whole string in memory. */
const cut = (text: string): string =>
  text.length <= MAX_LINE ? text : `${Buffer.from(text.slice(0, MAX_LINE)).toString()} [cut]`;

/** Cut JSON would not parse, so overlong fields become the text of a single one. */
function encodeFields(fields: Readonly<Record<string, unknown>>): string {
  if (Object.keys(fields).length === 0) return "";
  const json = JSON.stringify(fields);
  return json.length <= MAX_LINE ? json : JSON.stringify({ cut: json.slice(0, MAX_LINE / 2) });
}

/** The latest entries that fit in so many bytes. */
class Backlog {
  readonly entries: LogEntry[] = [];
  dropped = 0;
  #room: number;

  constructor(bytes: number) {
    this.#room = bytes;
  }

  push(entry: LogEntry): void {
    this.entries.push(entry);
    for (this.#room -= sizeOf(entry); this.#room < 0; this.dropped++) {
      this.#room += sizeOf(this.entries.shift() ?? entry);
    }
  }
}

export function isUnder(name: string, prefix: string): boolean {
  return prefix === "" || name === prefix || name.startsWith(`${prefix}.`);
}

export function matches(entry: Pick<LogEntry, "name" | "level">, query: LogQuery): boolean {
  return LEVELS.indexOf(entry.level) >= LEVELS.indexOf(query.level) && isUnder(entry.name, query.prefix);
}

function levelOfPino(level: number): Level {
  return level >= 50 ? "error" : level >= 40 ? "warn" : level >= 30 ? "info" : "debug";
}

/** Logs by dotted name. Each name has a bounded buffer, so a noisy runnable pushes out only its own history. */
export class LogTree {
  readonly #buffers = new Map<string, Backlog>();
  readonly #readers = new Set<(entry: LogEntry) => void>();
  readonly #pino: Logger;
  #sequence = 0;

  constructor() {
    const write = (line: string): void => {
      const { level, runnable, msg, logged, ...bindings } = JSON.parse(line);
      const fields = { ...bindings, ...logged };
      this.append(String(runnable), { level: levelOfPino(level), message: String(msg ?? ""), fields });
    };
    // Logged fields are nested, so that one called "level" or "runnable" cannot move its line in the tree.
    this.#pino = pino({ level: "debug", base: null, timestamp: false, nestedKey: "logged" }, { write });
  }

  logger(name: string): Logger {
    return this.#pino.child({ runnable: name });
  }

  append(name: string, { level, message, fields = {} }: LogLine, time: number = Date.now()): void {
    const entry: LogEntry = {
      sequence: this.#sequence++,
      time,
      name,
      level,
      message: cut(message),
      fields: encodeFields(fields),
    };
    const buffer = this.#buffers.get(name) ?? new Backlog(BUFFER_BYTES);
    // Inserting anew keeps the map in order of last use, so the name that has been silent longest is dropped first.
    this.#buffers.delete(name);
    this.#buffers.set(name, buffer);
    if (this.#buffers.size > MAX_NAMES) this.#buffers.delete(this.#buffers.keys().next().value ?? "");
    buffer.push(entry);
    for (const reader of this.#readers) reader(entry);
  }

  names(): string[] {
    return [...this.#buffers.keys()].sort();
  }

  /** The backlog, oldest first. */
  read(query: LogQuery): LogEntry[] {
    const entries = [...this.#buffers.values()]
      .flatMap((buffer) => buffer.entries.filter((entry) => matches(entry, query)))
      .sort((a, b) => a.sequence - b.sequence);
    return query.tail === undefined ? entries : entries.slice(Math.max(0, entries.length - query.tail));
  }

  /**
   * Yields the backlog, then new entries, with no gap between. Writers never wait: a slow reader loses entries and is
   * told how many with the next batch, and through `onDropped` at once.
   */
  async *follow(signal: AbortSignal, query: LogQuery, onDropped?: (count: number) => void): AsyncGenerator<LogBatch> {
    const arrivals = new Notifier();
    let unread = new Backlog(READER_BYTES);
    const reader = (entry: LogEntry): void => {
      if (!matches(entry, query)) return;
      const { dropped } = unread;
      unread.push(entry);
      if (unread.dropped > dropped) onDropped?.(unread.dropped - dropped);
      arrivals.notify();
    };
    const leave = (): void => void this.#readers.delete(reader);
    this.#readers.add(reader);
    signal.addEventListener("abort", leave, { once: true });
    try {
      yield { entries: this.read(query), dropped: 0 };
      for await (const _ of changes(signal, arrivals)) {
        const { entries, dropped } = unread;
        if (entries.length === 0) continue;
        unread = new Backlog(READER_BYTES);
        yield { entries, dropped };
      }
    } finally {
      leave();
      signal.removeEventListener("abort", leave);
    }
  }
}
