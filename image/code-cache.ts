import { chmod, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { NODE, NODE_SNAPSHOT } from "./node-snapshot.ts";
import { type Job, runFrom } from "./programs.ts";

const SOURCE = "/usr/lib/cairn/init.js";
const CODE_CACHE = "/usr/lib/cairn/init.v8cache";
/** What `installInit` writes, from the top of the tree. */
export const INIT_FILES = ["init", SOURCE.slice(1), CODE_CACHE.slice(1)];

/** Compiles every function without running any. V8 accepts a cache only under the flags it was saved with. */
const COMPILER = `
  const fs = require("node:fs"), v8 = require("node:v8"), vm = require("node:vm");
  const source = fs.readFileSync(0, "utf8");
  v8.setFlagsFromString("--no-lazy");
  const script = new vm.Script(source, { filename: "/init" });
  v8.setFlagsFromString("--lazy");
  fs.writeFileSync(process.argv[1], script.createCachedData());`;

/** V8 compiles the source by itself if the cache does not suit it. */
const LAUNCHER = `#!/usr/bin/node --snapshot-blob=${NODE_SNAPSHOT}
const fs = require("node:fs");
const [source, cachedData] = [fs.readFileSync("${SOURCE}", "utf8"), fs.readFileSync("${CODE_CACHE}")];
const script = new (require("node:vm").Script)(source, { filename: "/init", cachedData });
if (script.cachedDataRejected) console.error("The code cache does not suit this Node; starting without it.");
script.runInThisContext()(exports, require, module, __filename, __dirname);
`;

/** Makes /init of `tree` run a CommonJS bundle, with a code cache from the tree's own Node to spare it compiling. */
export async function installInit(tree: string, bundle: string, { signal }: Job): Promise<void> {
  const source = `(function (exports, require, module, __filename, __dirname) {${bundle.replace(/^#!.*/, "")}\n})`;
  await runFrom(
    tree,
    NODE,
    [`--snapshot-blob=${join(tree, NODE_SNAPSHOT)}`, "--eval", COMPILER, join(tree, CODE_CACHE)],
    {
      input: source,
      env: { NODE_OPTIONS: "" },
      signal,
    },
  );
  await writeFile(join(tree, SOURCE), source);
  for (const path of [SOURCE, CODE_CACHE]) await chmod(join(tree, path), 0o644);
  // The empty /init is shared with the cached tree.
  await rm(join(tree, "init"));
  await writeFile(join(tree, "init"), LAUNCHER);
  await chmod(join(tree, "init"), 0o755);
}
