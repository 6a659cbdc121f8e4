import { readFileSync } from "node:fs";
import { Command, Option } from "commander";
import { projectPath } from "../image/project.ts";
import { printable } from "../lib/text/text.ts";
import { type AddCommands, commandGroup } from "./extensions/contract.ts";
import { loadExtensions, updateWarnings, versionRules } from "./extensions/extensions.ts";
import { externalCommands, GLOBAL_VARIABLES } from "./extensions/external-commands.ts";
import { parseDuration } from "./output/duration.ts";
import { outputOption, subcommand } from "./output/output.ts";
import { refuseStrayDashes } from "./output/standard-streams.ts";

type CommandTable = Map<string, AddCommands[]>;

/** Every top-level command, in the order of the help. A module is loaded only when its command is asked for. */
const COMMANDS: Readonly<Record<string, () => Promise<AddCommands>>> = {
  local: async () => (await import("./commands/local/local.ts")).addLocalCommands,
  image: async () => (await import("./commands/image.ts")).addImageCommands,
  params: async () => (await import("./commands/params.ts")).addParamsCommands,
  apply: async () => (await import("./commands/cluster-file.ts")).addApplyCommand,
  diff: async () => (await import("./commands/cluster-file.ts")).addDiffCommand,
  export: async () => (await import("./commands/cluster-file.ts")).addExportCommand,
  explain: async () => (await import("./commands/explain.ts")).addExplainCommand,
  cluster: async () => (await import("./commands/cluster.ts")).addClusterCommands,
  node: async () => (await import("./commands/node/node.ts")).addNodeCommands,
  user: async () => (await import("./commands/user.ts")).addUserCommands,
  context: async () => (await import("./commands/context.ts")).addContextCommands,
  dashboard: async () => (await import("./commands/dashboard.ts")).addDashboardCommand,
  support: async () => (await import("./commands/support.ts")).addSupportCommand,
  plugin: async () => (await import("./commands/plugin.ts")).addPluginCommands,
  call: async () => (await import("./commands/call.ts")).addCallCommand,
  completion: async () => (await import("./commands/completion.ts")).addCompletionCommands,
  manual: async () => (await import("./commands/manual.ts")).addManualCommand,
};

/** Each top-level command, with all that add to it: cairnctl's own part first, then the plugins'. */
export async function commandTable(): Promise<CommandTable> {
  const table: CommandTable = new Map(
    Object.entries(COMMANDS).map(([name, load]) => [name, [async (...args) => (await load())(...args)]]),
  );
  for (const { commands } of await loadExtensions()) {
    for (const [name, add] of Object.entries(commands)) table.set(name, [...(table.get(name) ?? []), add]);
  }
  return table;
}

/** These commands describe the others, so they need all of them loaded. */
const DESCRIBING_ALL = ["completion", "manual"];

const EPILOGUE = `
A program named cairnctl-NAME on PATH runs as "cairnctl NAME".
Exit status: 0 success, 1 failure, 2 wrong usage.

Example:
  cairnctl local up && cairnctl node list`;

/** The command tree that `args` need: with no arguments, all of it. */
export async function buildProgram(args: readonly string[] = [], given?: CommandTable): Promise<Command> {
  const table = given ?? (await commandTable());
  const program = new Command("cairnctl")
    .description("Build, run and manage Cairn clusters.")
    .addOption(
      new Option("--context <name>", "the cluster to work on (default: the selected context)").env(
        GLOBAL_VARIABLES.context,
      ),
    )
    .addOption(
      new Option("--timeout <duration>", "the deadline of each call")
        .argParser((text) => parseDuration(text))
        .default(30_000, "30s")
        .env(GLOBAL_VARIABLES.timeout),
    )
    .configureHelp({ showGlobalOptions: true })
    .showHelpAfterError("Add --help for the usage and an example.")
    .addHelpText("after", EPILOGUE)
    .hook("preAction", (_, command) => refuseStrayDashes(command))
    .exitOverride();
  const all = [...table.keys()];
  const named = all.filter((name) => args.includes(name));
  // The program's own options are read wherever they stand, and "image build" has a --version of its own.
  if (named.length === 0) program.version(JSON.parse(readFileSync(projectPath("package.json"), "utf8")).version);
  const wanted = named.length === 0 || named.some((name) => DESCRIBING_ALL.includes(name)) ? all : named;
  for (const add of wanted.flatMap((name) => table.get(name) ?? []))
    await add(program, { subcommand, commandGroup, outputOption, updateWarnings, versionRules });
  // External commands run before the program parses anything. They are added only for help, completion and suggestions.
  if (wanted === all && !named.includes("manual")) {
    for (const [name, path] of await externalCommands()) {
      if (!table.has(name) && name !== "help") program.command(name).description(`run ${printable(path)}`);
    }
  }
  return program;
}
