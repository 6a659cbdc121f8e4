// Reads files from a volume that is found by its label, and writes nothing to it.
import { mkdir } from "node:fs/promises";
import type { Machine } from "../../machine/machine.ts";
import { execute } from "../../runtime/processes.ts";
import type { Scope } from "../../runtime/scope.ts";

const MOUNT_POINT = "/run/cairn/parameters-volume";

/** The devices, labels and file system types in the output of `blkid --output export`. */
function parseVolumes(output: string): { device: string; label: string; type: string }[] {
  return output.split("\n\n").flatMap((block) => {
    const [device, label, type] = ["DEVNAME", "LABEL", "TYPE"].map(
      (key) => new RegExp(`^${key}=(.+)$`, "m").exec(block)?.[1],
    );
    return device && label && type ? [{ device, label, type }] : [];
  });
}

/** Runs `work` with the volume mounted at `top`. Undefined if no volume has such a label. */
export async function readVolume<T>(
  scope: Scope,
  machine: Machine,
  labels: readonly string[],
  work: (top: string, device: string) => Promise<T>,
): Promise<T | undefined> {
  const { stdout } = await execute(scope, "blkid", ["--cache-file", "/dev/null", "--output", "export"], {
    accept: [0, 2],
  });
  const volumes = parseVolumes(stdout).filter(({ label }) => labels.includes(label));
  const [volume] = volumes;
  if (!volume) return undefined;
  if (volumes.length > 1) {
    throw new Error(`${volumes.map(({ device }) => device).join(" and ")} have that label; detach all but one`);
  }
  const { device, type } = volume;
  if (!/^(vfat|iso9660|ext[234])$/.test(type)) throw new Error(`${device} holds ${type}; use FAT, ISO 9660 or ext4`);
  await mkdir(MOUNT_POINT, { recursive: true });
  await machine.mount({
    source: device,
    target: MOUNT_POINT,
    flags: ["ro", "nosuid", "nodev", "noexec"],
    // "noload" is needed because even a read-only mount would replay the journal.
    ...(type.startsWith("ext") ? { type: "ext4", options: "noload" } : { type }),
  });
  return work(MOUNT_POINT, device).finally(() => machine.unmount(MOUNT_POINT));
}
