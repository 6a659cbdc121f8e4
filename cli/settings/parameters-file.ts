import { userFileName } from "../../lib/files/user-file.ts";
import { readParametersFile } from "../../lib/parameters/file.ts";
import type { Completion } from "../../lib/parameters/parse.ts";
import { parametersWarnings } from "../../lib/parameters/warnings.ts";
import { builtInSettings } from "../../plugins/list.ts";
import { progress } from "../output/terminal.ts";

export function warnAboutFile(path: string, warnings: readonly string[]): void {
  for (const warning of warnings) progress(`Warning: ${userFileName(path)}: ${warning}.`);
}

/** Reads and checks a user's node parameters, and warns of what is valid in them but unlikely to work. */
export async function readParametersAndWarn(
  path: string,
  complete?: Completion,
): ReturnType<typeof readParametersFile> {
  const read = await readParametersFile(path, await builtInSettings(), complete);
  warnAboutFile(path, parametersWarnings(read.parameters));
  return read;
}

/** The same, for parameters that every machine of a network is given. */
export async function readSharedParameters(path: string): Promise<Buffer> {
  const { bytes, parameters } = await readParametersAndWarn(path);
  const { install, bootstrap, hostname, network } = parameters;
  const isStatic = network?.interfaces.some(({ addresses }) => addresses.length > 0);
  const warnings = [
    !install && 'it has no install.disk, so each machine waits for "cairnctl node install", which brings its own',
    bootstrap && "bootstrap: each machine founds a cluster of its own",
    hostname && `hostname: each machine is called ${hostname}`,
    isStatic && "network: each machine takes the same addresses",
  ];
  warnAboutFile(
    path,
    warnings.flatMap((warning) => warning || []),
  );
  return bytes;
}
