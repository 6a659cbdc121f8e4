// Reads manifests into the objects to apply, in the order in which to apply them.
import { setImmediate as nextTurn } from "node:timers/promises";
import { excerpt, messageOf } from "cairn-os/plugin/text";
import { Composer, LineCounter, Parser } from "yaml";

export const MAX_OBJECTS = 2000;
/** What other objects need comes first. */
const FIRST = ["CustomResourceDefinition", "Namespace"];

export interface Manifest {
  readonly name: string;
  readonly content?: string | undefined;
  readonly secret_content?: string | undefined;
}

/** An object's identity. One that names no namespace is in "default", if its kind has any. */
export interface Reference {
  readonly apiVersion: string;
  readonly kind: string;
  readonly namespace?: string | undefined;
  readonly name: string;
}

export interface WantedObject extends Reference {
  readonly manifest: string;
  readonly body: object;
}

export const describe = ({ kind, namespace, name }: Reference): string =>
  `${kind} ${namespace ? `${namespace}/` : ""}${name}`;

/** The same for every version of one object's API. */
export const keyOf = ({ apiVersion, kind, namespace, name }: Reference): string =>
  [apiVersion.replace(/\/?[^/]*$/, ""), kind, namespace || "default", name].join("/");

const isText = (value: unknown, form: RegExp): value is string =>
  typeof value === "string" && value.length <= 253 && form.test(value);

function objectsIn(value: unknown, manifest: string): WantedObject[] {
  const { apiVersion, kind, metadata, items } = (value ?? {}) as Record<string, unknown>;
  if (typeof kind === "string" && kind.endsWith("List") && Array.isArray(items))
    return items.flatMap((item) => objectsIn(item, manifest));
  const { name, namespace = "" } = (metadata ?? {}) as Record<string, unknown>;
  if (!isText(apiVersion, /^([a-z0-9][a-z0-9.-]*\/)?v\w+$/)) throw new Error("it needs an apiVersion, such as apps/v1");
  if (!isText(kind, /^[A-Z]\w*$/)) throw new Error("it needs a kind, such as Deployment");
  if (!isText(name, /^(?!\.\.?$)[^/%\s]+$/)) throw new Error("it needs a metadata.name");
  if (namespace !== null && !isText(namespace, /^[a-z0-9-]*$/))
    throw new Error("its metadata.namespace is not a namespace's name");
  if (apiVersion.startsWith("rbac.") && name.startsWith("cairn:"))
    throw new Error("names that begin with cairn: are Cairn's own");
  return [{ apiVersion, kind, namespace: namespace || undefined, name, manifest, body: value as object }];
}

/** Scalars are read as kubectl reads them, so 0644 is octal and "on" is true. Other work gets a turn after each document. */
async function readManifest({ name, content, secret_content }: Manifest): Promise<WantedObject[]> {
  const lines = new LineCounter();
  const tags = (all: readonly unknown[]) =>
    all.filter(
      (tag) => !/timestamp$/.test((tag as { tag: string }).tag) && (tag as { format?: string }).format !== "TIME",
    );
  const composer = new Composer({ schema: "yaml-1.1", customTags: tags as never, merge: true });
  const objects: WantedObject[] = [];
  for (const document of composer.compose(new Parser(lines.addNewLine).parse(content ?? secret_content ?? ""))) {
    const [error] = document.errors;
    const { line } = lines.linePos(error?.pos[0] ?? document.contents?.range?.[0] ?? 0);
    try {
      if (error) throw new Error(`it is not valid YAML (${content ? excerpt(error.message, 120) : error.code})`);
      const value = document.toJS();
      if (value !== null) objects.push(...objectsIn(value, name));
    } catch (cause) {
      throw new Error(`line ${line}: ${messageOf(cause)}`);
    }
    await nextTurn();
  }
  if (objects.length === 0) throw new Error("it holds no object");
  return objects;
}

/** `faults` are by their paths below the setting. */
export async function readManifests(
  manifests: readonly Manifest[],
): Promise<{ objects: WantedObject[]; faults: Record<string, string> }> {
  const [all, faults] = [new Map<string, WantedObject>(), {} as Record<string, string>];
  for (const [index, manifest] of manifests.entries()) {
    try {
      for (const object of await readManifest(manifest)) {
        const earlier = all.get(keyOf(object));
        if (earlier) throw new Error(`${describe(object)} is also in ${earlier.manifest}; keep one`);
        if (all.set(keyOf(object), object).size > MAX_OBJECTS)
          throw new Error(`the manifests have over ${MAX_OBJECTS} objects`);
      }
    } catch (error) {
      faults[`[${index}].${manifest.content === undefined ? "secret_content" : "content"}`] = messageOf(error);
    }
  }
  const rank = ({ kind }: Reference): number => (FIRST.includes(kind) ? FIRST.indexOf(kind) : FIRST.length);
  return { objects: [...all.values()].sort((a, b) => rank(a) - rank(b)), faults };
}
