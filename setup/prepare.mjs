// npm's `prepare`: builds what the package ships. It imports nothing from node_modules.
import { execFileSync } from "node:child_process";
import { copyFileSync, existsSync, lstatSync, mkdirSync, realpathSync, renameSync, rmSync } from "node:fs";
import { basename, join } from "node:path";
import { fileURLToPath } from "node:url";

const project = realpathSync(fileURLToPath(new URL("..", import.meta.url)));
const { env } = process;
const run = (program, ...args) => execFileSync(program, args, { cwd: project, stdio: ["ignore", 2, 2] });

// For `npm install --global GIT_URL`, npm prepares a temporary clone with an inner `npm install` that wrongly inherits
// --global. That installs no dependency, and leaves a link to the clone where the package is then to be unpacked.
// (It also deletes dependencies that are being unpacked there, which is why package.json bundles them all.)
// This script runs twice: within the inner install, and again before the clone is packed.
const isGlobalFromGit = env.npm_config_global === "true" && basename(project).startsWith("git-clone");
const isInnerInstall = env._PACOTE_NO_PREPARE_ !== undefined;

function undoInnerInstall() {
  const target = join(env.npm_config_global_prefix, "lib/node_modules", env.npm_package_name);
  if (!lstatSync(target, { throwIfNoEntry: false })?.isSymbolicLink() || realpathSync(target) !== project) return;
  rmSync(target);
  mkdirSync(target);
}

/** esbuild installs its program as a hard link, and npm drops those when it unpacks a package. */
function unshare(path) {
  if (lstatSync(path).nlink === 1) return;
  copyFileSync(path, `${path}.copy`);
  renameSync(`${path}.copy`, path);
}

if (!(isGlobalFromGit && isInnerInstall)) {
  if (isGlobalFromGit) undoInnerInstall();
  if (!existsSync(join(project, "node_modules/typescript"))) {
    run(
      "npm",
      "ci",
      "--global=false",
      `--prefix=${project}`,
      "--include=dev",
      "--ignore-scripts",
      "--no-audit",
      "--no-fund",
    );
  }
  unshare(join(project, "node_modules/esbuild/bin/esbuild"));
  run(process.execPath, "esbuild.config.mjs", "init", "cli", "exports");
  run(process.execPath, "node_modules/typescript/bin/tsc", "--project", "tsconfig.types.json");
}
