// Typed settings. A plugin declares its own with `setting` and `defineSettings`; checking, storage, the cluster file,
// `explain`, the JSON Schema and the reference page all follow from that one declaration. `section.ts` and `schema.ts`
// gather declarations, `values.ts` checks values against them, and `storage.ts` and `records.ts` store the values.
import { parseEndpoint } from "../network/endpoint.ts";
import { hasHostBits, parseAddress, parsePrefix } from "../network/ip-address.ts";
import { messageOf } from "../text/errors.ts";
import { excerpt } from "../text/text.ts";

export type Json = string | number | boolean | null | readonly Json[] | { readonly [key: string]: Json };

/** What is wrong with a value, if anything: one cause, or causes by the path below it, such as "url" or "[2].url". */
export type Verdict = string | false | undefined | Readonly<Record<string, string | false | undefined>>;

/** What `admit` is told of each node of the cluster. */
export interface AdmittedNode {
  readonly hostname: string;
  readonly address: string;
}

export interface SettingOptions<T> {
  /** Its effect, in whole sentences. `explain` and editors show it. */
  readonly description?: string;
  readonly default?: T;
  /** With "node", a node may have a value of its own, which overrides the cluster's. The default is "cluster". */
  readonly scope?: "cluster" | "node";
  /**
   * The setting cannot be changed once it has a value. If it has a default, it can be given only when the cluster is
   * founded.
   */
  readonly fixed?: boolean;
  /**
   * For a setting that could take a node down. A new value goes to one node at a time, and is taken back if a node is
   * not well with it. With "boot", the plugin reboots the node to try it. With "access", it is also taken back if the
   * leader no longer hears the operator or a node.
   */
  readonly trial?: "live" | "boot" | "access";
  /** For a field of a record: it cannot be left out. */
  readonly required?: boolean;
  /** Called only with a value of the right type that is within the limits. It must not quote a secret. */
  check?(value: T): Verdict;
  /** Judges a change of the cluster's value on the leader, after `check`: for what is slow, or depends on more. */
  admit?(value: T, before: T, nodes: readonly AdmittedNode[]): Promise<Verdict> | Verdict;
}

interface TextOptions {
  /** A secret is stored encrypted, sent only to the nodes that run its plugin, and never shown. */
  readonly secret?: boolean;
  /** 4,096 characters by default. */
  readonly maxLength?: number;
}

interface IntegerLimits {
  /** 0 by default. */
  readonly min?: number;
  readonly max?: number;
}

interface CollectionLimits {
  /** 256 by default. */
  readonly maxItems?: number;
}

interface RecordOptions {
  /** The fields by which an item of a list is matched with its stored secrets. The default is all but the secrets. */
  readonly identity?: readonly string[];
}

/** A mapping in another program's own format, whose numbers and flags keep their types. */
export type Document = Readonly<Record<string, Json>>;

export interface Fields {
  readonly [name: string]: Setting;
}

/** Everything but `check` and `admit` is plain data, so a declaration can be sent to a client as JSON. */
export type Setting<T = unknown> = SettingOptions<unknown> & {
  /** Never set: it only ties `T` to the declaration. */
  readonly type?: readonly [T];
} & (
    | { readonly kind: "text"; readonly maxLength: number; readonly secret?: boolean; readonly format?: string }
    | { readonly kind: "integer"; readonly min: number; readonly max: number }
    | { readonly kind: "flag" }
    | { readonly kind: "document"; readonly maxLength: number }
    | { readonly kind: "choice"; readonly choices: readonly string[] }
    | { readonly kind: "list" | "map"; readonly item: Setting; readonly maxItems: number }
    | ({ readonly kind: "record" | "group"; readonly fields: Fields } & RecordOptions)
  );

export type ValuesOf<F extends Fields> = { readonly [Key in keyof F]: F[Key] extends Setting<infer T> ? T : never };

type AlwaysSet<T> = { readonly default: T } | { readonly required: true };

/** A setting with neither a default nor `required` may be undefined. */
interface Builder<T, Extra> {
  (options: SettingOptions<T> & Extra & AlwaysSet<T>): Setting<T>;
  (options?: SettingOptions<T> & Extra): Setting<T | undefined>;
}

const MAX_LENGTH = 4096;
const MAX_ITEMS = 256;
const MAX_DOCUMENT_LENGTH = 32 * 1024;

function builder<T, Extra>(base: Setting): Builder<T, Extra> {
  return ((options: SettingOptions<T> = {}) => ({
    ...base,
    ...options,
    check: (value: T) => base.check?.(value) || options.check?.(value),
  })) as Builder<T, Extra>;
}

function formatted(format: string, check: (text: string) => Verdict): Builder<string, TextOptions> {
  return builder({ kind: "text", maxLength: MAX_LENGTH, format, check });
}

function endpointCause(text: string): Verdict {
  try {
    parseEndpoint(text);
  } catch (error) {
    return messageOf(error);
  }
  return !/^(\[.*\]|[^:\s]*):\d+$/.test(text) && `"${excerpt(text)}" is not of the form HOST:PORT`;
}

function prefixCause(text: string): Verdict {
  const prefix = parsePrefix(text);
  if (!prefix) return `"${excerpt(text)}" is not a prefix such as 192.0.2.0/24`;
  return hasHostBits(prefix) && `"${text}" has host bits; give the first address of the range`;
}

/** The cause never quotes the URL, which may hold a password. */
function urlCause(text: string): Verdict {
  if (!URL.canParse(text) || !text.includes("://")) return "it is not a URL such as https://example.com/path";
  const { username, password } = new URL(text);
  return (username !== "" || password !== "") && "it must not hold credentials";
}

function choice<const C extends string>(
  choices: readonly C[],
  options: SettingOptions<NoInfer<C>> & AlwaysSet<NoInfer<C>>,
): Setting<C>;
function choice<const C extends string>(
  choices: readonly C[],
  options?: SettingOptions<NoInfer<C>>,
): Setting<C | undefined>;
function choice(choices: readonly string[], options?: SettingOptions<string>): Setting {
  return { kind: "choice", choices, ...options };
}

export const setting = {
  text: builder<string, TextOptions>({ kind: "text", maxLength: MAX_LENGTH }),
  integer: builder<number, IntegerLimits>({ kind: "integer", min: 0, max: Number.MAX_SAFE_INTEGER }),
  /** False by default. */
  flag: (options?: SettingOptions<boolean>): Setting<boolean> => ({ kind: "flag", default: false, ...options }),
  choice,
  /** It has up to 32,768 characters as JSON. A node's document replaces the cluster's. */
  document: builder<Document, unknown>({ kind: "document", maxLength: MAX_DOCUMENT_LENGTH }),
  /** Empty by default. A node's list replaces the cluster's. */
  list: <T>(
    item: Setting<T>,
    options?: SettingOptions<readonly NonNullable<T>[]> & CollectionLimits,
  ): Setting<readonly NonNullable<T>[]> => ({ kind: "list", item, maxItems: MAX_ITEMS, default: [], ...options }),
  /** From text to values; empty by default. A node's map is merged with the cluster's by key. */
  map: <T>(
    item: Setting<T>,
    options?: SettingOptions<Readonly<Record<string, NonNullable<T>>>> & CollectionLimits,
  ): Setting<Readonly<Record<string, NonNullable<T>>>> => ({
    kind: "map",
    item,
    maxItems: MAX_ITEMS,
    default: {},
    ...options,
  }),
  /** One value with named fields, which is set whole. It is mostly the item of a list or a map. */
  record: <F extends Fields>(
    fields: F,
    options?: SettingOptions<ValuesOf<F>> & RecordOptions,
  ): Setting<ValuesOf<F> | undefined> => ({ kind: "record", fields, ...options }),
  /** Settings under a common name, each of which is set by itself. */
  group: <F extends Fields>(fields: F, options?: { readonly description?: string }): Setting<ValuesOf<F>> => ({
    kind: "group",
    fields,
    ...options,
  }),

  port: builder<number, IntegerLimits>({ kind: "integer", min: 1, max: 65_535 }),
  /** HOST:PORT, or [ADDRESS]:PORT for IPv6. */
  endpoint: formatted("HOST:PORT", endpointCause),
  address: formatted("IP address", (text) => !parseAddress(text) && `"${excerpt(text)}" is not an IP address`),
  prefix: formatted("IP prefix", prefixCause),
  url: formatted("URL", urlCause),
};
