// cairn-os/plugin/files: files and stored records that survive a power cut, and the mounts and devices that hold them.

export { type Bytes, filter } from "../../init/runtime/filter.ts";
export { dmsetup, shareDevice, sysfsOf, unshareDevice } from "../../init/storage/shared-device.ts";
export {
  readIfPresent,
  removeUnfinishedWrites,
  replaceFile,
  syncDirectory,
  writeAtomically,
} from "../../lib/files/files.ts";
export { type Mount, parseMountInfo, parseMountPoints } from "../../lib/files/mount-table.ts";
export { formatLimit } from "../../lib/files/user-file.ts";
export { damagedRecord, decodeStored, decodeVersioned } from "../../lib/formats/stored-record.ts";
