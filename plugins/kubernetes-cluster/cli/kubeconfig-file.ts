import { existsSync } from "node:fs";
import { mkdir, open, realpath, rm } from "node:fs/promises";
import { homedir } from "node:os";
import { delimiter, dirname, join } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { readUserText } from "cairn-os/plugin/commands";
import { writeAtomically } from "cairn-os/plugin/files";
import { hasCode, messageOf } from "cairn-os/plugin/text";
import { Document, isMap, isSeq, parseDocument } from "yaml";

const MAX_BYTES = 16 * 2 ** 20;

/** One cluster, one user and the context that joins them, all under one name. */
export interface KubeconfigEntry {
  readonly name: string;
  readonly cluster: object;
  readonly user: object;
}

export const entryName = (contextName: string): string => `cairn-${contextName}`;

/** The file that kubectl takes its current context from: the first of KUBECONFIG. */
export function kubeconfigPath(): string {
  return process.env.KUBECONFIG?.split(delimiter).find(Boolean) ?? join(homedir(), ".kube", "config");
}

function parse(text: string): Document {
  const document: Document = parseDocument(text);
  const [error] = document.errors;
  if (error) throw new Error(`it is not valid YAML: ${error.message.split("\n")[0]?.replace(/:$/, "")}`);
  if (document.toJS() === null) document.contents = new Document({ apiVersion: "v1", kind: "Config" }).contents;
  if (!isMap(document.contents) || (document.get("kind") ?? "Config") !== "Config")
    throw new Error("it is not a kubeconfig");
  return document;
}

/** A kubeconfig with the entry added or renewed, and selected. All else stays, comments and a chosen namespace too. */
export function withEntry(text: string, { name, cluster, user }: KubeconfigEntry): string {
  const document = parse(text);
  const place = (kind: string, content: (old: object) => object): void => {
    const key = `${kind}s`;
    if (document.toJS()[key] == null) document.set(key, document.createNode([]));
    const list = document.get(key);
    if (!isSeq(list)) throw new Error(`its "${key}" is not a list`);
    const index = list.items.findIndex((item) => isMap(item) && item.get("name") === name);
    const entry = document.createNode({ name, [kind]: content(document.toJS()[key][index]?.[kind] ?? {}) });
    list.flow &&= list.items.length > 0;
    list.items.splice(index < 0 ? list.items.length : index, 1, entry);
  };
  place("cluster", () => cluster);
  place("user", () => user);
  place("context", (old) => ({ ...old, cluster: name, user: name }));
  document.set("current-context", name);
  return document.toString({ lineWidth: 0 });
}

/** A kubeconfig without the named entry. The text is unchanged unless the entry's user runs a program with `env`. */
export function withoutEntry(text: string, name: string, env: readonly object[]): string {
  const document = parse(text);
  const isNamed = (item: unknown): boolean => isMap(item) && item.get("name") === name;
  const itemsOf = (key: string): unknown[] => {
    const list = document.get(key);
    return isSeq(list) ? list.items : [];
  };
  const user = itemsOf("users").find(isNamed);
  if (!isMap(user) || !isDeepStrictEqual(user.toJS(document).user?.exec?.env, env)) return text;
  for (const key of ["clusters", "users", "contexts"]) {
    const index = itemsOf(key).findIndex(isNamed);
    if (index >= 0) document.deleteIn([key, index]);
  }
  // No other context is selected in its place: kubectl must not reach a cluster that nobody chose.
  if (document.get("current-context") === name) document.set("current-context", "");
  return document.toString({ lineWidth: 0 });
}

/** Takes the lock that kubectl takes, and follows a link rather than replacing it. */
async function rewrite(path: string, change: (text: string) => string, advice: string): Promise<void> {
  await mkdir(dirname(path), { recursive: true, mode: 0o700 });
  const lock = await open(`${path}.lock`, "wx").catch((error) => {
    throw hasCode(error, "EEXIST")
      ? new Error(`Another program is changing ${path}. If none is, remove ${path}.lock.`)
      : error;
  });
  try {
    const target = await realpath(path).catch((error) =>
      hasCode(error, "ENOENT") ? undefined : Promise.reject(error),
    );
    const text = target ? await readUserText(target, MAX_BYTES) : "";
    let changed: string;
    try {
      changed = change(text);
    } catch (error) {
      throw new Error(`${path} was left as it is, because ${messageOf(error)}. ${advice}`);
    }
    if (changed !== text) await writeAtomically(target ?? path, changed);
  } finally {
    await lock.close();
    await rm(`${path}.lock`);
  }
}

export function mergeInto(path: string, entry: KubeconfigEntry): Promise<void> {
  return rewrite(path, (text) => withEntry(text, entry), "Mend it, or use --stdout.");
}

export async function removeFrom(path: string, name: string, env: readonly object[]): Promise<void> {
  if (existsSync(path)) await rewrite(path, (text) => withoutEntry(text, name, env), `It may still name ${name}.`);
}

/** Replaces the CAs of the named cluster, if it has one of the former ones. Both are given in PEM. */
export async function replaceCas(path: string, name: string, former: readonly string[], cas: string): Promise<void> {
  const outdated = former.map(btoa);
  const change = (text: string): string => {
    const document = parse(text);
    const index = (document.toJS().clusters ?? []).findIndex((item: { name?: string }) => item?.name === name);
    const field = ["clusters", index, "cluster", "certificate-authority-data"];
    if (index < 0 || !outdated.includes(`${document.getIn(field)}`)) return text;
    document.setIn(field, btoa(cas));
    return document.toString({ lineWidth: 0 });
  };
  const text = await readUserText(path, MAX_BYTES);
  if (outdated.some((each) => text.includes(each))) await rewrite(path, change, 'Run "cairnctl kubeconfig".');
}
