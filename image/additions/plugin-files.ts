// Files that plugins bring themselves: firmware, udev rules, programs, and modules built for the image's kernel.
import { existsSync } from "node:fs";
import { copyFile, mkdir, readdir, readFile, stat } from "node:fs/promises";
import { dirname, join, relative } from "node:path";
import { formatSize } from "../../lib/text/sizes.ts";
import { sha256 } from "../cache.ts";
import { runFrom } from "../programs.ts";

const LIMIT = { files: 4096, bytes: 512 * 2 ** 20 };
/** Init mounts something over each of these. */
const COVERED = /^(proc|sys|dev|run|tmp|data|esp|var|opt|etc\/cni|etc\/cdi)\//;

export interface PluginFile {
  /** In the image, without the first slash. */
  readonly path: string;
  readonly source: string;
  readonly sha256: string;
  readonly isProgram: boolean;
}

/** A link is taken as the file that it leads to. */
export async function readPluginFiles(root: string): Promise<PluginFile[]> {
  if (!(await stat(root)).isDirectory()) throw new Error(`${root}, which cairn.root names, is not a directory.`);
  const entries = (await readdir(root, { recursive: true, withFileTypes: true })).filter((each) => !each.isDirectory());
  if (entries.length > LIMIT.files) throw new Error(`${root} has more than the limit of ${LIMIT.files} files.`);
  const files: PluginFile[] = [];
  let bytes = 0;
  for (const source of entries.map(({ parentPath, name }) => join(parentPath, name)).sort()) {
    const status = await stat(source).catch(() => undefined);
    if (!status?.isFile()) throw new Error(`${source} is neither a file nor a link to one.`);
    bytes += status.size;
    if (bytes > LIMIT.bytes) throw new Error(`${root} holds more than the limit of ${formatSize(LIMIT.bytes)}.`);
    // Init tells by the directory in /etc that there are rules for more than disks.
    const path = relative(root, source)
      .replace(/^(?=(bin|sbin|lib|lib64)\/)/, "usr/")
      .replace(/^usr\/lib\/udev\/rules\.d\//, "etc/udev/rules.d/");
    if (COVERED.test(path)) throw new Error(`${source}: a node mounts a file system over /${path}. Put it under /usr.`);
    files.push({ path, source, sha256: sha256(await readFile(source)), isProgram: (status.mode & 0o100) !== 0 });
  }
  return files;
}

export const isKernelModule = ({ path }: PluginFile): boolean => /\.ko(\.xz|\.zst)?$/.test(path);

/** Throws unless a module was built for this kernel. Gives the names of the modules that it depends on. */
export async function checkKernelModule(debian: string, release: string, { source }: PluginFile): Promise<string[]> {
  const field = async (name: string): Promise<string> =>
    (await runFrom(debian, "usr/sbin/modinfo", [`--field=${name}`, source]).catch(() => "")).trim();
  const [builtFor] = (await field("vermagic")).split(" ");
  if (builtFor === release) return (await field("depends")).split(",").filter(Boolean);
  const cause = builtFor ? `was built for the kernel ${builtFor}` : "is not a kernel module";
  throw new Error(`${source} ${cause}. Build it against Debian's linux-headers-${release}.`);
}

export async function installPluginFile(tree: string, { source }: PluginFile, path: string): Promise<void> {
  const target = join(tree, path);
  if (existsSync(target)) throw new Error(`${source}: the image already has /${path}. Give the file another name.`);
  await mkdir(dirname(target), { recursive: true });
  await copyFile(source, target);
}
