// Describes settings to people: for `explain`, and as the reference page.
import { releasedPath } from "../../lib/compatibility/settings.ts";
import type { Group } from "../../lib/settings/schema.ts";
import type { Setting } from "../../lib/settings/setting.ts";
import { holdsSecrets } from "../../lib/settings/storage.ts";
import { isSecret, joinPath, typeName } from "../../lib/settings/values.ts";

/** What `explain -o json` prints for a setting, or for a field inside one. */
export interface Description {
  readonly path: string;
  readonly type: string;
  readonly default?: unknown;
  readonly scope: "cluster" | "node";
  readonly fixed: boolean;
  readonly secret: boolean;
  readonly trial?: "live" | "boot" | "access";
  readonly required?: true;
  readonly description: string;
}

function typeText(setting: Setting): string {
  if (setting.kind === "integer") {
    const { min, max } = setting;
    return max === Number.MAX_SAFE_INTEGER ? `a whole number from ${min}` : `a whole number from ${min} to ${max}`;
  }
  if (setting.kind === "text" && !setting.format)
    return `${typeName(setting)} of up to ${setting.maxLength} characters`;
  if (!("item" in setting)) return "fields" in setting ? "a mapping" : typeName(setting);
  return `a ${setting.kind} of up to ${setting.maxItems} items, each ${typeText(setting.item)}`;
}

/** Every setting at or below a path, each followed by the fields of its items. */
export function describe(setting: Setting, path: string, leaf?: Setting): Description[] {
  const below = (inner: Setting, at: string, within: Setting | undefined): Description[] => {
    if ("item" in inner) return below(inner.item, inner.kind === "list" ? `${at}[]` : `${at}.KEY`, within);
    if (!("fields" in inner)) return [];
    return Object.entries(inner.fields).flatMap(([name, field]) => describe(field, joinPath(at, name), within));
  };
  if (setting.kind === "group") return below(setting, path, leaf);
  const { scope = "cluster", fixed = false, trial } = leaf ?? setting;
  const own: Description = {
    path,
    type: typeText(setting),
    ...(setting.default !== undefined && !isSecret(setting) && { default: setting.default }),
    scope,
    fixed,
    ...(trial && { trial }),
    secret: holdsSecrets(setting) && !("fields" in setting || ("item" in setting && "fields" in setting.item)),
    ...(setting.required && { required: true }),
    description: setting.description ?? "",
  };
  return [own, ...below(setting, path, leaf ?? setting)];
}

export function defaultText(description: Description): string {
  if (description.required) return "required";
  return description.default === undefined ? "none" : JSON.stringify(description.default);
}

export function scopeText({ scope, fixed, trial }: Description): string {
  const tried = trial && (trial === "boot" ? "tried by a reboot" : "tried");
  return [scope === "node" ? "cluster or node" : "cluster", fixed && "fixed", tried].filter(Boolean).join(", ");
}

function markdownTable(descriptions: readonly Description[]): string {
  const row = (each: Description): string => {
    const usual = each.default === undefined ? defaultText(each) : `\`${defaultText(each)}\``;
    const cells = [`\`${each.path}\``, each.type, usual, scopeText(each), each.description];
    return `| ${cells.map((cell) => cell.replace(/[|*]/g, "\\$&")).join(" | ")} |`;
  };
  return ["| Setting | Type | Default | Scope | Effect |", "|---|---|---|---|---|", ...descriptions.map(row)].join(
    "\n",
  );
}

const PREFACE = `# Settings

\`npm run docs\` writes this page from the settings' declarations. \`cairnctl explain PATH\` shows the same, and a cluster's
outside plugins too. [The cluster file](cluster-file.md) says how to change a setting. One that is fixed is given when
the cluster is founded or, if it has no default, once at any time. One that is [tried](cluster-file.md#trials) goes to one
node at a time.`;

export function referencePage(root: Group): string {
  const entries = Object.entries(root.fields).sort(([a], [b]) => (a < b ? -1 : 1));
  const loose = entries.filter(([, field]) => field.kind !== "group").flatMap(([name, field]) => describe(field, name));
  const sections = entries
    .filter(([, field]) => field.kind === "group")
    .map(([name, group]) => {
      const alias = releasedPath(name) === name ? "" : `The section may also be written \`${releasedPath(name)}\`.`;
      return `## ${name}\n\n${[group.description, alias].filter(Boolean).join(" ")}\n\n${markdownTable(describe(group, name))}`;
    });
  return `${[PREFACE, markdownTable(loose), ...sections].join("\n\n")}\n`;
}
