// The operands PATH=VALUE and PATH-.
import { hasReleasedField, pluginSettingKey, releasedPath, treePath } from "../../lib/compatibility/settings.ts";
import type { Assignment } from "../../lib/settings/assignments.ts";
import { type Place, placeAt } from "../../lib/settings/paths.ts";
import type { Group } from "../../lib/settings/schema.ts";
import type { Json, Setting } from "../../lib/settings/setting.ts";
import { holdsSecrets } from "../../lib/settings/storage.ts";
import { faultText, fromText, isScalar, isSecret, isStoredMark, type SettingFault } from "../../lib/settings/values.ts";
import { snakeCase } from "../../lib/text/spelling.ts";
import { excerpt } from "../../lib/text/text.ts";
import { UsageError } from "../output/terminal.ts";
import { splitAssignment } from "./assignments.ts";
import { isReference, withReferredTexts } from "./references.ts";

export interface Operand {
  /** As it was typed. */
  readonly path: string;
  /** Undefined for PATH-. */
  readonly text: string | undefined;
}

export function splitOperand(operand: string): Operand {
  if (/^[^=]+-$/.test(operand)) return { path: operand.slice(0, -1), text: undefined };
  const [path, text] = splitAssignment(operand, "PATH=VALUE or PATH-");
  return { path, text };
}

function placeIfAny(root: Group, path: string): Place | undefined {
  try {
    return placeAt(root, path);
  } catch {
    return undefined;
  }
}

/**
 * Whether the first release's cairnctl would have sent the operand, and its leader stored it. Such an operand keeps
 * the meaning that it had: 0 and the empty text stand for the default.
 */
export function isReleased(root: Group, { path, text }: Operand): boolean {
  const inTree = treePath(path);
  if (text === undefined || /\{\s*"(from_file|from_env|stored)"\s*:/.test(text)) return false;
  if (inTree === path) return !path.includes(".") && hasReleasedField(snakeCase(path));
  const place = placeIfAny(root, path);
  if (!place || place.setting.kind === "group" || hasReleasedField(place.path)) return true;
  return pluginSettingKey(place.path) !== undefined && place.key === undefined && !holdsSecrets(place.setting);
}

/** The operand as the first release spelt it. */
export function releasedOperand({ path, text }: Operand): string {
  const isPlugins = treePath(path).startsWith("plugins.");
  return `${releasedPath(treePath(path))}=${text ?? (isPlugins ? "" : "null")}`;
}

function typedValue(setting: Setting, path: string, text: string): Json {
  try {
    const value: Json = JSON.parse(text);
    if (typeof value === "string" || isReference(value) || (isSecret(setting) && isStoredMark(value))) return value;
  } catch {
    // Taken as a bare string, mistyped JSON could pass for a regular expression.
    if (!isScalar(setting) && /^\s*(\{|\[\s*[{"'])/.test(text))
      throw new UsageError(`The value of ${path} looks like JSON but is not. Put it in single quotes for the shell.`);
  }
  return fromText(setting, text);
}

/** Finds each operand's setting, and reads its value as JSON or a bare string. The values are not yet checked. */
export async function assignmentsOf(root: Group, operands: readonly Operand[]): Promise<Assignment[]> {
  const assignments: Assignment[] = [];
  const faults: SettingFault[] = [];
  for (const { path: typed, text } of operands) {
    const { setting: whole, key, path: declared } = placeAt(root, typed);
    const path = key === undefined ? declared : `${declared}.${key}`;
    const holds = (above: string, below: string): boolean =>
      above === below || (below.startsWith(`${above}.`) && placeAt(root, above).key === undefined);
    const rival = assignments.find((other) => holds(other.path, path) || holds(path, other.path));
    if (rival) throw new UsageError(`${excerpt(path)} overlaps ${excerpt(rival.path)}. Give each setting once.`);
    const setting = key !== undefined && "item" in whole ? whole.item : whole;
    const options = { directory: ".", allowsPlainSecrets: true, faults };
    const isReset = text === undefined || (text === "" && treePath(typed) !== typed);
    const value = isReset
      ? undefined
      : await withReferredTexts(setting, typedValue(setting, path, text), path, options);
    assignments.push({ path, value });
  }
  if (faults.length > 0) throw new Error(faults.map(faultText).join("\n"));
  return assignments;
}
