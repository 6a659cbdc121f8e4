// Reads a value by its declaration. A scalar may arrive as text, so that "007" stays text where text is declared.
import { treePath } from "../compatibility/settings.ts";
import { entryOf } from "../formats/protobuf.ts";
import { messageOf } from "../text/errors.ts";
import { snakeCase, suggestion } from "../text/spelling.ts";
import { excerpt, printable } from "../text/text.ts";
import type { Fields, Json, Setting, Verdict } from "./setting.ts";

/** One thing that is wrong, at a path such as `kubernetes.registry_mirrors[0].url`. */
export interface SettingFault {
  readonly path: string;
  readonly cause: string;
}

export type Mapping = Readonly<Record<string, Json>>;

/** Stands in for a secret wherever one would be shown. Given back, it leaves the secret as it is. */
export const STORED = { stored: true } as const;

const MAX_KEY_LENGTH = 320;

export function isMapping(value: unknown): value is Mapping {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

export function isSecret(setting: Setting): boolean {
  return setting.kind === "text" && setting.secret === true;
}

export function isStoredMark(value: unknown): boolean {
  return isMapping(value) && Object.keys(value).length === 1 && /^true$/i.test(String(value.stored));
}

export function joinPath(parent: string, child: string): string {
  return parent === "" || child === "" || child.startsWith("[") ? parent + child : `${parent}.${child}`;
}

export function faultText({ path, cause }: SettingFault): string {
  return printable(path ? `${path}: ${cause}` : cause);
}

/** Runs a declaration's own check. One that throws has found a fault. */
export function faultsFrom(path: string, check: () => Verdict): SettingFault[] {
  try {
    const verdict = check() || {};
    const causes = typeof verdict === "string" ? { "": verdict } : verdict;
    return Object.entries(causes).flatMap(([below, cause]) => (cause ? [{ path: joinPath(path, below), cause }] : []));
  } catch (error) {
    return [{ path, cause: messageOf(error) }];
  }
}

/** What a setting holds, in words. */
export function typeName(setting: Setting): string {
  if (setting.kind === "text") return setting.secret ? "secret text" : (setting.format ?? "text");
  if (setting.kind === "integer") return "a whole number";
  if (setting.kind === "flag") return "true or false";
  if (setting.kind === "choice") return `one of ${setting.choices.join(", ")}`;
  if ("fields" in setting) return `a mapping with ${Object.keys(setting.fields).join(", ")}`;
  return `a ${setting.kind}`;
}

/** The declared name that a typed key stands for: itself, its snake_case spelling, or a released section's new name. */
export function fieldName(fields: Fields, key: string): string | undefined {
  return [key, snakeCase(key), treePath(key)].find((name) => Object.hasOwn(fields, name));
}

export function unknownKeyCause(key: string, fields: Fields): string {
  return `unknown key; ${suggestion(key, Object.keys(fields))}`;
}

/** Lets a record's only field stand for the record. */
function asRecord(fields: Fields, input: Json): Json {
  const [only, second] = Object.keys(fields);
  return only && !second && typeof input !== "object" ? { [only]: input } : input;
}

/**
 * Brings values into their declared form, and collects what is wrong with them. A lenient reader is for values that
 * are already stored: it applies no limit and no check, and skips fields that a later version has added.
 */
export class ValueReader {
  readonly faults: SettingFault[] = [];
  readonly #strict: boolean;

  constructor(mode: "strict" | "lenient" = "strict") {
    this.#strict = mode === "strict";
  }

  /** Undefined if the value has a fault. Fields that were left out stay left out. */
  read(setting: Setting, input: Json, path: string): Json | undefined {
    if (isSecret(setting) && isStoredMark(input)) return STORED;
    const before = this.faults.length;
    const value = this.#convert(setting, input, path);
    if (this.#strict && this.faults.length === before)
      this.faults.push(...faultsFrom(path, () => setting.check?.(completed(setting, value, "(stored)"))));
    return this.faults.length === before ? value : undefined;
  }

  refuse(path: string, cause: string): undefined {
    this.faults.push({ path, cause });
    return undefined;
  }

  #mismatch(setting: Setting, input: Json, path: string): undefined {
    const scalar = isSecret(setting) ? "another type" : `"${excerpt(String(input), 40)}"`;
    const collection = Array.isArray(input) ? "a list" : input === null ? "nothing" : "a mapping";
    return this.refuse(path, `expected ${typeName(setting)}, found ${typeof input === "object" ? collection : scalar}`);
  }

  #convert(setting: Setting, input: Json, path: string): Json | undefined {
    if ("fields" in setting) return this.#record(setting, asRecord(setting.fields, input), path);
    if ("item" in setting) return this.#collection(setting, input, path);
    if (setting.kind === "document") {
      if (!isMapping(input)) return this.#mismatch(setting, input, path);
      if (!this.#strict || JSON.stringify(input).length <= setting.maxLength) return input;
      return this.refuse(path, `is longer than the limit of ${setting.maxLength} characters of JSON`);
    }
    if (typeof input === "object") return this.#mismatch(setting, input, path);
    const text = String(input);
    const word = text.trim();
    if (setting.kind === "text") {
      if (!this.#strict || text.length <= setting.maxLength) return text;
      return this.refuse(path, `is longer than the limit of ${setting.maxLength} characters`);
    }
    if (setting.kind === "flag") {
      if (/^(true|yes|on)$/i.test(word)) return true;
      return /^(false|no|off)$/i.test(word) ? false : this.#mismatch(setting, input, path);
    }
    if (setting.kind === "choice") {
      const { choices } = setting;
      const chosen = [word, snakeCase(word).replace(/[ -]/g, "_")].find((each) => choices.includes(each));
      if (chosen !== undefined || !this.#strict) return chosen ?? word;
      return this.refuse(path, `"${excerpt(word, 40)}" is not a known value; ${suggestion(word, choices)}`);
    }
    if (!/^[+-]?\d{1,30}(\.0{1,2})?$/.test(word)) return this.#mismatch(setting, input, path);
    const [number, { min, max }] = [Number(word), setting];
    if (!this.#strict || (number >= min && number <= max)) return number || 0;
    return this.refuse(path, `${word} is not from ${min} to ${max}`);
  }

  #collection(setting: Setting & { item: Setting; maxItems: number }, input: Json, path: string): Json | undefined {
    const { kind, item, maxItems } = setting;
    if (input === null || (kind === "map" && !isMapping(input))) return this.#mismatch(setting, input, path);
    // One value stands for a list of one.
    const entries = Object.entries(kind === "map" || Array.isArray(input) ? input : [input]) as [string, Json][];
    if (this.#strict && entries.length > maxItems)
      return this.refuse(path, `there are ${entries.length} items; the limit is ${maxItems}`);
    if (kind === "list") return entries.map(([index, each]) => this.read(item, each, `${path}[${index}]`) ?? null);
    const read = entries.map(([key, each]): [string, Json] => {
      const at = `${path}.${excerpt(key, MAX_KEY_LENGTH)}`;
      if (key === "" || key.length > MAX_KEY_LENGTH) this.refuse(at, `a key has 1 to ${MAX_KEY_LENGTH} characters`);
      return [key, this.read(item, each, at) ?? null];
    });
    return Object.fromEntries(read.sort(([a], [b]) => (a < b ? -1 : 1)));
  }

  #record(setting: Setting & { fields: Fields }, input: Json, path: string): Json | undefined {
    if (!isMapping(input)) return this.#mismatch(setting, input, path);
    const { fields } = setting;
    const given = new Map<string, Json>();
    for (const [key, value] of Object.entries(input)) {
      const name = fieldName(fields, key);
      if (name && given.has(name)) this.refuse(joinPath(path, key), `it is given twice, also as ${name}`);
      else if (name) given.set(name, value);
      else if (this.#strict) this.refuse(joinPath(path, excerpt(key)), unknownKeyCause(key, fields));
    }
    const entries = Object.entries(fields).flatMap(([name, field]) => {
      const [value = null, at] = [given.get(name), joinPath(path, name)];
      if (value === null && field.required && this.#strict) this.refuse(at, `it is missing; give ${typeName(field)}`);
      return value === null ? [] : [[name, this.read(field, value, at) ?? null]];
    });
    return Object.fromEntries(entries);
  }
}

/** A value that has been read, with every default filled in. A secret that is not at hand becomes `hidden`. */
export function completed(setting: Setting, value: Json | undefined, hidden?: string): unknown {
  const given = (value ?? setting.default ?? (setting.kind === "group" ? {} : undefined)) as Json | undefined;
  if (given === undefined) return undefined;
  if (isSecret(setting)) return isStoredMark(given) ? hidden : given;
  if ("fields" in setting) {
    const fields = Object.entries(setting.fields);
    return Object.fromEntries(
      fields.map(([name, field]) => [name, completed(field, entryOf(given as Mapping, name), hidden)]),
    );
  }
  if (!("item" in setting)) return given;
  if (Array.isArray(given)) return given.map((each) => completed(setting.item, each, hidden));
  const entries = Object.entries(given as Mapping);
  return Object.fromEntries(entries.map(([key, each]) => [key, completed(setting.item, each, hidden)]));
}

export const isScalar = (setting: Setting): boolean =>
  !("item" in setting || "fields" in setting || setting.kind === "document");

/** A value that was typed or stored as one text: JSON for a collection, and otherwise the text itself. */
export function fromText(setting: Setting, text: string): Json {
  if (isScalar(setting)) return text;
  if (setting.kind === "list" && text === "") return [];
  try {
    const value: Json = JSON.parse(text);
    if (typeof value === "object" || typeof value === "string") return value;
  } catch {
    // A pattern such as [a-z]+ is not JSON, and stands for a list of one.
  }
  const item = setting.kind === "list" ? setting.item : undefined;
  const neverHasCommas = item?.kind === "integer" || item?.kind === "choice" || (item?.kind === "text" && item.format);
  return neverHasCommas ? text.split(",").map((each) => each.trim()) : text;
}
