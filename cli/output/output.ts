// How commands print their results: as a table, JSON or YAML. terminal.ts has progress, questions and Ctrl-C,
// waiting.ts the polling behind --wait, and the *-views.ts files the text that describes a node.

import { type Command, Option } from "commander";
import { SECTOR_SIZES } from "../../lib/formats/disk-setup.ts";
import { jsonText, printable } from "../../lib/text/text.ts";
import { yamlText } from "../../lib/text/yaml-text.ts";

export type Format = "table" | "json" | "yaml";
export interface OutputOptions {
  output: Format;
}

export function outputOption(): Option {
  return new Option("-o, --output <format>", "how to show the result")
    .choices(["table", "json", "yaml"])
    .default("table");
}

export const deleteVolumesOption = (): Option =>
  new Option("--delete-volumes", "although the node holds volumes, which are then deleted for good");

export const sectorSizeOption = (description: string): Option =>
  new Option("--sector-size <bytes>", description).choices(SECTOR_SIZES.map(String));

export function pluginOption(): Option {
  const option = new Option("--plugin <directory>", "build a plugin of your own into the image; may be repeated");
  return option.argParser((directory, earlier: string[] = []) => [...earlier, directory]);
}

export function withoutOption(): Option {
  const option = new Option(
    "--without <plugin>",
    "leave out the built-in plugin NAME and every NAME-...; may be repeated",
  );
  return option.argParser((name, earlier: string[] = []) => [...earlier, name]);
}

/** Adds a subcommand with its one-line summary and the example that its help ends with. */
export function subcommand(parent: Command, usage: string, summary: string, example: string): Command {
  return parent.command(usage).description(summary).addHelpText("after", `\nExample:\n  ${example}`);
}

/** Lines up rows in columns. Cells are made safe for a terminal. */
export function table(rows: readonly (readonly string[])[]): string {
  const cells = rows.map((row) => row.map(printable));
  const widths: number[] = [];
  for (const row of cells) {
    for (const [column, cell] of row.entries()) widths[column] = Math.max(widths[column] ?? 0, cell.length);
  }
  const line = (row: string[]): string => row.map((cell, column) => cell.padEnd(widths[column] ?? 0)).join("  ");
  return cells.map((row) => line(row).trimEnd()).join("\n");
}

/** Prints a result on standard output: `data` for programs, or `readable()` for people. */
export function show(format: Format, data: unknown, readable: () => string): void {
  if (format === "yaml") process.stdout.write(yamlText(data));
  else process.stdout.write(`${format === "json" ? jsonText(data, 2) : readable()}\n`);
}

/** Prints a result only as JSON or YAML, for a command whose progress has already told people the result. */
export function showData(format: Format, data: unknown): void {
  if (format !== "table") show(format, data, String);
}
