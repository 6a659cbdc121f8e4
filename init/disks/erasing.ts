import { constants } from "node:fs";
import { open, readdir } from "node:fs/promises";
import { hasCode } from "../../lib/text/errors.ts";
import type { Disk } from "../../proto/generated/index.ts";
import { END_BYTES, INSTALL_MARK } from "../observability/disk-list.ts";
import { execute } from "../runtime/processes.ts";
import type { Scope } from "../runtime/scope.ts";
import { refusal } from "./choice.ts";

/** The kernel refuses this while the disk or a partition of it is mounted or mapped, in any namespace. */
function claim(path: string) {
  return open(path, constants.O_RDWR | constants.O_EXCL).catch((error) => {
    if (hasCode(error, "EBUSY"))
      throw refusal(`${path} is in use: it is mounted, or part of a pool, an array or a mapping`);
    throw hasCode(error, "EROFS", "EACCES", "ENOMEDIUM") ? refusal(`${path} cannot be written`) : error;
  });
}

export const checkUnused = async ({ path }: Disk): Promise<void> => (await claim(path)).close();

/** Has the kernel show the partitions that the disk now has. udev may be doing so at the same moment. */
export async function rereadPartitions(scope: Scope, path: string): Promise<void> {
  await execute(scope, "blockdev", ["--rereadpt", path], { accept: [0, 1] });
}

/**
 * Erases the signatures of a disk and its partitions, and zeroes both its ends. With `isForInstall` a mark stays, by
 * which a disk that an install has left half written is known to hold nothing.
 */
export async function eraseDisk(scope: Scope, disk: Disk, isForInstall = false): Promise<void> {
  const { name, path, size } = disk;
  await checkUnused(disk);
  const partitions = (await readdir(`/sys/block/${name}`)).filter((entry) => entry.startsWith(name));
  await execute(scope, "wipefs", ["--all", "--force", "--quiet", ...partitions.map((entry) => `/dev/${entry}`), path]);
  const file = await claim(path);
  try {
    const bytes = Buffer.alloc(Math.min(END_BYTES, size));
    await file.write(bytes, 0, bytes.length, size - bytes.length);
    if (isForInstall) bytes.write(INSTALL_MARK.text, INSTALL_MARK.at);
    await file.write(bytes, 0, bytes.length, 0);
    await file.sync();
  } finally {
    await file.close();
  }
  await rereadPartitions(scope, path);
}
