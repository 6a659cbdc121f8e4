import { type Command, Option } from "commander";
import { messageOf } from "../../lib/text/errors.ts";
import { SettingsRpc } from "../../proto/generated/index.ts";
import { type OutputOptions, outputOption, show, subcommand } from "../output/output.ts";
import { progress, UsageError } from "../output/terminal.ts";
import { connected, type Session, withSession } from "../session/session.ts";
import { planApply } from "../settings/apply.ts";
import { showChanges } from "../settings/changes.ts";
import { parseClusterFile } from "../settings/cluster-file.ts";
import { requireDeclarations } from "../settings/declarations.ts";

const SAME = "The cluster is as the file says.";

interface FileFlags extends OutputOptions {
  file: string;
}

const fileOption = (): Option =>
  new Option("-f, --file <file>", "the cluster file, in YAML or JSON; - is standard input").makeOptionMandatory();

async function apply(
  { file, dryRun, yes, output }: FileFlags & { dryRun?: boolean; yes?: boolean },
  command: Command,
): Promise<void> {
  const parsed = await parseClusterFile(file);
  await withSession(command, async (session) => {
    const { changes, carryOut } = await planApply(session, parsed);
    if (!dryRun) await carryOut(yes);
    showChanges(output, changes, SAME);
    if (changes.length === 0) return;
    const follow = changes.some(({ path }) => path === "roles")
      ? ' "cairnctl cluster health --wait" waits for the roles.'
      : "";
    progress(dryRun ? "This was a dry run; nothing was changed." : `Applied.${follow}`);
  });
}

/** Exit status 1 means "different", so every failure is 2. */
async function diff({ file, output }: FileFlags, command: Command): Promise<void> {
  try {
    const parsed = await parseClusterFile(file);
    const { changes } = await withSession(command, (session) => planApply(session, parsed));
    if (changes.length > 0) process.exitCode = 1;
    showChanges(output, changes, SAME);
  } catch (error) {
    throw new UsageError(messageOf(error), { cause: error });
  }
}

async function exportCluster({ client }: Session, { output }: OutputOptions): Promise<void> {
  await requireDeclarations(client, "cluster files");
  show(output, JSON.parse((await client.unary(SettingsRpc.exportCluster, {})).document), () => "");
}

export function addApplyCommand(program: Command): void {
  subcommand(program, "apply", "make the cluster what a cluster file says", "cairnctl apply -f cluster.yaml")
    .addOption(fileOption())
    .option("--dry-run", "check the file and show what would change, but change nothing")
    .option("-y, --yes", "take roles away without asking")
    .addOption(outputOption())
    .action(apply);
}

export function addDiffCommand(program: Command): void {
  subcommand(
    program,
    "diff",
    "show what apply would change; exit 0 for nothing, 1 for something, 2 for a bad file or another failure",
    "cairnctl diff -f cluster.yaml",
  )
    .addOption(fileOption())
    .addOption(outputOption())
    .action(diff);
}

export function addExportCommand(program: Command): void {
  subcommand(
    program,
    "export",
    "print the cluster as a cluster file, without its secrets",
    "cairnctl export > cluster.yaml",
  )
    .addOption(new Option("-o, --output <format>", "how to print it").choices(["yaml", "json"]).default("yaml"))
    .action(connected(exportCluster));
}
