import { messageOf } from "../../lib/errors.ts";
import { entryOf } from "../../lib/protobuf.ts";
import type { ClusterConfiguration } from "../../proto/generated/index.ts";
import type { Plugin, Settings } from "./contract.ts";

/** Why no plugin takes this value under a key of the form "PLUGIN.SETTING", if none does. */
export function settingFault(plugins: readonly Plugin[], key: string, value: string): string | undefined {
  const [name, setting = ""] = key.split(".");
  const check = entryOf(plugins.find((plugin) => plugin.name === name)?.settings ?? {}, setting);
  const known = plugins.flatMap((plugin) => Object.keys(plugin.settings ?? {}).map((each) => `${plugin.name}.${each}`));
  try {
    const cause = check ? check(value) : `no plugin has this setting; there are: ${known.join(", ") || "none"}`;
    return cause && `plugin_settings.${key}: ${cause}`;
  } catch (error) {
    return `plugin_settings.${key}: ${messageOf(error)}`;
  }
}

/** Checked again here, since a value may have come from the bootstrap parameters or past another version's checks. */
export function settingsOf(plugin: Plugin, { pluginSettings }: ClusterConfiguration): Settings {
  const entries = Object.keys(plugin.settings ?? {}).map((setting) => {
    const key = `${plugin.name}.${setting}`;
    const value = entryOf(pluginSettings, key);
    const fault = value && settingFault([plugin], key, value);
    if (fault) throw new Error(fault);
    return [setting, value || undefined];
  });
  return Object.fromEntries(entries);
}
