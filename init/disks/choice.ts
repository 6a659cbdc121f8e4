// Decides which disks a user's selectors mean, and whether they may be taken.
import { createHash } from "node:crypto";
import { NO_MEDIUM } from "../../lib/disks/content.ts";
import { compileDiskSelector, selectorFault } from "../../lib/disks/selector.ts";
import { MIN_DISK_BYTES, SECTOR_SIZES } from "../../lib/formats/disk-setup.ts";
import { Code, RpcError } from "../../lib/rpc/status.ts";
import { formatSize } from "../../lib/text/sizes.ts";
import { excerpt } from "../../lib/text/text.ts";
import type { Disk } from "../../proto/generated/index.ts";

const MAX_NAMED = 8;

export const refusal = (cause: string): RpcError => new RpcError(Code.FAILED_PRECONDITION, cause);

export const diskText = ({ path, size, model, serial, content }: Disk): string =>
  `${path} (${[formatSize(size), model, serial, content || "blank"].filter(Boolean).join(", ")})`;

const listed = (disks: readonly Disk[]): string =>
  [...disks.slice(0, MAX_NAMED).map(diskText), ...(disks.length > MAX_NAMED ? ["more"] : [])].join(", ") || "none";

/** An expression passes over what the machine has started from, and over CD drives. A path names even those. */
export function chooseDisks(disks: readonly Disk[], selector: string, count = 1): Disk[] {
  const fault = selectorFault(selector);
  if (fault) throw new RpcError(Code.INVALID_ARGUMENT, `"${excerpt(selector, 80)}": ${fault}`);
  const usable = disks.filter(({ boot, name, content }) => !boot && !/^sr\d/.test(name) && content !== NO_MEDIUM);
  const chosen = (selector.startsWith("/") ? disks : usable).filter(compileDiskSelector(selector));
  if (chosen.length === count) return chosen;
  const subject = selector === "true" ? "no disk was named, and the machine has" : `"${excerpt(selector, 80)}" chooses`;
  if (chosen.length > count)
    throw refusal(`${subject} ${chosen.length} disks: ${listed(chosen)}. Name one, by its path or its serial`);
  throw refusal(`${subject} ${chosen.length === 0 ? "no disk" : "only one disk"}. There are: ${listed(usable)}`);
}

/** Throws unless the system can be put on the disk. */
export function checkSystemDisk(disk: Disk, leastBytes = MIN_DISK_BYTES, sectorSize?: number): void {
  const sizes: readonly number[] = sectorSize ? [sectorSize] : SECTOR_SIZES;
  const cause =
    (disk.boot && "is what the machine has started from") ||
    (disk.remote && "is attached over the network") ||
    (disk.size < leastBytes && `is too small: it needs ${formatSize(leastBytes)}`) ||
    (!sizes.includes(disk.sectorSize) && `has sectors of ${disk.sectorSize} bytes, not ${sizes.join(" or ")}`);
  if (cause) throw refusal(`${diskText(disk)} ${cause}`);
}

/** The disks to install on. Without a selector it is the machine's only one, and the same selector twice means two. */
export function planInstall(disks: readonly Disk[], selectors: readonly string[]): { disks: Disk[]; planId: string } {
  if (selectors.length > 2) throw new RpcError(Code.INVALID_ARGUMENT, "give one disk, or two for a mirror");
  const [first = "true", second] = selectors;
  const chosen =
    first === second
      ? chooseDisks(disks, first, 2)
      : [first, second ?? []].flat().flatMap((each) => chooseDisks(disks, each));
  if (chosen[0] === chosen[1])
    throw refusal(`both selectors choose ${listed(chosen.slice(1))}; a mirror needs two disks`);
  for (const disk of chosen) checkSystemDisk(disk, undefined, disk === chosen[0] ? undefined : chosen[0]?.sectorSize);
  const facts = chosen.map((disk) => [diskText(disk), disk.uuid]);
  return { disks: chosen, planId: createHash("sha256").update(JSON.stringify(facts)).digest("hex") };
}
