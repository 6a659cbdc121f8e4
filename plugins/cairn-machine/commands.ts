// cairnctl loads this file at every start, so it imports the rest only when that is needed.
import type { CommandHooks, PluginCommands } from "cairn-os/plugin/commands";

export default {} satisfies PluginCommands;

export const hooks: CommandHooks = {
  async prepareSettings(cluster, valuesOf) {
    const lists = valuesOf("machine.kernel_arguments");
    if (lists.length > 0) await (await import("./signing.ts")).signArguments(cluster, lists);
  },
};
