// What machine.kernel_arguments add to the kernel's command line.
import { createHash } from "node:crypto";

/** It comes before the further arguments, and names them by a digest, because the firmware may add its own after them. */
export const MARK = "cairn.arguments=";

/** Empty without arguments. */
export function markOf(words: readonly string[]): string {
  return words.length > 0 ? MARK + createHash("sha256").update(words.join(" ")).digest("hex").slice(0, 12) : "";
}

export const keptText = (words: readonly string[]): string => [markOf(words), ...words].join(" ");

/** For the boot that tries the arguments, and has so many seconds to open its storage. */
export const triedText = (words: readonly string[], seconds: number): string =>
  `cairn.trial=${seconds} ${keptText(words)}`.trim();
