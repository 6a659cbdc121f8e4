// cairnctl loads this file at every start, so it imports the rest only when that is needed.
import type { PluginCommands } from "cairn-os/plugin/commands";

export default {
  cluster: async (program) => (await import("./cli/definitions.ts")).addRotationCommands(program),
} satisfies PluginCommands;
