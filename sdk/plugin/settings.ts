// cairn-os/plugin/settings: the stored settings tree, for a plugin that keeps or changes it. Declaring settings needs
// none of it.
export {
  configurationFaults,
  withDefaults,
  withoutPasswords,
  withPasswordsOf,
} from "../../lib/compatibility/configuration.ts";
export { hasReleasedField, releasedPath, treePath } from "../../lib/compatibility/settings.ts";
export { assignedValues } from "../../lib/settings/assignments.ts";
export { clusterFileOf } from "../../lib/settings/cluster-file.ts";
export { updateSettings } from "../../lib/settings/core.ts";
export { flattened, nested } from "../../lib/settings/paths.ts";
export { encodeProven, provenValuesOf, settingsDigestOf } from "../../lib/settings/proven.ts";
export {
  nodeConfigurationOf,
  nodeValuesOf,
  overridden,
  publicConfigurationOf,
  secretConfigurationOf,
  setNodeValues,
  type Values,
  valueIn,
  withClusterValues,
  withNodeValues,
} from "../../lib/settings/records.ts";
export { SettingsSchema } from "../../lib/settings/schema.ts";
export { decryptSecret, encryptSecret, withoutSecrets, withStoredSecrets } from "../../lib/settings/secrets.ts";
export { type Configured, holdsSecrets, type Leaf, storedValue, withValues } from "../../lib/settings/storage.ts";
export {
  completed,
  faultsFrom,
  faultText,
  joinPath,
  type SettingFault,
  ValueReader,
} from "../../lib/settings/values.ts";
export { nearest, snakeCase, suggestion } from "../../lib/text/spelling.ts";
