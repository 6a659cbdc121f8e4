// A disk selector: a path, or a CEL expression over what `node disks` shows.
import { type ASTNode, Environment } from "@marcbachmann/cel-js";
import type { Disk } from "../../proto/generated/index.ts";
import { messageOf } from "../text/errors.ts";
import { compilePattern } from "../text/pattern.ts";
import { SIZE_UNITS } from "../text/sizes.ts";
import { excerpt } from "../text/text.ts";

export const MAX_SELECTOR_LENGTH = 512;

const FIELDS = {
  ...{ name: "string", path: "string", model: "string", serial: "string", content: "string", uuid: "string" },
  ...{ rotational: "bool", removable: "bool", boot: "bool", remote: "bool", blank: "bool" },
  size: "int",
  sectorSize: "int",
  links: "list<string>",
};
/** Loops are left out, so the work is bounded by the selector's length. */
const FUNCTIONS = ["size", "contains", "startsWith", "endsWith", "lowerAscii", "matches"];
/** The library's matches() backtracks and cannot be replaced, so calls are redirected to this name. */
const LINEAR_MATCHES = "MATCHES";

function checkCalls(part: unknown): void {
  if (Array.isArray(part)) for (const each of part) checkCalls(each);
  if (typeof part !== "object" || part === null || !("op" in part)) return;
  const node = part as ASTNode;
  if (node.op === "call" || node.op === "rcall") {
    const [name] = node.args;
    if (!FUNCTIONS.includes(name)) throw new Error(`there is no function ${name}; use ${FUNCTIONS.join(", ")}`);
    if (name === "matches") {
      const [pattern] = node.args.at(-1) as ASTNode[];
      if (typeof pattern?.args !== "string" || pattern.op !== "value")
        throw new Error("matches() takes a quoted string");
      compilePattern(pattern.args);
      node.args[0] = LINEAR_MATCHES;
    }
  }
  checkCalls(node.args);
}

function compileExpression(text: string): (disk: Disk) => boolean {
  const environment = new Environment({ limits: { maxDepth: 32 } })
    .registerVariable({ name: "disk", schema: FIELDS })
    .registerFunction(`string.${LINEAR_MATCHES}(string): bool`, (value, source) => compilePattern(source).test(value));
  for (const [unit, bytes] of Object.entries(SIZE_UNITS)) environment.registerConstant(unit, "int", BigInt(bytes));
  const program = environment.parse(text);
  checkCalls(program.ast);
  const { error, type } = program.check();
  if (error) throw new Error(`${error.summary}; a disk has ${Object.keys(FIELDS).join(", ")}`);
  if (type !== "bool") throw new Error(`it must be true or false, but its type is ${type}`);
  return (disk) => {
    const values = Object.fromEntries(Object.keys(FIELDS).map((field) => [field, disk[field as keyof Disk]]));
    return program({ disk: { ...values, size: BigInt(disk.size), sectorSize: BigInt(disk.sectorSize ?? 0) } }) === true;
  };
}

/**
 * Throws what is wrong with a selector. An expression never selects a remote disk, which may be a pod's new volume;
 * a path does.
 */
export function compileDiskSelector(text: string): (disk: Disk) => boolean {
  if (text.length > MAX_SELECTOR_LENGTH) throw new Error(`it is over the limit of ${MAX_SELECTOR_LENGTH} characters`);
  if (text.startsWith("/")) {
    if (!/^\/dev\/(disk\/by-(id|path)\/)?[^/\s]+$/.test(text)) {
      throw new Error("a disk's path is /dev/NAME, or a link in /dev/disk/by-id or /dev/disk/by-path");
    }
    return ({ path, links }) => [path, ...links].includes(text);
  }
  try {
    const matches = compileExpression(text);
    return (disk) => !disk.remote && matches(disk);
  } catch (error) {
    const [cause = ""] = messageOf(error).split("\n");
    throw new Error(`it is neither a path nor an expression such as disk.size > 100 * GiB: ${excerpt(cause, 300)}`);
  }
}

export function selectorFault(text: string): string | undefined {
  try {
    compileDiskSelector(text);
    return undefined;
  } catch (error) {
    return messageOf(error);
  }
}
