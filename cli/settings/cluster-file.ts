// Reads a cluster file into JSON for the leader to judge, and remembers the line of every path in it.
import { dirname } from "node:path";
import { isAlias, isMap, isScalar, isSeq, type Node, type YAMLMap } from "yaml";
import { readUserText, userFileName } from "../../lib/files/user-file.ts";
import { entryOf } from "../../lib/formats/protobuf.ts";
import { ancestry, type Fault, ParametersError } from "../../lib/parameters/faults.ts";
import { isBlank, MAX_DEPTH, MAX_TOKENS, parseYaml, type YamlTree } from "../../lib/parameters/yaml-tree.ts";
import { clusterFileOf, MAX_CLUSTER_FILE_BYTES } from "../../lib/settings/cluster-file.ts";
import type { Group } from "../../lib/settings/schema.ts";
import type { Json, Setting } from "../../lib/settings/setting.ts";
import { fieldName, isMapping, joinPath, type SettingFault, typeName } from "../../lib/settings/values.ts";
import { excerpt } from "../../lib/text/text.ts";
import { withReferredTexts } from "./references.ts";

const NUMBER_OR_FLAG = /^(true|false|-?(0|[1-9]\d{0,14})(\.\d+)?)$/i;

/** A file that is valid YAML or JSON. */
export interface ParsedFile {
  readonly path: string;
  readonly tree: YamlTree;
}

export interface ClusterFile {
  /** Every scalar outside a document is still the text that was typed, and every reference has been replaced by its text. */
  readonly document: Json;
  /** The error for faults at paths of the document, which names the file and their lines. */
  errorFor(faults: readonly SettingFault[]): Error;
}

export async function parseClusterFile(path: string): Promise<ParsedFile> {
  const tree = parseYaml(await readUserText(path, MAX_CLUSTER_FILE_BYTES));
  if (!tree.root) throw new ParametersError(userFileName(path), tree.faults);
  return { path, tree };
}

/** Turns YAML into JSON. It uses the declarations to normalise the spelling of paths, and to find missing values. */
class Converter {
  readonly lines = new Map<string, number>();
  readonly faults: Fault[] = [];
  readonly #tree: YamlTree;
  #budget = MAX_TOKENS;

  constructor(tree: YamlTree) {
    this.#tree = tree;
  }

  value(given: unknown, setting: Setting | undefined, path: string, depth = 0): Json {
    if (--this.#budget < 0 || depth > MAX_DEPTH) {
      const cause = "its aliases expand without end, or to too much";
      if (!this.faults.some((fault) => fault.cause === cause)) this.faults.push({ field: "", cause });
      this.#budget = 0;
      return null;
    }
    const node = isAlias(given) ? this.#tree.aliases.get(given) : given;
    if (isBlank(node)) return this.#blank(setting, path);
    const inDocument = setting?.kind === "document" ? setting : undefined;
    if (isScalar(node)) {
      const text = String(node.value);
      if (node.type !== "PLAIN") return text;
      if (/^(~|null)$/i.test(text)) return null;
      return inDocument && !node.tag && NUMBER_OR_FLAG.test(text) ? JSON.parse(text.toLowerCase()) : text;
    }
    const item = setting?.kind === "list" ? setting.item : undefined;
    if (isMap(node)) return this.#mapping(node, item ?? setting, item ? `${path}[0]` : path, depth);
    return (isSeq(node) ? node.items : []).map((each, index) => {
      if (each) this.lines.set(`${path}[${index}]`, this.#tree.lineOf(each as Node));
      return this.value(each, item ?? inDocument, `${path}[${index}]`, depth + 1);
    });
  }

  /** A setting's key with no value is a fault, because it is more likely unfinished than meant as the default. */
  #blank(setting: Setting | undefined, field: string): null {
    if (setting && setting.kind !== "group" && field !== "nodes") {
      const wanted = setting.kind === "document" ? "one" : typeName(setting);
      const empty = setting.kind === "list" ? ", or [] for none" : "";
      this.faults.push({
        field,
        line: this.lines.get(field),
        cause: `it has no value; give ${wanted}${empty}, or leave it out`,
      });
    }
    return null;
  }

  #mapping(node: YAMLMap, setting: Setting | undefined, path: string, depth: number): Json {
    const fields = setting && "fields" in setting ? setting.fields : {};
    const own = new Map<string, Json>();
    const merged: Json[] = [];
    for (const { key, value } of node.items) {
      const line = this.#tree.lineOf((key ?? node) as Node);
      if (!isScalar(key)) {
        this.faults.push({ field: path, line, cause: "a key must be text" });
        continue;
      }
      const typed = String(key.value);
      if (typed === "<<" && key.type === "PLAIN") {
        const sources = (isSeq(value) ? value.items : [value]).map((each) =>
          this.value(each, setting, path, depth + 1),
        );
        if (!sources.every(isMapping))
          this.faults.push({ field: path, line, cause: '"<<" takes mappings, such as *name' });
        merged.push(...sources);
        continue;
      }
      const name = fieldName(fields, typed) ?? typed;
      const at = joinPath(path, excerpt(name, 320));
      if (own.has(name))
        this.faults.push({ field: at, line, cause: `it is also given on line ${this.lines.get(at)}; keep one` });
      else this.lines.set(at, line);
      const inner = setting?.kind === "map" ? setting.item : entryOf(fields, name);
      own.set(name, this.value(value, setting?.kind === "document" ? setting : inner, at, depth + 1));
    }
    return Object.fromEntries([...merged.filter(isMapping).reverse().flatMap(Object.entries), ...own]);
  }
}

/** `settings` are the declarations that the file is read by. Throws what can be found wrong without the cluster. */
export async function readClusterFile({ path, tree }: ParsedFile, settings: Group): Promise<ClusterFile> {
  const form = clusterFileOf(settings);
  const converter = new Converter(tree);
  const located = ({ path: field, cause }: SettingFault): Fault => ({
    field,
    cause,
    line: ancestry(field)
      .map((each) => converter.lines.get(each))
      .find(Boolean),
  });
  const errorOf = (faults: readonly Fault[]): Error =>
    new ParametersError(
      userFileName(path),
      faults.toSorted((a, b) => (a.line ?? 0) - (b.line ?? 0)),
    );
  const typed = converter.value(tree.root, form, "");
  if (converter.faults.length > 0) throw errorOf(converter.faults);
  const faults: SettingFault[] = [];
  const document = await withReferredTexts(form, typed, "", {
    directory: dirname(path),
    allowsPlainSecrets: false,
    faults,
  });
  if (faults.length > 0) throw errorOf(faults.map(located));
  return { document, errorFor: (found) => errorOf(found.map(located)) };
}
