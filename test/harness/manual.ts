// The manual's blocks of shell commands, and a shell to run them in.
import { readdirSync, readFileSync } from "node:fs";
import { mkdtemp, symlink } from "node:fs/promises";
import { dirname, join } from "node:path";
import { projectPath } from "../../image/project.ts";
import { testTool } from "../../setup/test-tools.mjs";
import { CAIRNCTL, outputOf, startProgram } from "./cairnctl.ts";
import { scratch } from "./machines.ts";

/** The reference's examples are not among them: they are single commands, each for another state of a cluster. */
export const BLOCKS = readdirSync(projectPath("docs"))
  .filter((page) => page.endsWith(".md") && page !== "cli.md")
  .flatMap((page) => {
    const blocks = readFileSync(projectPath("docs", page), "utf8").matchAll(/^```sh\n(.*?)^```/gms);
    return [...blocks].map(([, text]) => ({ page: page.replace(".md", ""), text }));
  });

/** `where` is a page's name, a colon and some words that only one of its blocks has. `^` and `$` stand for its ends. */
export function blockAt(where: string) {
  const [, name, words] = /^([\w-]+): (.*)/s.exec(where);
  const found = BLOCKS.filter(({ page, text }) => page === name && `^${text}$`.includes(words));
  if (found.length !== 1) throw new Error(`${found.length} blocks fit "${where}"`);
  return found[0];
}

/** Runs scripts in one directory, with cairnctl, kubectl, jq and `programs` on the path. Any command that fails ends one. */
export async function startShell(...programs: string[]) {
  const [directory, bin] = await Promise.all([mkdtemp(join(scratch, "manual-")), mkdtemp(join(scratch, "bin-"))]);
  await symlink(CAIRNCTL, join(bin, "cairnctl"));
  const PATH = [bin, ...["kubectl", "jq"].map((name) => dirname(testTool(name))), process.env.PATH, ...programs].join(
    ":",
  );
  const shell = (script: string) =>
    outputOf(startProgram("bash", ["-exo", "pipefail", "-c", `cd ${directory}\n${script}`], { PATH }).ended);
  return { directory, shell };
}
