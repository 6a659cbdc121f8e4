import { cp, mkdir, readdir, readFile, writeFile } from "node:fs/promises";
import { createRequire } from "node:module";
import { basename, join } from "node:path";
import { chooseFirmware } from "./additions/firmware.ts";
import { checkKernelModule, installPluginFile, isKernelModule, type PluginFile } from "./additions/plugin-files.ts";
import { cached, sha256, sources } from "./cache.ts";
import { CONDA_PREFIX } from "./conda.ts";
import { type EmbeddedImage, embedContainerImage } from "./container-image.ts";
import { indexModules, installModules, kernelRelease, moduleName } from "./kernel.ts";
import type { Source, WantedPackage } from "./lists.ts";
import type { LockedPackage } from "./lock.ts";
import { installNodeSnapshot } from "./node-snapshot.ts";
import { installOwnPrograms, type OwnProgram } from "./own-programs.ts";
import { type Job, run } from "./programs.ts";
import { projectPath } from "./project.ts";
import {
  copyFiles,
  copySelection,
  link,
  normaliseModes,
  type Selection,
  type Supply,
  selectFiles,
} from "./selection.ts";

const MOUNT_POINTS = ["proc", "sys", "dev", "run", "tmp", "data", "esp", "var", "opt", "etc/cni", "etc/cdi"];
const CA_BUNDLE = "/etc/ssl/certs/ca-certificates.crt";
const LINKS = {
  "/etc/resolv.conf": "/run/cairn/resolv.conf",
  "/etc/hosts": "/run/cairn/hosts",
  // The DHCP client runs before the data partition covers /var.
  "/var/lib/dhcpcd": "/run/cairn/dhcpcd",
  "/var/run": "../run",
  "/etc/mtab": "/proc/self/mounts",
  "/etc/os-release": "../usr/lib/os-release",
  [`${CONDA_PREFIX}/ssl/cert.pem`]: CA_BUNDLE,
};
const RECIPE = [
  "root",
  "selection",
  "kernel",
  "node-snapshot",
  "container-image",
  "own-programs",
  "additions/firmware",
  "additions/plugin-files",
].map((name) => `image/${name}.ts`);
export const MANIFEST_PATH = "usr/lib/cairn/manifest.json";
export const OS_RELEASE_PATH = "usr/lib/os-release";

export interface Manifest {
  version: string;
  architecture: string;
  kernel: string;
  /** The packages that have a file in the image. */
  packages: (LockedPackage & { source: Source })[];
  /** The programs that the user gave in place of a package's. */
  ownPrograms?: Omit<OwnProgram, "file">[];
}

const koffiModule = (): string =>
  createRequire(projectPath("package.json")).resolve("@koromix/koffi-linux-x64/linux_x64/koffi.node");

async function installCertificates(debian: string, tree: string): Promise<void> {
  const directory = join(debian, "usr/share/ca-certificates/mozilla");
  const names = (await readdir(directory)).sort();
  const certificates = await Promise.all(names.map((name) => readFile(join(directory, name), "utf8")));
  await mkdir(join(tree, CA_BUNDLE, ".."), { recursive: true });
  await writeFile(join(tree, CA_BUNDLE), certificates.map((text) => `${text.trim()}\n`).join(""));
}

function shippedPackages(
  supply: Supply,
  selections: readonly Selection[],
  others: readonly string[],
): Manifest["packages"] {
  const owners = selections.flatMap((selection) => [...selection].map(([path, source]) => supply[source].owners[path]));
  const names = new Set([...owners, "ca-certificates", "intel-microcode", "amd64-microcode", ...others]);
  return Object.values(supply).flatMap(({ source, packages }) =>
    packages.filter(({ name }) => names.has(name)).map((entry) => ({ source, ...entry })),
  );
}

export interface Contents {
  readonly wanted: readonly WantedPackage[];
  readonly modules: readonly string[];
  readonly containerImages: readonly EmbeddedImage[];
  readonly ownPrograms: readonly OwnProgram[];
  readonly pluginFiles: readonly PluginFile[];
}

/** Installs Debian's modules and the plugins' own, with what those depend on. */
async function installAllModules(
  debian: string,
  tree: string,
  { modules, pluginFiles }: Contents,
  job: Job,
): Promise<void> {
  const [release, own] = [await kernelRelease(debian), pluginFiles.filter(isKernelModule)];
  const needed = (await Promise.all(own.map((file) => checkKernelModule(debian, release, file)))).flat();
  const isDebians = (name: string): boolean => !own.some(({ path }) => moduleName(path) === moduleName(name));
  await installModules(debian, tree, [...modules, ...needed].filter(isDebians), "expanded", job);
  for (const file of own)
    await installPluginFile(tree, file, join("usr/lib/modules", release, "updates", basename(file.path)));
  await indexModules(debian, tree, job);
}

/** All of the root that does not depend on the version or on init: the slow part. */
export async function buildBase(supply: Supply, contents: Contents, job: Job): Promise<string> {
  const { wanted, containerImages, ownPrograms, pluginFiles } = contents;
  const overlay = await readdir(projectPath("image/root"), { recursive: true, withFileTypes: true });
  const files = overlay.filter((entry) => entry.isFile()).map(({ parentPath, name }) => join(parentPath, name));
  const overlayPaths = files.map((path) => path.slice(projectPath().length + 1)).sort();
  const recipe = await sources(...RECIPE, ...overlayPaths);
  const koffi = await readFile(koffiModule());
  // The same files give the same root, wherever their plugin is.
  const placeless = { ...contents, pluginFiles: pluginFiles.map((file) => ({ ...file, source: "" })) };
  const inputs = [supply.debian.packages, supply.conda.packages, placeless, overlayPaths, recipe, sha256(koffi)];
  return cached("base", inputs, job, async (directory) => {
    job.onProgress("Assembling the root file system");
    const tree = join(directory, "tree");
    const inSection = (name: string): WantedPackage[] => wanted.filter(({ section }) => section === name);
    const select = (name: string): Promise<Selection> => selectFiles(supply, inSection(name));
    const selection = await select("root");
    await copySelection(supply, selection, tree);
    await installAllModules(supply.debian.tree, tree, contents, job);
    const firmware = await selectFiles(supply, [await chooseFirmware(supply.debian, tree, inSection("firmware"))]);
    for (const path of selection.keys()) firmware.delete(path);
    await copyFiles(supply, firmware, tree);
    await installCertificates(supply.debian.tree, tree);
    await cp(projectPath("image/root"), tree, { recursive: true });
    for (const path of [...MOUNT_POINTS, "usr/lib/cairn"]) await mkdir(join(tree, path), { recursive: true });
    for (const [path, target] of Object.entries(LINKS)) await link(tree, path, target);
    // Init mounts the node's own ID over this file.
    await writeFile(join(tree, "etc/machine-id"), "");
    await writeFile(join(tree, "usr/lib/cairn/koffi.node"), koffi);
    for (const image of containerImages) {
      await embedContainerImage(image, supply.debian.tree, tree, join(directory, "container"));
    }
    await installNodeSnapshot(tree, job);
    for (const file of pluginFiles.filter((each) => !isKernelModule(each)))
      await installPluginFile(tree, file, file.path);
    await normaliseModes(tree);
    const kernel = await kernelRelease(supply.debian.tree);
    const others = [`linux-image-${kernel}`, ...containerImages.map(({ debian }) => debian)];
    const shipped = shippedPackages(supply, [selection, firmware, await select("initramfs")], others);
    const packages = await installOwnPrograms(ownPrograms, { supply, selection, tree, packages: shipped }, job);
    const own = ownPrograms.length > 0 && { ownPrograms: ownPrograms.map(({ name, sha256 }) => ({ name, sha256 })) };
    const manifest = { architecture: "x86_64", kernel, packages, ...own };
    await writeFile(join(directory, "contents.json"), JSON.stringify(manifest));
  });
}

/** A copy that shares its files with the original: add to it or unlink from it, but change no file in place. */
export async function linkTree(from: string, to: string): Promise<void> {
  await run("cp", ["--archive", "--link", from, to]);
}

function osRelease(version: string): string {
  return `ID=cairn\nNAME=Cairn\nPRETTY_NAME="Cairn ${version}"\nVERSION_ID=${version}\n`;
}

/** The cache entry whose `tree` is the root file system of one version, with an empty /init. */
export function buildTree(base: string, version: string, job: Job): Promise<string> {
  return cached("root", [basename(base), version], job, async (directory) => {
    const tree = join(directory, "tree");
    await linkTree(join(base, "tree"), tree);
    const manifest: Manifest = { version, ...JSON.parse(await readFile(join(base, "contents.json"), "utf8")) };
    await writeFile(join(tree, MANIFEST_PATH), `${JSON.stringify(manifest, null, 2)}\n`);
    await writeFile(join(tree, OS_RELEASE_PATH), osRelease(version));
    await writeFile(join(tree, "init"), "", { mode: 0o755 });
    await normaliseModes(tree);
  });
}
