import type { Command } from "commander";
import { readUserFile, userFileName } from "../../lib/files/user-file.ts";
import { explainParameters } from "../../lib/parameters/explain.ts";
import { NodeParameters } from "../../proto/generated/index.ts";
import { type Json, toJson } from "../output/messages.ts";
import { type OutputOptions, outputOption, show, subcommand, table } from "../output/output.ts";
import { UsageError } from "../output/terminal.ts";
import { readParametersAndWarn, warnAboutFile } from "../settings/parameters-file.ts";

/** The placeholder is not base64, so the output can never be used as parameters that have silently lost a secret. */
const HIDDEN = "(hidden)";

function jsonWithoutSecrets(parameters: NodeParameters): Json {
  const json = toJson(NodeParameters, parameters);
  if (parameters.bootstrap?.claimSecret.length) json.bootstrap = { ...(json.bootstrap as Json), claimSecret: HIDDEN };
  if (parameters.register) json.register = { ...(json.register as Json), ticket: HIDDEN };
  return json;
}

/** The parameters as a node has them when it finds this network configuration beside them. */
async function withNetworkConfig(file: string, path: string): Promise<NodeParameters> {
  if (file === "-" && path === "-") throw new UsageError("Only one of the two files can be standard input.");
  const { fillIn, MAX_CLOUD_BYTES, readNetworkConfig } = await import("../../lib/cloud-init/cloud-init.ts");
  const { value: network, notes } = readNetworkConfig(userFileName(path), await readUserFile(path, MAX_CLOUD_BYTES));
  const complete = (given: NodeParameters): NodeParameters => {
    warnAboutFile(
      path,
      given.network?.interfaces.length ? ["its links are not used, because the parameters have their own"] : notes,
    );
    return fillIn(given, { hostname: "", network });
  };
  return (await readParametersAndWarn(file, complete)).parameters;
}

async function check(
  file: string,
  { output, networkConfig }: OutputOptions & { networkConfig?: string },
): Promise<void> {
  const parameters = await (networkConfig === undefined
    ? readParametersAndWarn(file).then((read) => read.parameters)
    : withNetworkConfig(file, networkConfig));
  show(output, jsonWithoutSecrets(parameters), () => table(explainParameters(parameters)));
}

export function addParamsCheckCommand(params: Command): void {
  const summary = "validate node parameters and print what they mean, with secrets hidden";
  subcommand(params, "check", summary, "cairnctl params check parameters.yaml")
    .argument("<file>", 'YAML, JSON or binary protobuf; "-" for standard input')
    .option("--network-config <file>", "cloud-init's or OpenStack's, which fills in what the parameters leave out")
    .addOption(outputOption())
    .action(check);
}
