import { readdir, rm } from "node:fs/promises";
import { join } from "node:path";
import { type Protection, UNPROTECTED } from "../../lib/cluster/storage-policy.ts";
import { syncDirectory } from "../../lib/files/files.ts";
import type { NodeParameters } from "../../proto/generated/index.ts";
import type { Scope } from "../runtime/scope.ts";
import type { Unlocking } from "./encryption/encryption.ts";
import type { Keyring } from "./encryption/keyring.ts";
import type { Esp } from "./esp.ts";

/** A volume is "blank" only when that is proved. A volume that cannot be read is an error, and never blank. */
export type VolumeCondition = "blank" | "in-use" | "wipe-requested";

/** What holds /data. Every step may be cut off by a power failure and done again. */
export interface DataVolume {
  /** Finds the volume's condition, and writes nothing. */
  inspect(scope: Scope): Promise<VolumeCondition>;
  /** Returns the protection that `format` would give. */
  protectionFor(parameters: NodeParameters): Protection;
  /** Takes a blank volume into use. */
  format(scope: Scope, parameters: NodeParameters): Promise<void>;
  /** Resolves once the volume can be mounted, which for an encrypted one may be never. */
  unlock(scope: Scope, report: (progress: Unlocking) => void): Promise<void>;
  /** Undefined unless the volume has been found, or made, encrypted. */
  keyring(): Keyring | undefined;
  /** Checks the file system if it was not unmounted cleanly, and mounts it. */
  mount(scope: Scope): Promise<void>;
  /** Extends a mounted volume over the space that its disks have gained. */
  grow?(scope: Scope): Promise<void>;
  /** Known once `inspect` has returned. */
  isMirrored?(): boolean;
  /** Makes `inspect` answer "wipe-requested" until `wipe` has finished. */
  requestWipe(scope: Scope): Promise<void>;
  wipe(scope: Scope): Promise<void>;
}

const WIPE_REQUEST = "cairn/wipe-requested";

/** A sandbox's volume: a directory that its driver has already mounted. */
export function dataDirectory(path: string, esp: Esp): DataVolume {
  return {
    async inspect() {
      if (await esp.read(WIPE_REQUEST, 0)) return "wipe-requested";
      return (await readdir(path)).length === 0 ? "blank" : "in-use";
    },
    protectionFor: () => UNPROTECTED,
    format: async () => {},
    unlock: async () => {},
    keyring: () => undefined,
    mount: async () => {},
    requestWipe: () => esp.write(WIPE_REQUEST, ""),
    async wipe() {
      for (const name of await readdir(path)) await rm(join(path, name), { recursive: true });
      await syncDirectory(path);
      await esp.remove(WIPE_REQUEST);
    },
  };
}
