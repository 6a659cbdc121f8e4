import { lstat } from "node:fs/promises";
import type { Command } from "commander";
import { hasCode } from "../../lib/errors.ts";
import { subcommand } from "../output.ts";
import { connected, type Session } from "../session.ts";
import { type AddFile, writeArchive } from "../support/archive.ts";
import { collect, summaryOf } from "../support/collection.ts";
import { confirm, interruptibly, progress } from "../terminal.ts";

async function fill(session: Session, signal: AbortSignal, add: AddFile): Promise<string> {
  const nodes: string[] = [];
  const gaps: string[] = [];
  await collect({
    session,
    signal,
    add,
    missing(note) {
      gaps.push(note);
      progress(`Noted: ${note}`);
    },
    collected(node) {
      nodes.push(node);
      progress(`Collected ${node}`);
    },
  });
  if (nodes.length === 0) throw new Error("No node answered, so no archive was written. Read the nodes' consoles.");
  await add("summary.txt", summaryOf(session.context.name, nodes, gaps));
  return `nodes: ${nodes.length}, gaps: ${gaps.length}`;
}

async function support(session: Session, path: string, { yes }: { yes?: boolean }): Promise<void> {
  const present = await lstat(path).catch(() => undefined);
  if (path === "-" || (present && !present.isFile()))
    throw new Error(`${path} is not a file. Name the archive to write.`);
  if (present) await confirm(`Replace ${path}?`, yes);
  try {
    const counts = await interruptibly((signal) =>
      writeArchive(path, "cairn-support", (add) => fill(session, signal, add)),
    );
    console.log(`Wrote ${path} (${counts}).`);
  } catch (error) {
    if (hasCode(error, "ENOENT", "ENOTDIR")) throw new Error(`Cannot write ${path}: its directory does not exist.`);
    if (hasCode(error, "EACCES", "EROFS")) throw new Error(`Cannot write ${path}: you may not write to its directory.`);
    throw error;
  }
}

export function addSupportCommand(program: Command): void {
  subcommand(
    program,
    "support <file>",
    "write the cluster's state and every node's logs to one archive, without secrets",
    "cairnctl support support.tar.gz",
  )
    .option("-y, --yes", "replace the file without asking")
    .action(connected(support));
}
