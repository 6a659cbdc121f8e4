// cairn-os/plugin/updates: update bundles, and rules for changes of version.
export { noSlots } from "../../init/update/slot-states.ts";
export { type Components, componentFaults } from "../../lib/bundle/components.ts";
export { hasCopy, readCopy, removeCopies, removeCopy, writeCopy } from "../../lib/bundle/copies.ts";
export { dataOf, joinUpload, readPieces, splitUpload } from "../../lib/bundle/pieces.ts";
export { type Bundle, checkFit, lengthOf, openBundle } from "../../lib/bundle/reader.ts";
export {
  type Installation,
  incompatible,
  installationsOf,
  minorsAhead,
  stepBetween,
  type Version,
  type VersionRule,
  versionIn,
  whyNoChangesInTurn,
} from "../../lib/bundle/version-skew.ts";
export { sectionsOf } from "../../lib/formats/efi-program.ts";
export { KEXEC_MARK } from "../../lib/formats/slot-entries.ts";
export { CREDENTIALS_SECTION } from "../../lib/pki/boot-policy.ts";
