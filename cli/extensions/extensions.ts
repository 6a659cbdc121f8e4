// Loads what plugins add to cairnctl: the built-in ones first, then those that are installed. contract.ts and hooks.ts
// define what a plugin can add, and the two *-api.ts files what it can import.

import type { Components } from "../../lib/bundle/components.ts";
import type { VersionRule } from "../../lib/bundle/version-skew.ts";
import type { Caller } from "../../lib/rpc/channel.ts";
import { messageOf } from "../../lib/text/errors.ts";
import { builtInExtensions } from "../../plugins/list.ts";
import { progress } from "../output/terminal.ts";
import type { Extension } from "./contract.ts";
import type { CommandHooks } from "./hooks.ts";
import { installedExtensions } from "./installed.ts";

export async function loadExtensions(): Promise<Extension[]> {
  return [...(await builtInExtensions()), ...(await installedExtensions())];
}

/** The given hook of each plugin that has it, except the plugins in `leftOut`. */
export async function hooksNamed<Name extends keyof CommandHooks>(
  hook: Name,
  leftOut: readonly string[] = [],
): Promise<NonNullable<CommandHooks[Name]>[]> {
  // The command table has already warned of an installed plugin that fails.
  const extensions = [...(await builtInExtensions()), ...(await installedExtensions({ quiet: true }))];
  return extensions.flatMap(({ name, hooks }) => (hooks[hook] && !leftOut.includes(name) ? [hooks[hook]] : []));
}

export async function versionRules(): Promise<VersionRule[]> {
  return Promise.all((await hooksNamed("versionRule")).map((load) => load()));
}

/**
 * Tells the plugins that a context was removed. A failure is only reported, because the context is gone in any case.
 */
export async function announceRemovedContext(name: string, circumstances: { clusterIsGone: boolean }): Promise<void> {
  for (const hook of await hooksNamed("contextRemoved"))
    await hook(name, circumstances).catch((error) => progress(messageOf(error)));
}

export async function updateWarnings(cluster: Caller, components: Components): Promise<string[]> {
  return (await Promise.all((await hooksNamed("updateWarnings")).map((hook) => hook(cluster, components)))).flat();
}
