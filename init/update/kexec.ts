// Takes the place of the firmware and the boot loader at a planned reboot: it chooses the entry that systemd-boot would
// choose, and counts a trial's one boot as that would. A plugin decides whether to, and supplies the kernel's files.

import { ENTRY_DIRECTORY } from "../../lib/formats/slot-entries.ts";
import type { Machine } from "../machine/machine.ts";
import type { Shortcut } from "../shutdown/shutdown.ts";
import type { Disk } from "../storage/disk.ts";
import type { BootSlots } from "./boot-slots.ts";
import { entryAfterKexec } from "./slot-states.ts";

export interface NextKernel {
  /** The path on the ESP of its unified kernel image. */
  readonly image: string;
  /** The kernel argument that tells the initramfs which entry this is. */
  readonly argument: string;
  /** Takes the paths of two files, which may be removed afterwards. */
  load(kernel: string, initramfs: string, commandLine: string): Promise<void>;
}

/** Calls `load`, or throws an error that says why the firmware must start this kernel. */
export type KernelLoader = (next: NextKernel) => Promise<void>;

export function kexecShortcut(
  machine: Pick<Machine, "bootDisk" | "loadKernel">,
  disk: Pick<Disk, "system">,
  slots: BootSlots,
  loader: KernelLoader,
): Shortcut {
  return async () => {
    // The initramfs finds its disk by what the firmware last said.
    if (disk.system?.get() !== machine.bootDisk) throw new Error("the disk that the firmware started is not in use");
    const entry = entryAfterKexec(slots.running, slots.idle);
    if (!entry) throw new Error("the running version has not passed its trial");
    const isTrial = entry.kind === "untried";
    await loader({
      image: `/${ENTRY_DIRECTORY}/${entry.file}`,
      argument: `cairn.entry=cairn-${entry.generation}-${entry.slot}-${isTrial ? "trial" : "good"}`,
      load: (kernel, initramfs, commandLine) => machine.loadKernel(kernel, initramfs, commandLine),
    });
    return async () => (isTrial ? slots.spendTrial() : undefined);
  };
}
