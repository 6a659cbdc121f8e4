import { join } from "node:path";
import { StartedPlugins } from "../../proto/generated/index.ts";
import { Mutex } from "../runtime/mutex.ts";
import type { Directories } from "../storage/directories.ts";
import { StateFile } from "../storage/state-file.ts";
import type { PluginStorage } from "./reconciler.ts";

const FORMAT_VERSION = 1;

export async function openPluginStorage(directories: Directories): Promise<PluginStorage> {
  const file = new StateFile(join(directories.node, "plugins"), StartedPlugins, FORMAT_VERSION);
  const writing = new Mutex();
  let stored = (await file.read()) ?? StartedPlugins.create();
  return {
    directories: (plugin) => directories.plugin(plugin),
    unretired: () => new Set(stored.names),
    setUnretired: (plugin, unretired) =>
      writing.run(async () => {
        if (stored.names.includes(plugin) === unretired) return;
        const next = StartedPlugins.create(stored);
        next.names = unretired ? [...next.names, plugin] : next.names.filter((name) => name !== plugin);
        await file.write(next);
        stored = next;
      }),
  };
}
