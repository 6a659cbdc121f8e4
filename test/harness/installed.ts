import { mkdir, readFile, symlink, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { run } from "../../image/programs.ts";
import { projectPath } from "../../image/project.ts";

/** Installs a package globally under `prefix`, from npm's cache alone, and gives its cairnctl. */
export async function installGlobally(prefix: string, source: string): Promise<string> {
  await run("npm", ["install", "--global", "--offline", "--no-audit", "--prefix", prefix, source], { cwd: prefix });
  return join(prefix, "bin/cairnctl");
}

export async function pack(directory: string): Promise<string> {
  const packed = await run("npm", ["pack", "--loglevel=error", "--pack-destination", directory], {
    cwd: projectPath(),
  });
  return join(directory, packed.trim().split("\n").at(-1));
}

/** Installs what `npm pack` makes globally under `prefix`, lets `project` import it, and gives its cairnctl. */
export async function installPackage(prefix: string, project: string): Promise<string> {
  await Promise.all([mkdir(prefix), mkdir(join(project, "node_modules"), { recursive: true })]);
  const cairnctl = await installGlobally(prefix, await pack(prefix));
  await symlink(join(prefix, "lib/node_modules/cairn-os"), join(project, "node_modules/cairn-os"));
  return cairnctl;
}

/** Writes a page's code blocks in the given language to files, in order. */
export async function extractBlocks(page: string, language: string, files: string[]): Promise<void> {
  const blocks = [
    ...(await readFile(projectPath(page), "utf8")).matchAll(new RegExp(`^\`\`\`${language}\\n(.*?)^\`\`\``, "gms")),
  ];
  for (const [index, file] of files.entries()) await writeFile(file, blocks[index][1]);
}
