import { mkdir, readFile, symlink, writeFile } from "node:fs/promises";
import { dirname, join, relative } from "node:path";
import { run } from "../../image/programs.ts";
import { projectPath } from "../../image/project.ts";

/**
 * Makes `directory` a project that has installed what `npm pack` makes. Its dependencies are the checkout's production
 * ones, so no registry is needed. Returns the path of its cairnctl.
 */
export async function installPackage(directory: string): Promise<string> {
  const modules = join(directory, "node_modules");
  const home = join(modules, "cairn-os");
  await mkdir(home, { recursive: true });
  const npm = (...args: string[]) => run("npm", args, { cwd: projectPath() });
  const archive = (await npm("pack", "--pack-destination", directory)).trim().split("\n").at(-1);
  await run("tar", ["--extract", "--strip-components=1", "--file", join(directory, archive), "--directory", home]);
  const installed = (await npm("ls", "--omit=dev", "--all", "--parseable")).trim().split("\n").slice(1);
  for (const name of installed.map((path) => relative(projectPath("node_modules"), path))) {
    if (name.includes("/node_modules/")) continue;
    await mkdir(dirname(join(modules, name)), { recursive: true });
    await symlink(projectPath("node_modules", name), join(modules, name));
  }
  return join(home, "cli/cairnctl.mjs");
}

/** Writes a page's code blocks in the given language to files, in order. */
export async function extractBlocks(page: string, language: string, files: string[]): Promise<void> {
  const blocks = [
    ...(await readFile(projectPath(page), "utf8")).matchAll(new RegExp(`^\`\`\`${language}\\n(.*?)^\`\`\``, "gms")),
  ];
  for (const [index, file] of files.entries()) await writeFile(file, blocks[index][1]);
}
