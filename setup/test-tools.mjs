import { homedir } from "node:os";
import { isAbsolute, join } from "node:path";

/** Programs from conda-forge that only the tests use, each named like its package. */
export const TEST_TOOLS = ["grpcurl"];

/** Set-up runs before TypeScript can, so this repeats the rule of lib/user-directories.ts. */
export function toolsDirectory() {
  const base = process.env.XDG_CACHE_HOME;
  return join(base && isAbsolute(base) ? base : join(homedir(), ".cache"), "cairn", "tools");
}

/** Where `node setup/install.mjs test` puts one of them. */
export const testTool = (name) => join(toolsDirectory(), name, "bin", name);
