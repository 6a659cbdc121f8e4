// What a plugin's commands may use of cairnctl. The package exports it as cairn-os/plugin/commands.
export type { Command } from "commander";
export { cairnctlPath } from "../../image/project.ts";
export { configDirectory, stateDirectory } from "../../lib/files/user-directories.ts";
export { checkUserFile, formatLimit, readUserText, replaceUserFile } from "../../lib/files/user-file.ts";
export { printable } from "../../lib/text/text.ts";
export type { Context } from "../contexts/context-file.ts";
export { addonSigner } from "../operations/addon-signer.ts";
export { checkClusterUpdate } from "../operations/bundle-compatibility.ts";
export { checkBundle, uploading, withBundle } from "../operations/bundle-upload.ts";
export { download } from "../output/downloads.ts";
export { formatDuration, parseDuration } from "../output/duration.ts";
export { formatTime, toJson } from "../output/messages.ts";
export { factSheet } from "../output/node-views.ts";
export { type OutputOptions, outputOption, show, showData, subcommand, table } from "../output/output.ts";
export { progressBar } from "../output/progress-bar.ts";
export {
  acceptingStandardStream,
  binaryOutput,
  refuseSharedOutput,
  STANDARD_STREAM,
} from "../output/standard-streams.ts";
export { confirm, explainingInterrupt, interruptibly, progress, UsageError } from "../output/terminal.ts";
export { LOOK_MS, longWaitOption, NotYet, waitOption, waitUntil } from "../output/waiting.ts";
export { directEndpoint } from "../session/addresses.ts";
export { type Member, membersFor } from "../session/consensus-members.ts";
export type { GlobalOptions } from "../session/global-options.ts";
export { directOption, endpointOption, onNode, presentedId, reachNode, type Target } from "../session/node-access.ts";
export { listNodes, nameOf, resolveNode } from "../session/nodes.ts";
export { connected, contextIfAny, openSession, type Session, withSession } from "../session/session.ts";
export { fingerprintOption, ownerOption } from "../session/trust-options.ts";
export { type CommandTools, commandGroup, defineCommands, type PluginCommands } from "./contract.ts";
export type { CommandHooks, LocalFeature, Operation } from "./hooks.ts";
