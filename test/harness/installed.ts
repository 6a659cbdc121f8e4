import { mkdir, readFile, symlink, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { run } from "../../image/programs.ts";
import { projectPath } from "../../image/project.ts";

/** Installs what `npm pack` makes globally under `prefix`, lets `project` import it, and gives its cairnctl. */
export async function installPackage(prefix: string, project: string): Promise<string> {
  await Promise.all([mkdir(prefix), mkdir(join(project, "node_modules"), { recursive: true })]);
  const packed = await run("npm", ["pack", "--loglevel=error", "--pack-destination", prefix], { cwd: projectPath() });
  const archive = join(prefix, packed.trim().split("\n").at(-1));
  await run("npm", ["install", "--global", "--offline", "--no-audit", "--prefix", prefix, archive], { cwd: prefix });
  await symlink(join(prefix, "lib/node_modules/cairn-os"), join(project, "node_modules/cairn-os"));
  return join(prefix, "bin/cairnctl");
}

/** Writes a page's code blocks in the given language to files, in order. */
export async function extractBlocks(page: string, language: string, files: string[]): Promise<void> {
  const blocks = [
    ...(await readFile(projectPath(page), "utf8")).matchAll(new RegExp(`^\`\`\`${language}\\n(.*?)^\`\`\``, "gms")),
  ];
  for (const [index, file] of files.entries()) await writeFile(file, blocks[index][1]);
}
