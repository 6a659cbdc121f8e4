// Kubernetes' own configuration documents, as settings.
import { type Document, type Setting, setting } from "cairn-os/plugin";
import { excerpt } from "cairn-os/plugin/text";

export type Faults = Record<string, string | false | undefined>;

export interface DocumentKind {
  readonly kind: string;
  /** The first is taken for a document that names none. */
  readonly apiVersions: readonly string[];
  readonly description: string;
  /** The reason for each field that may not be given. */
  readonly refused?: Readonly<Record<string, string>>;
  check?(document: Document): Faults;
}

/** The program that reads the document checks the rest of it, in the trial. */
export function documentSetting({
  kind,
  apiVersions,
  description,
  refused = {},
  check,
}: DocumentKind): Setting<Document | undefined> {
  const unlike = (found: unknown, wanted: readonly string[]): string | false =>
    found !== undefined &&
    !wanted.includes(found as string) &&
    `${excerpt(JSON.stringify(found))} must be ${wanted.join(" or ")}`;
  return setting.document({
    description: `${description} It is Kubernetes' ${kind}, of ${apiVersions[0]}.`,
    scope: "node",
    trial: "live",
    check: (document) => ({
      kind: unlike(document.kind, [kind]),
      apiVersion: unlike(document.apiVersion, apiVersions),
      ...Object.fromEntries(
        Object.keys(document)
          .map((key) => [key, Object.hasOwn(refused, key) && `it is refused: ${refused[key]}`])
          .filter(([, cause]) => cause),
      ),
      ...check?.(document),
    }),
  });
}

/** The same reason for each of the names. */
export const because = (reason: string, ...names: string[]): Record<string, string> =>
  Object.fromEntries(names.map((name) => [name, reason]));

/** A field that should be a list of mappings. Anything else is left for the program to refuse. */
export const itemsOf = (value: unknown): Document[] =>
  Array.isArray(value) ? value.map((item) => (typeof item === "object" && item) || {}) : [];
