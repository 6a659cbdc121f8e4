import type { Command } from "commander";
import protojson from "protobufjs/ext/protojson.js";
import { NodeParameters } from "../../proto/generated/index.ts";
import { type OutputOptions, outputOption, show, subcommand, table } from "../output.ts";

/** Not base64, so that what is printed can never be used as parameters that have silently lost a secret. */
const HIDDEN = "(hidden)";

function jsonWithoutSecrets(parameters: NodeParameters): unknown {
  const json = protojson.toJson(NodeParameters.type, parameters);
  if (json.bootstrap?.claimSecret) json.bootstrap.claimSecret = HIDDEN;
  if (json.register?.ticket) json.register.ticket = HIDDEN;
  return json;
}

async function check(file: string, { output }: OutputOptions): Promise<void> {
  const { readParametersFile } = await import("../../lib/parameters/file.ts");
  const { explainParameters } = await import("../../lib/parameters/explain.ts");
  const { parameters } = await readParametersFile(file);
  show(output, jsonWithoutSecrets(parameters), () => table(explainParameters(parameters)));
}

export function addParamsCheckCommand(params: Command): void {
  const summary = "validate node parameters and print what they mean, with secrets hidden";
  subcommand(params, "check", summary, "cairnctl params check parameters.yaml")
    .argument("<file>", 'YAML, JSON or binary protobuf; "-" for standard input')
    .addOption(outputOption())
    .action(check);
}
