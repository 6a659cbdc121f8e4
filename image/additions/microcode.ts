import { mkdir, readdir, readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { runFrom } from "../programs.ts";

/** The kernel reads these before anything else, and only from an archive that is first and not compressed. */
const DIRECTORY = "kernel/x86/microcode";

/** Writes Intel's and AMD's microcode into `tree`, for an archive of its own. */
export async function installMicrocode(debian: string, tree: string): Promise<void> {
  const [intel, amd] = [join(debian, "usr/lib/firmware/intel-ucode"), join(debian, "usr/lib/firmware/amd-ucode")];
  await mkdir(join(tree, DIRECTORY), { recursive: true });
  const output = `--write-to=${join(tree, DIRECTORY, "GenuineIntel.bin")}`;
  await runFrom(debian, "usr/sbin/iucode_tool", ["--quiet", output, intel]);
  const families = (await readdir(amd)).filter((name) => name.endsWith(".bin")).sort();
  const patches = await Promise.all(families.map((name) => readFile(join(amd, name))));
  await writeFile(join(tree, DIRECTORY, "AuthenticAMD.bin"), Buffer.concat(patches));
}
