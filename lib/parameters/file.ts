import type { NodeParameters } from "../../proto/generated/index.ts";
import { readUserFile, userFileName } from "../files/user-file.ts";
import type { SettingsSchema } from "../settings/schema.ts";
import { fault } from "./list-checks.ts";
import { type Completion, MAX_PARAMETERS_BYTES, ParametersError, parseParameters } from "./parse.ts";

/** Reads and checks the parameters in a user's file, or on standard input for "-". */
export async function readParametersFile(
  path: string,
  schema: SettingsSchema,
  complete?: Completion,
): Promise<{ bytes: Buffer; parameters: NodeParameters }> {
  const bytes = await readUserFile(path, MAX_PARAMETERS_BYTES);
  const parameters = parseParameters(userFileName(path), bytes, schema, complete);
  if (parameters.install) {
    const { selectorFault } = await import("../disks/selector.ts");
    const { disk, mirror } = parameters.install;
    const faults = Object.entries({ disk, mirror }).flatMap(([field, text]) =>
      fault(`install.${field}`, text && selectorFault(text)),
    );
    if (faults.length > 0) throw new ParametersError(userFileName(path), faults);
  }
  return { bytes, parameters };
}
