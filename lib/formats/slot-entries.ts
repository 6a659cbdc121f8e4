// A slot's whole state is the name of one file on the ESP, so every change of it is one rename. image/initramfs.sh
// reads these names too.

export const ENTRY_DIRECTORY = "EFI/Linux";
/** Versions are restricted because they end up in file names and in os-release. */
export const VERSION_PATTERN = /^[A-Za-z0-9][A-Za-z0-9._~-]{0,63}$/;

/** A line of a kernel image's os-release, which says that its initramfs reads the argument `cairn.entry`. */
export const KEXEC_MARK = "CAIRN_KEXEC=1";

export type SlotName = "a" | "b";

/** systemd-boot sees only `.efi` files. It renames "untried" to "tried" as it starts one, and sorts "tried" last. */
const ENDINGS = {
  /** This file becomes the kernel, once the slot is written. */
  incomplete: ".partial",
  untried: "+1.efi",
  tried: "+0-1.efi",
  good: ".efi",
  /** This file holds the reason for the failure as text. */
  failed: ".failed",
} as const;

export type EntryKind = keyof typeof ENDINGS;

export interface SlotEntry {
  /** systemd-boot starts the entry with the highest generation. */
  readonly generation: number;
  readonly slot: SlotName;
  readonly version: string;
  readonly kind: EntryKind;
}

export function entryName({ generation, slot, version, kind }: SlotEntry): string {
  return `cairn-${generation}-${slot}-${version}${ENDINGS[kind]}`;
}

/** Undefined for a file that is not Cairn's. */
export function parseEntryName(name: string): SlotEntry | undefined {
  const [, generation, slot, version = "", ending = ""] =
    /^cairn-(\d{1,9})-([ab])-([^+]+?)((?:\+\d+(?:-\d+)?)?\.[a-z]+)$/.exec(name) ?? [];
  // The count of tries is higher if the firmware has fallen back on an entry that had none left.
  const usual = ending.replace(/^\+0-\d+/, "+0-1");
  const kind = (Object.keys(ENDINGS) as EntryKind[]).find((each) => ENDINGS[each] === usual);
  if (!VERSION_PATTERN.test(version)) return undefined;
  return kind && { generation: Number(generation), slot: slot as SlotName, version, kind };
}
