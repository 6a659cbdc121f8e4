import { createHash } from "node:crypto";
import { mkdir, readdir, readFile } from "node:fs/promises";
import { join } from "node:path";
import { execute, type LocalNode, type PluginDirectories, type Scope, writeAtomically } from "cairn-os/plugin";
import { parseMountPoints, readIfPresent } from "cairn-os/plugin/files";
import { CNI_DIRECTORIES } from "../kubernetes-worker/api.ts";

const BPF = "/sys/fs/bpf";

const digestOf = (content: Buffer): string => createHash("sha256").update(content).digest("hex");

/**
 * The plugins are copied, because installers write over them and a link would lead into the read-only root. A copy is
 * replaced by a later image's, but never once an installer has changed it.
 */
async function provideReferencePlugins(persistent: string): Promise<void> {
  const { image, programs, configuration } = CNI_DIRECTORIES;
  for (const directory of [programs, configuration]) await mkdir(directory, { recursive: true });
  for (const name of await readdir(image)) {
    const [target, note] = [join(programs, name), join(persistent, `${name}.sha256`)];
    const [present, copied] = [await readIfPresent(target), `${await readIfPresent(note)}`];
    if (present && digestOf(present) !== copied) continue;
    const content = await readFile(join(image, name));
    if (present?.equals(content)) continue;
    await writeAtomically(target, content, 0o755);
    await writeAtomically(note, digestOf(content));
  }
}

export async function prepareHost(
  scope: Scope,
  { sandbox }: LocalNode,
  { persistent }: PluginDirectories,
): Promise<void> {
  await provideReferencePlugins(persistent);
  if (sandbox || parseMountPoints(await readFile("/proc/self/mounts", "utf8")).includes(BPF)) return;
  await execute(scope, "mount", ["--types=bpf", "--options=nosuid,nodev,noexec,mode=700", "--make-shared", "bpf", BPF]);
}
