// Walks a document of cloud-init's, and remembers which keys were used, so that all others can be named.
import { parse } from "yaml";
import { decodeText, formatLimit } from "../files/user-file.ts";
import { childPath, type Fault } from "../parameters/faults.ts";
import { excerpt } from "../text/text.ts";

export const MAX_CLOUD_BYTES = 256 * 1024;
const MAX_ITEMS = 256;

const isMapping = (value: unknown): value is Record<string, unknown> =>
  typeof value === "object" && value !== null && !Array.isArray(value);
const isAbsent = (value: unknown): boolean =>
  value === undefined || value === null || /^(|~|null)$/.test(typeof value === "string" ? value : "-");

/** What reading a document has found. A note is of a key that is not honoured, but does not change where packets go. */
export class Findings {
  readonly faults: Fault[] = [];
  readonly notes: string[] = [];
  readonly sections: Section[] = [];
}

/** One mapping. Every single value in it is text, so that a hardware address is never taken for a number. */
export class Section {
  readonly #values: Record<string, unknown>;
  readonly #unread: Set<string>;

  constructor(
    private readonly findings: Findings,
    readonly path: string,
    value: unknown,
  ) {
    this.#values = isMapping(value) ? value : {};
    if (!isMapping(value) && !isAbsent(value)) findings.faults.push({ field: path, cause: "expected a mapping" });
    this.#unread = new Set(this.keys);
    findings.sections.push(this);
  }

  /** Throws if it is neither YAML nor JSON. */
  static of(findings: Findings, bytes: Uint8Array): Section {
    if (bytes.length > MAX_CLOUD_BYTES) throw new Error(`it is over the limit of ${formatLimit(MAX_CLOUD_BYTES)}`);
    return new Section(findings, "", parse(decodeText(bytes), { schema: "failsafe", merge: true, logLevel: "error" }));
  }

  get keys(): string[] {
    return Object.keys(this.#values).filter((key) => !isAbsent(this.#values[key]));
  }

  has(key: string): boolean {
    return this.keys.includes(key);
  }

  /** The keys that nothing has asked for, each as a fault. */
  get unread(): Fault[] {
    return [...this.#unread].map((key) => ({
      field: this.#pathOf(key),
      cause: "Cairn cannot honour this key; remove it",
    }));
  }

  fault(key: string, cause: string): void {
    this.#unread.delete(key);
    this.findings.faults.push({ field: this.#pathOf(key), cause });
  }

  /** Names those of the keys that are there, with why they have no effect. */
  note(reason: string, ...keys: string[]): void {
    for (const key of keys.filter((each) => this.#take(each) !== undefined))
      this.findings.notes.push(`${this.#pathOf(key)}: it is not honoured, because ${reason}`);
  }

  /** For keys that ask for nothing, such as IDs. */
  skip(...keys: string[]): void {
    for (const key of keys) this.#unread.delete(key);
  }

  /** Of the first of these keys that is there, or else "". */
  text(...keys: string[]): string {
    const key = keys.find((each) => this.has(each));
    const value = key && this.#take(key);
    if (key && typeof value !== "string") this.fault(key, "expected a single value");
    return typeof value === "string" ? value : "";
  }

  number(...keys: string[]): number {
    const text = this.text(...keys);
    if (/^\d{0,9}$/.test(text)) return Number(text);
    this.fault(keys.find((key) => this.has(key)) ?? "", `"${excerpt(text, 40)}" is not a whole number`);
    return 0;
  }

  flag(key: string): boolean | undefined {
    const text = this.text(key);
    if (text && !/^(true|yes|on|y|1|false|no|off|n|0)$/i.test(text)) this.fault(key, "expected true or false");
    return text ? /^(true|yes|on|y|1)$/i.test(text) : undefined;
  }

  /** A list, or one text whose words are the items. */
  texts(key: string): string[] {
    const items = this.#items(key);
    if (items.every((item) => typeof item === "string"))
      return items.flatMap((item) => item.split(/[\s,]+/)).filter(Boolean);
    this.fault(key, "expected a list of single values");
    return [];
  }

  section(key: string): Section {
    return new Section(this.findings, this.#pathOf(key), this.#take(key));
  }

  list(key: string): Section[] {
    return this.#items(key).map((item, index) => new Section(this.findings, `${this.#pathOf(key)}[${index}]`, item));
  }

  /** The sections of a mapping, by their keys. One may be empty. */
  named(key: string): [string, Section][] {
    const all = this.section(key);
    const names = Object.keys(all.#values);
    if (names.length > MAX_ITEMS) throw new Error(`${all.path} has more than the limit of ${MAX_ITEMS} entries`);
    return names.map((name) => [name, all.section(name)]);
  }

  #items(key: string): unknown[] {
    const items = [this.#take(key) ?? []].flat();
    if (items.length > MAX_ITEMS)
      throw new Error(`${this.#pathOf(key)} has more than the limit of ${MAX_ITEMS} entries`);
    return items;
  }

  #take(key: string): unknown {
    this.#unread.delete(key);
    return Object.hasOwn(this.#values, key) && !isAbsent(this.#values[key]) ? this.#values[key] : undefined;
  }

  #pathOf(key: string): string {
    return childPath(this.path, excerpt(key, 60));
  }
}
