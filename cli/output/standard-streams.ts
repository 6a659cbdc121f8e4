// What "-" means where a command takes a path: standard input or output, or else a refusal. It never names a file.
import type { Command } from "commander";
import { UsageError } from "./terminal.ts";

export const STANDARD_STREAM = "-";

const PATH_KINDS = ["file", "directory", "bundle", "archive", "target"];

/** The options, and the commands' operands, whose code handles "-". Any other refuses it until it is listed here. */
const STREAMING = [
  ...[
    "--owner",
    "--params",
    "--network-config",
    "--secret-file",
    "--signing-key",
    "user add --out",
    "apply --file",
    "diff --file",
    "local up --file",
  ],
  ...["context import", "node network set", "params check", "support"],
];

const ACCEPTED = Symbol("what may be a standard stream");

/** For a plugin's command: says that its code knows of "-" as an operand, or as the value of these options. */
export function acceptingStandardStream(command: Command, ...options: string[]): Command {
  return Object.assign(command, { [ACCEPTED]: options.length > 0 ? options : [pathOf(command)] });
}

function pathOf(command: Command): string {
  return command.parent?.parent ? `${pathOf(command.parent)} ${command.name()}` : command.name();
}

/** Runs before every command. */
export function refuseStrayDashes(command: Command): void {
  const path = pathOf(command);
  const operands = command.registeredArguments.map((operand, index) => ({
    kind: operand.name(),
    value: command.processedArgs[index],
    names: [path],
  }));
  const options = command.options.map((option) => ({
    kind: /<(\w+)>/.exec(option.flags)?.[1] ?? "",
    value: command.getOptionValue(option.attributeName()),
    names: [`${path} ${option.long}`, String(option.long)],
  }));
  const dashes = [...operands, ...options].filter(
    ({ kind, value }) => PATH_KINDS.includes(kind) && [value].flat().includes(STANDARD_STREAM),
  );
  const accepted = [...STREAMING, ...((command as { [ACCEPTED]?: string[] })[ACCEPTED] ?? [])];
  const stray = dashes.find(({ names }) => !names.some((name) => accepted.includes(name)));
  if (!stray) return;
  throw new UsageError(
    `The ${stray.kind} of "${stray.names[0]}" cannot be standard input or output. Give a path; one that is named - is ./-`,
  );
}

/** Standard output, for bytes that are not text. */
export function binaryOutput(what: string): NodeJS.WriteStream {
  if (process.stdout.isTTY) throw new UsageError(`${what} is not text. Name a file, or redirect standard output.`);
  return process.stdout;
}

/** A file that goes to standard output leaves no room there for a result in JSON or YAML. */
export function refuseSharedOutput(path: string, format: string): void {
  if (path !== STANDARD_STREAM || format === "table") return;
  throw new UsageError(`Standard output takes the file, so it cannot take -o ${format} too. Name a file.`);
}
