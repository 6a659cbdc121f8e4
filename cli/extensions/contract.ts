// How a plugin adds commands to cairnctl.

import type { Command } from "commander";
import type { Components } from "../../lib/bundle/components.ts";
import type { VersionRule } from "../../lib/bundle/version-skew.ts";
import type { Caller } from "../../lib/rpc/channel.ts";
import type { outputOption, subcommand } from "../output/output.ts";
import type { CommandHooks } from "./hooks.ts";

/** What a commands.ts gets without an import, which would slow every start of cairnctl. */
export interface CommandTools {
  readonly subcommand: typeof subcommand;
  readonly commandGroup: typeof commandGroup;
  readonly outputOption: typeof outputOption;
  /** Every plugin's rule for changes of version. */
  versionRules(): Promise<VersionRule[]>;
  /** What the plugins have to say before a cluster is updated to these components. */
  readonly updateWarnings: (cluster: Caller, components: Components) => Promise<string[]>;
}

export type AddCommands = (program: Command, tools: CommandTools) => Promise<void> | void;

/**
 * By the first word of the command line. A function is called only when its word is asked for, so it can load the rest
 * of its code then. For a word that cairnctl already has, it adds to that command: see `commandGroup`.
 */
export type PluginCommands = Readonly<Record<string, AddCommands>>;

export function defineCommands(commands: PluginCommands): PluginCommands {
  return commands;
}

/** A command of cairnctl's own that has subcommands, such as "cluster" or "node". */
export function commandGroup(parent: Command, name: string): Command {
  const found = parent.commands.find((command) => command.name() === name);
  if (!found) throw new Error(`"${parent.name()}" has no command "${name}" to add to.`);
  return found;
}

/** What one plugin adds to cairnctl: the default export of its commands.ts, and the export `hooks`. */
export interface Extension {
  readonly name: string;
  readonly commands: PluginCommands;
  readonly hooks: CommandHooks;
}
