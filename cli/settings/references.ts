// Text or a document that is given as { from_file: FILE } or { from_env: NAME }.
import { resolve } from "node:path";
import { isMap, parseDocument } from "yaml";
import { readUserText } from "../../lib/files/user-file.ts";
import { entryOf } from "../../lib/formats/protobuf.ts";
import type { Json, Setting } from "../../lib/settings/setting.ts";
import { fieldName, isMapping, isStoredMark, joinPath, type SettingFault } from "../../lib/settings/values.ts";
import { messageOf } from "../../lib/text/errors.ts";
import { excerpt } from "../../lib/text/text.ts";

const MAX_REFERRED_BYTES = 512 * 1024;
const FORMS = "{ from_file: FILE } or { from_env: NAME }";

export interface ReferenceOptions {
  /** A relative file is looked for here. */
  readonly directory: string;
  /** Whether a secret may be written out. A cluster file is meant to be shared, so it may hold none. */
  readonly allowsPlainSecrets: boolean;
  readonly faults: SettingFault[];
}

export function isReference(value: unknown): boolean {
  return isMapping(value) && Object.keys(value).some((key) => key === "from_file" || key === "from_env");
}

async function referredText(reference: Json, directory: string): Promise<string> {
  const [[kind, name] = [], second] = Object.entries(reference ?? {});
  if (second || typeof name !== "string" || name === "") throw new Error(`write it as ${FORMS}`);
  if (kind === "from_file") return readUserText(resolve(directory, name), MAX_REFERRED_BYTES);
  const text = entryOf(process.env, name);
  if (text === undefined) throw new Error(`the environment variable ${excerpt(name)} is not set`);
  return text;
}

async function textOf(setting: Setting & { kind: "text" }, value: Json, options: ReferenceOptions): Promise<Json> {
  if (!isReference(value)) {
    if (!setting.secret || isStoredMark(value) || (options.allowsPlainSecrets && !isMapping(value))) return value;
    throw new Error(`it is a secret; give it as ${FORMS}, or keep it with { stored: true }`);
  }
  // An editor or echo ends a single line with a line break that is no part of the value.
  const text = (await referredText(value, options.directory)).replace(/^([^\n]*)\n$/, "$1");
  if (text === "" && setting.secret) throw new Error("the secret that it refers to is empty");
  return text;
}

async function documentOf(value: Json, { directory }: ReferenceOptions): Promise<Json> {
  if (!isReference(value)) return value;
  const parsed = parseDocument(await referredText(value, directory), { prettyErrors: true, merge: true });
  const [error] = parsed.errors;
  if (error) throw new Error(`what it refers to is not one YAML document: ${error.message.split(":\n")[0]}`);
  if (!isMap(parsed.contents)) throw new Error("what it refers to is not a mapping in YAML or JSON");
  return parsed.toJS();
}

/** A value with each reference replaced by its text. What does not fit the declaration is left for the cluster to judge. */
export async function withReferredTexts(
  setting: Setting | undefined,
  value: Json,
  path: string,
  options: ReferenceOptions,
): Promise<Json> {
  if (!setting || value === null) return value;
  if (setting.kind === "text" || setting.kind === "document") {
    return (setting.kind === "text" ? textOf(setting, value, options) : documentOf(value, options)).catch((error) => {
      options.faults.push({ path, cause: messageOf(error) });
      return null;
    });
  }
  if (setting.kind === "list") {
    if (!Array.isArray(value)) return withReferredTexts(setting.item, value, path, options);
    const items: Json[] = [];
    for (const item of value)
      items.push(await withReferredTexts(setting.item, item, `${path}[${items.length}]`, options));
    return items;
  }
  if (!isMapping(value)) return value;
  const entries: [string, Json][] = [];
  for (const [key, part] of Object.entries(value)) {
    const name = "fields" in setting ? (fieldName(setting.fields, key) ?? key) : key;
    const inner = "fields" in setting ? entryOf(setting.fields, name) : "item" in setting ? setting.item : undefined;
    entries.push([key, await withReferredTexts(inner, part, joinPath(path, name), options)]);
  }
  return Object.fromEntries(entries);
}
