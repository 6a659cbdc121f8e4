import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";

const readJson = (path) => (existsSync(path) ? JSON.parse(readFileSync(path, "utf8")) : undefined);

/** The locked packages that are absent or at another version. Optional ones are mostly for other platforms. */
export function stalePackages(project) {
  return Object.entries(readJson(join(project, "package-lock.json"))?.packages ?? {})
    .filter(([path, { optional, devOptional }]) => path !== "" && !optional && !devOptional)
    .filter(([path, { version }]) => readJson(join(project, path, "package.json"))?.version !== version)
    .map(([path]) => path);
}
