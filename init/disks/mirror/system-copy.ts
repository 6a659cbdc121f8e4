// Copies the slots and the ESP from one disk of a mirror to the other. The kernel cannot mirror them, because the boot
// loader writes to the ESP of only the disk that it starts from.
import { mkdir, readdir, rename, rm } from "node:fs/promises";
import { dirname, join, relative } from "node:path";
import { isUnfinishedWrite, syncDirectory } from "../../../lib/files/files.ts";
import { BOOT_LOADER_PATH, systemNamedBy } from "../../../lib/formats/disk-setup.ts";
import { ENTRY_DIRECTORY, parseEntryName, type SlotName } from "../../../lib/formats/slot-entries.ts";
import { execute } from "../../runtime/processes.ts";
import type { Scope } from "../../runtime/scope.ts";
import type { Esp } from "../../storage/esp.ts";
import { readAt } from "../../storage/limited-read.ts";
import { slotDevice } from "../../storage/partition-table.ts";

/** A kernel's command line comes just after the stub. */
const COMMAND_LINE_WITHIN = 256 * 1024;
const UNFINISHED = "copy.tmp";

export interface SystemDisk {
  readonly disk: string;
  readonly esp: Esp;
}

async function filesIn(top: string): Promise<string[]> {
  const entries = await readdir(top, { recursive: true, withFileTypes: true });
  return entries.flatMap((entry) =>
    entry.isFile() && !isUnfinishedWrite(entry.name) ? relative(top, join(entry.parentPath, entry.name)) : [],
  );
}

/** The files that stand for a slot, and the system that it holds if one of them is a kernel. */
async function readSlot(top: string, slot: SlotName) {
  const files = (await filesIn(top)).filter((path) => parseEntryName(relative(ENTRY_DIRECTORY, path))?.slot === slot);
  const kernel = files.find((path) => path.endsWith(".efi"));
  const start = kernel && (await readAt(join(top, kernel), 0, COMMAND_LINE_WITHIN).catch(() => undefined));
  return { files, system: start ? systemNamedBy(start.toString("latin1")) : undefined };
}

/** The boot loader is copied last, so that a new disk boots only once it has all the rest. */
async function copyFiles(scope: Scope, from: string, to: string): Promise<void> {
  const wanted = (await filesIn(from)).sort((a, b) => Number(a === BOOT_LOADER_PATH) - Number(b === BOOT_LOADER_PATH));
  for (const path of wanted) {
    const [source, target, unfinished] = [join(from, path), join(to, path), join(to, UNFINISHED)];
    if ((await execute(scope, "cmp", ["--silent", source, target], { accept: [0, 1, 2] })).code === 0) continue;
    await mkdir(dirname(target), { recursive: true });
    await execute(scope, "dd", [`if=${source}`, `of=${unfinished}`, "bs=1M", "conv=fsync"]);
    await rename(unfinished, target);
    await syncDirectory(dirname(target));
  }
  // A disk that had made itself unbootable has no boot loader to give.
  for (const path of await filesIn(to))
    if (!wanted.includes(path) && path !== BOOT_LOADER_PATH) await rm(join(to, path));
}

/** The source's ESP is held throughout, so no update can begin to overwrite a slot that is being read. */
export function copySystem(scope: Scope, from: SystemDisk, to: SystemDisk): Promise<void> {
  return from.esp.use("read", async (source) => {
    for (const slot of ["a", "b"] as const) {
      const [wanted, present] = [await readSlot(source, slot), await to.esp.use("read", (top) => readSlot(top, slot))];
      if (!wanted.system || wanted.system.rootHash === present.system?.rootHash) continue;
      for (const path of present.files) await to.esp.remove(path);
      const extent = [`count=${wanted.system.bytes}`, "iflag=count_bytes,direct", "oflag=direct", "conv=fsync"];
      await execute(scope, "dd", [
        `if=${slotDevice(from.disk, slot)}`,
        `of=${slotDevice(to.disk, slot)}`,
        "bs=4M",
        ...extent,
      ]);
      scope.log.info("copied slot %s to /dev/%s", slot, to.disk);
    }
    await to.esp.change((target) => copyFiles(scope, source, target));
  });
}
