import { join } from "node:path";
import { StartedPlugins } from "../../proto/generated/index.ts";
import { Mutex } from "../runtime/mutex.ts";
import { Value, type Watchable } from "../runtime/value.ts";
import type { Directories } from "../storage/directories.ts";
import type { Keyring } from "../storage/encryption/keyring.ts";
import { awaitLocalSlot } from "../storage/encryption/slot-keeper.ts";
import { StateFile } from "../storage/state-file.ts";
import type { PluginStorage } from "./reconciler.ts";

const FORMAT_VERSION = 1;

export async function openPluginStorage(
  directories: Directories,
  keyring: Keyring | undefined,
): Promise<PluginStorage & { readonly started: Watchable<StartedPlugins> }> {
  const file = new StateFile(join(directories.node, "plugins"), StartedPlugins, FORMAT_VERSION);
  const writing = new Mutex();
  const started = new Value((await file.read()) ?? StartedPlugins.create());
  return {
    started,
    directories: (plugin) => directories.plugin(plugin),
    unretired: () => new Set(started.get().names),
    opensLocally: async (signal) => keyring && awaitLocalSlot(signal, keyring),
    setUnretired: (plugin, unretired) =>
      writing.run(async () => {
        if (started.get().names.includes(plugin) === unretired) return;
        const next = StartedPlugins.create(started.get());
        next.names = unretired ? [...next.names, plugin] : next.names.filter((name) => name !== plugin);
        await file.write(next);
        started.set(next);
      }),
  };
}
