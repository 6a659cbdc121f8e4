import { open, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { CONDA_PREFIX } from "./conda.ts";
import { type Job, runFrom } from "./programs.ts";

export const NODE = `${CONDA_PREFIX}/bin/node`;
/** The first line of the init bundle names it too. */
export const NODE_SNAPSHOT = "/usr/lib/cairn/node.snapshot";

/** Node sets both anew at each start; left as they are, they would carry the build host's paths into the image. */
const FORGET_HOST = 'process.execPath = ""; process.argv.length = 0;';

/**
 * conda-forge builds Node without its start-up snapshot, so each start would compile Node's own JavaScript. This makes
 * one, of a Node that has run nothing yet.
 */
export async function installNodeSnapshot(tree: string, { signal }: Job): Promise<void> {
  const path = join(tree, `${NODE_SNAPSHOT}.js`);
  await writeFile(path, FORGET_HOST);
  const script = await open(path);
  try {
    await rm(path);
    const args = [`--snapshot-blob=.${NODE_SNAPSHOT}`, "--build-snapshot", "/dev/fd/3"];
    await runFrom(tree, NODE, args, { cwd: tree, descriptor: script.fd, env: { NODE_OPTIONS: "" }, signal });
  } finally {
    await script.close();
  }
}
