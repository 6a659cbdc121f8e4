// Builds and runs one TypeScript program: node test/script.mjs FILE [ARGUMENT...]
import { spawnSync } from "node:child_process";
import { resolve } from "node:path";
import { root, withCompiler } from "./compile.mjs";

const [file, ...args] = process.argv.slice(2);
// Ctrl-C reaches the program too; this process stays to tidy up.
process.on("SIGINT", () => {});
process.exitCode = await withCompiler(async (compile) => {
  const built = await compile(resolve(root, file));
  return (
    spawnSync(process.execPath, ["--enable-source-maps", built, ...args], { cwd: root, stdio: "inherit" }).status ?? 1
  );
});
