// The cluster file's JSON Schema, for editors. It says what a type can; the cluster's own checks say the rest.
import { releasedPath } from "../compatibility/settings.ts";
import { clusterFileOf, nodeScoped } from "./cluster-file.ts";
import type { Group } from "./schema.ts";
import type { Fields, Setting } from "./setting.ts";

type JsonSchema = Record<string, unknown>;

const soleKey = (name: string, value: JsonSchema): JsonSchema => ({
  type: "object",
  properties: { [name]: value },
  required: [name],
  additionalProperties: false,
});

const REFERENCES = [soleKey("from_file", { type: "string" }), soleKey("from_env", { type: "string" })];

function objectSchema(fields: Fields): JsonSchema {
  const entries = Object.entries(fields);
  const required = entries.flatMap(([name, field]) => (field.required ? [name] : []));
  return {
    type: "object",
    properties: Object.fromEntries(entries.map(([name, field]) => [name, schemaOf(field)])),
    ...(required.length > 0 && { required }),
    additionalProperties: false,
  };
}

function typeSchema(setting: Setting): JsonSchema {
  if ("fields" in setting) {
    const whole = objectSchema(setting.fields);
    const [only, second] = Object.values(setting.fields);
    if (setting.kind === "group") return { ...whole, type: ["object", "null"] };
    return only && !second ? { anyOf: [whole, { type: "string" }] } : whole;
  }
  if ("item" in setting) {
    const [item, { maxItems }] = [schemaOf(setting.item), setting];
    if (setting.kind === "map") return { type: "object", additionalProperties: item, maxProperties: maxItems };
    const list = { type: "array", items: item, maxItems };
    // With alternatives, an editor would mark a whole list of mappings for one wrong key.
    return "fields" in setting.item && Object.keys(setting.item.fields).length > 1 ? list : { anyOf: [list, item] };
  }
  if (setting.kind === "integer") return { type: "integer", minimum: setting.min, maximum: setting.max };
  if (setting.kind === "flag") return { type: "boolean" };
  if (setting.kind === "document") return { type: "object" };
  if (setting.kind === "choice") return { enum: setting.choices };
  if (setting.secret) return { anyOf: [...REFERENCES, soleKey("stored", { const: true })] };
  // An editor takes 8192 or true for a number or a flag, where the file's reader keeps the text.
  const scalars = [{ type: "string", maxLength: setting.maxLength }, { type: "number" }, { type: "boolean" }];
  return { anyOf: [...scalars, ...REFERENCES] };
}

function schemaOf(setting: Setting): JsonSchema {
  const hasDefault = setting.default !== undefined && !(setting.kind === "text" && setting.secret);
  return {
    ...(setting.description && { description: setting.description }),
    ...typeSchema(setting),
    ...(hasDefault && { default: setting.default }),
  };
}

function withReleasedNames(root: Group): Group {
  const released = Object.entries(root.fields).map(([name, field]) => [releasedPath(name), field]);
  return { ...root, fields: { ...root.fields, ...Object.fromEntries(released) } };
}

export function clusterFileJsonSchema(root: Group): JsonSchema {
  const file = clusterFileOf(withReleasedNames(root), withReleasedNames(nodeScoped(root)));
  return {
    $schema: "http://json-schema.org/draft-07/schema#",
    title: "Cairn cluster file",
    ...objectSchema(file.fields),
  };
}
