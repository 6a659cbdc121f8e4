// Reads and checks a node's parameters. `document.ts` decodes YAML, JSON or binary protobuf into a message, `checks.ts`
// and `network-checks.ts` find its faults, and `warnings.ts` finds what is valid but unlikely to work. `render.ts` and
// `explain.ts` write parameters out again.

import { NodeParameters } from "../../proto/generated/index.ts";
import type { Init } from "../formats/protobuf.ts";
import { schemaWith } from "../settings/core.ts";
import type { SettingsSchema } from "../settings/schema.ts";
import { parametersFaults } from "./checks.ts";
import { MAX_DOCUMENT_BYTES, readDocument } from "./document.ts";
import { renderDocument } from "./render.ts";

export { ParametersError } from "./faults.ts";

export const MAX_PARAMETERS_BYTES = MAX_DOCUMENT_BYTES;

/** Adds to parameters what another source says, before they are checked. */
export type Completion = (given: NodeParameters) => NodeParameters;

/**
 * Reads and checks node parameters in any of their formats. `source` is what a ParametersError calls them. Without a
 * schema, only the core's settings are known.
 */
export function parseParameters(
  source: string,
  bytes: Uint8Array,
  schema: SettingsSchema = schemaWith([]),
  complete: Completion = (given) => given,
): NodeParameters {
  let whole: NodeParameters | undefined;
  const given = readDocument(NodeParameters, source, bytes, (read) => {
    whole = complete(read);
    return parametersFaults(whole, schema);
  });
  return whole ?? given;
}

/** Parameters as YAML, secrets included. */
export function renderParameters(parameters: Init<NodeParameters>): string {
  return renderDocument(NodeParameters, parameters);
}
