// How much smaller an image is for the plugins that it leaves out.
import { lstat, readdir } from "node:fs/promises";
import { join } from "node:path";
import { formatSize } from "../lib/text/sizes.ts";
import { type BuildOptions, buildRoot } from "./build.ts";
import { bundlePlugins } from "./plugins.ts";

async function rootBytes(options: BuildOptions): Promise<number> {
  const { tree, init } = await buildRoot(options);
  const entries = await readdir(tree, { recursive: true, withFileTypes: true });
  const files = entries.filter((entry) => entry.isFile()).map(({ parentPath, name }) => join(parentPath, name));
  return (await Promise.all([init, ...files].map((path) => lstat(path)))).reduce((sum, { size }) => sum + size, 0);
}

/** Compares the root with the one that has every plugin, which it builds too. Reports and returns the bytes saved. */
export async function reportSaving(options: BuildOptions, outsidePlugins: readonly string[] = []): Promise<number> {
  const { onProgress, signal, version, firmware, leftOut = [] } = options;
  const withAll = outsidePlugins.length > 0 ? await bundlePlugins(outsidePlugins) : {};
  const [bytes, whole] = [
    await rootBytes(options),
    await rootBytes({ onProgress, signal, version, firmware, ...withAll }),
  ];
  const saving = `${formatSize(whole - bytes)} (${Math.round((100 * (whole - bytes)) / whole)}%) smaller`;
  onProgress(
    `Without ${leftOut.join(", ")}, the root is ${saving}: ${formatSize(bytes)} instead of ${formatSize(whole)}`,
  );
  return whole - bytes;
}
